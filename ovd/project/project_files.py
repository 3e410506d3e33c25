"""The files that `ovd init` and `ovd upgrade` derive from the installed package."""

import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from ovd.pipeline.config.dvc_file import DVC_FILE, is_code_dependency, read_stage_declarations
from ovd.pipeline.datasets.dvc_dependencies import DATA_ROOT
from ovd.pipeline.preflight.stage_code import describe_stage_code
from ovd.pipeline.runtime import layout

HEADER = "Written by `ovd init` and `ovd upgrade`, which keeps stages that you add. code/ stands for ovd's own code."
# Stages depend on these directories, so git must keep them.
PLUGIN_READMES = {
    layout.EXTRA_LOSSES / "README.md": "Each NAME.py here is a loss that `train_final.extra_losses` can name.\n",
    layout.PROPOSERS / "README.md": "Each NAME.py or package here is a value of `propose.proposer`.\n",
}


def build_code_files() -> dict[Path, str]:
    """Return the text of each file in a project's `code/`."""
    declarations = read_stage_declarations()
    files = {layout.CODE_DIGESTS / name: describe_stage_code(name, stage) for name, stage in declarations.items()}
    return files | {layout.DEMO_DATA[1]: "As paths.data, this file stands for the scenes that the demo draws.\n"}


def build_dvc_document() -> Any:
    """Return the package's `dvc.yaml`, with `code/STAGE` in place of each stage's source files."""
    document = YAML().load(re.sub(r"(?m)^#.*\n", "", DVC_FILE.read_text(encoding="utf-8")))
    document.yaml_set_start_comment(HEADER)
    for name, stage in document["stages"].items():
        inputs = [dependency for dependency in stage["deps"] if not is_code_dependency(dependency)]
        stage["deps"] = [*inputs, f"{layout.CODE_DIGESTS}/{name}"]
    document["stages"]["ingest"]["deps"][:-1] = [DATA_ROOT]  # a checkout may list its own data's paths
    return document
