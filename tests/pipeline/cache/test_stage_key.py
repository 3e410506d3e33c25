import shutil
from pathlib import Path

import pytest

from ovd.pipeline.cache.stage_key import compute_stage_key
from ovd.pipeline.config import dvc_file, presets, reader
from tests.project import ROOT


@pytest.fixture
def compute_key(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(dvc_file, "PACKAGE_ROOT", tmp_path / "ovd")
    shutil.copy(ROOT / "dvc.yaml", tmp_path)

    def compute_train_base_key(changes=None):
        Path("params.yaml").write_text(presets.render_preset("demo", changes or {}))
        return compute_stage_key("train_base", reader.load_settings(Path("params.yaml")))

    return compute_train_base_key


@pytest.mark.parametrize(
    ("changes", "is_changed"), [({"train_base.lr": 0.01}, True), ({"seed": 1}, True), ({"train_rkd.lr": 0.01}, False)]
)
def test_compute_stage_key_depends_on_declared_settings(compute_key, changes, is_changed):
    assert (compute_key() != compute_key(changes)) == is_changed


@pytest.mark.parametrize(
    ("file", "is_changed"),
    [
        ("data/manifest/digests/train_boxes", True),
        ("ovd_model/architectures/faster_rcnn/rpn.py", True),
        ("ovd_model/architectures/faster_rcnn/__pycache__/rpn.pyc", False),
        ("data/manifest/digests/val_boxes", False),
    ],
)
def test_compute_stage_key_depends_on_declared_files(compute_key, file, is_changed):
    Path(file).parent.mkdir(parents=True)
    Path(file).write_text("before")
    before = compute_key()
    Path(file).write_text("after")
    assert (compute_key() != before) == is_changed
