"""The package's own `dvc.yaml`, and the files that its dependencies name."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from ovd.pipeline.runtime.checksums import compute_sha256

PACKAGE_ROOT = Path(__file__).parents[2]  # `ovd/`, in which a checkout has links to `pipeline/` and `stages/`
DVC_FILE = PACKAGE_ROOT / "stages.yaml"  # in a checkout, a link to `dvc.yaml`
CODE_PACKAGES = ("pipeline", "ovd_model", "stages")


def read_stage_declarations() -> dict[str, dict[str, Any]]:
    """Return each stage's `cmd`, `deps`, `params` and `outs`, by its name."""
    return dict(YAML(typ="safe").load(DVC_FILE)["stages"])


def is_code_dependency(dependency: str) -> bool:
    """Return whether a dependency names ovd's source. Any other is relative to the project."""
    return dependency.partition("/")[0] in CODE_PACKAGES


def resolve_code_path(dependency: str) -> Path:
    """Return where the running ovd has the source that a checkout has at `dependency`."""
    return (PACKAGE_ROOT.parent if dependency.startswith("ovd_model") else PACKAGE_ROOT) / dependency


def hash_code_files(dependencies: Iterable[str]) -> dict[str, str]:
    """Return the SHA-256 of each source file under `dependencies`, by its path in a checkout."""
    hashes = {}
    for dependency in filter(is_code_dependency, dependencies):
        path = resolve_code_path(dependency)
        for file in list_files(path):
            hashes[(dependency / file.relative_to(path)).as_posix()] = compute_sha256(file)
    return hashes


def list_files(path: Path) -> Iterator[Path]:
    """Yield `path` or the files below it, sorted, without hidden files and bytecode."""
    paths = sorted([path, *path.rglob("[!.]*")])
    return (file for file in paths if file.is_file() and "__pycache__" not in file.parts)
