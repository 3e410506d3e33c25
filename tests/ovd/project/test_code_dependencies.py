"""`dvc.yaml` against the import graph and the settings."""

import pytest
from ruamel.yaml import YAML

from ovd.pipeline.config import presets
from ovd.pipeline.config.dvc_file import DVC_FILE, read_stage_declarations
from ovd.project.code_dependencies import render_dvc_file

STAGES = read_stage_declarations()
TRAINING_STAGES = {"train_base", "train_rkd", "train_final"}


def test_dvc_file_lists_the_code_that_each_stage_imports():
    assert DVC_FILE.read_text() == render_dvc_file(), "Run `python -m ovd.project.code_dependencies`."


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("ovd_model/losses/pms.py", {"train_final"}),
        ("ovd_model/cake/clusters.py", {"train_final"}),
        ("ovd_model/losses/rkd.py", {"train_rkd", "train_final"}),
        ("ovd_model/architectures/faster_rcnn/rpn.py", {*TRAINING_STAGES, "relabel", "evaluate"}),
        ("pipeline/reporting/report.html", {"report"}),
        ("pipeline/config/schema.py", set(STAGES)),
    ],
)
def test_source_file_is_a_dependency_of_the_stages_that_use_it(file, expected):
    actual = {
        name for name, stage in STAGES.items() if any(f"{file}/".startswith(f"{path}/") for path in stage["deps"])
    }
    assert actual == expected


def test_relabel_depends_on_no_other_setting_of_train_final():
    assert STAGES["relabel"]["params"] == ["benchmark", "train_final.dense", "train_final.labeler"]


def test_dvc_file_declares_every_setting_except_paths():
    declared = {key for stage in STAGES.values() for key in stage.get("params", []) if isinstance(key, str)}
    assert set(YAML().load(presets.render_preset("demo", {}))) - declared == {"paths"}
