"""The files of `code/`, on which the stages of a project made by `ovd init` depend in place of ovd's source.

Paths into site-packages differ by machine, so each file holds a digest of its stage's code. A teacher stage's holds an
output version, so that only a change of its results reruns it.
"""

import hashlib
from typing import Any

from ovd.pipeline.cache.keys import hash_source
from ovd.pipeline.cache.versions import BUILT_IN_PROPOSERS, get_output_version
from ovd.pipeline.config import dvc_file
from ovd.pipeline.config.proposer_files import PACKAGE_DIRECTORY, list_proposer_paths
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.errors import InputError

TEACHER_STAGE_COMPONENTS = {  # names in `OUTPUT_VERSIONS`
    "propose": ("stage_tables", "decoding", "selection", "tiling", *BUILT_IN_PROPOSERS),
    "embed_regions": ("stage_tables", "decoding", "clip_regions"),
    "embed_text": ("stage_tables", "text"),
}


def describe_stage_code(name: str, declaration: dict[str, Any]) -> str:
    """Return the text of `code/NAME` for the stage `name`.

    `declaration` is that stage's entry in the package's `dvc.yaml`.
    """
    if name not in TEACHER_STAGE_COMPONENTS:
        hashes = dvc_file.hash_code_files(declaration["deps"])
        digest_lines = "".join(f"{path} {digest}\n" for path, digest in hashes.items())
        return hashlib.sha256(digest_lines.encode()).hexdigest() + "\n"
    lines = [f"output_version {get_output_version(*TEACHER_STAGE_COMPONENTS[name])}"]
    for proposer, path in list_proposer_paths().items() if name == "propose" else ():
        if path.parent == PACKAGE_DIRECTORY and proposer not in BUILT_IN_PROPOSERS:
            lines.append(f"{proposer} {hash_source(path)}")
    return "".join(f"{line}\n" for line in lines)


def validate_stage_code(name: str) -> None:
    """Raise an InputError if the installed code of the stage `name` differs from the project's record, if any.

    The stage's output would otherwise be cached under that record.
    """
    path = layout.CODE_DIGESTS / name
    if (
        path.is_file()
        and path.read_text().split() != describe_stage_code(name, dvc_file.read_stage_declarations()[name]).split()
    ):
        raise InputError(f"The installed ovd has other code for {name} than {path} records. Run `ovd upgrade`.")
