import shutil

import pytest

from ovd.pipeline.config import presets, reader
from ovd.pipeline.vocabulary import ov_coco
from tests import coco_dataset
from tests.project import ROOT, Project


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return Project.create(tmp_path / "project")


def settings(project):
    return reader.load_settings(project.directory / "params.yaml")


def test_cli_use_writes_absolute_path_and_keeps_it_for_next_preset(project, tmp_path):
    coco_dataset.write_dataset(tmp_path / "my photos")
    project.run("ovd use quick-ocovd --data '../my photos' --novel 'Cat, red panda' && ovd use coco-ocovd")
    chosen = settings(project)
    assert (chosen.paths.data, chosen.ingest.novel) == (tmp_path / "my photos", ["Cat", "red panda"])
    assert chosen.model.kind == "c4"
    project.run("ovd use demo")
    assert (project.directory / "params.yaml").read_text() == presets.render_preset("demo", {})


def test_cli_cocos_classes_get_ov_coco_split(project, tmp_path):
    document = coco_dataset.make_instances() | {"categories": [{"id": i, "name": n} for i, n in enumerate(ov_coco.ALL)]}
    coco_dataset.write_dataset(tmp_path / "coco", document, document)
    assert "OV-COCO split" in project.run("ovd use quick-ocovd --data ../coco")
    assert (len(settings(project).ingest.novel), len(settings(project).ingest.unscored)) == (17, 15)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("quick-ocovd --data ../photos --novel hors", "Did you mean 'horse'"), ("demo --data ../none", "does not exist")],
)
def test_cli_rejected_use_leaves_settings_alone(project, tmp_path, arguments, message):
    coco_dataset.write_dataset(tmp_path / "photos")
    before = settings(project)
    assert message in project.run(f"ovd use {arguments}", fails=True)
    assert settings(project) == before


def test_cli_local_backbone_must_exist_and_be_named_by_its_hash(project):
    project.configure({"paths.backbone": "r.pth"})
    assert "r.pth does not exist" in project.run("ovd validate", fails=True)
    (project.directory / "r.pth").write_bytes(b"weights")
    digest = project.run("ovd validate", fails=True).split()[-1]
    project.configure({"paths.backbone": "r.pth", "model.weights": digest})
    assert "is valid" in project.run("ovd validate")


def test_cli_wrong_setting_is_rejected_before_torch_is_imported(project):
    project.configure({"train_final.extra_losses": {"pmss": 1}})
    output = project.run("python -X importtime -m ovd.stages propose", fails=True)
    assert "Did you mean 'pms'" in output and " torch" not in output


def test_cli_make_reports_missing_python(project):
    for name in ("Makefile", ".python-version", "pyproject.toml"):
        shutil.copy(ROOT / name, project.directory)
    output = project.run(f"env -i PATH=/nonexistent {shutil.which('make')} run", fails=True)
    assert f"needs Python {(ROOT / '.python-version').read_text().strip()}" in output


def test_cli_loss_file_without_loss_is_rejected(project):
    project.configure({"train_final.extra_losses": {"pms": 1}})
    assert "defines no `loss(forward)`" in project.run("ovd validate", fails=True)


def test_cli_weights_file_is_never_silently_ignored(project):
    (project.directory / "clip.pt").write_bytes(b"weights")
    project.configure({"paths.clip": "clip.pt"})
    assert "clip.weights must name the content" in project.run("python -m ovd.stages report", fails=True)


def test_cli_images_inside_project_stay_out_of_git(project):
    coco_dataset.write_dataset(project.directory / "my [new] photos")
    project.run("ovd use quick-ocovd --data 'my [new] photos'")
    assert "photos" not in project.run("git status --short")


def test_cli_papers_preset_says_at_once_which_files_to_get(project, tmp_path):
    coco_dataset.write_dataset(tmp_path / "photos")
    for output in (project.run("ovd use coco-ocovd --data ../photos"), project.run("dvc repro", fails=True)):
        assert "MDef_DETR_r101_epoch20.pth from the links at https://" in output and "MSRA/R-50.pkl" in output
        assert f"{project.directory}/weights/MDef_DETR_r101_epoch20.pth" in output
    project.run("mkdir weights && echo a > weights/R-50.pkl && echo b > weights/MDef_DETR_r101_epoch20.pth")
    assert "is valid" in project.run("ovd use coco-ocovd && ovd validate")


def test_cli_missing_checkpoint_stops_every_stage_unless_its_results_are_on_record(project):
    digest = "sha256:" + "0" * 64
    project.configure({"propose.proposer": "mavl", "propose.weights": digest, "paths.proposer": "mavl.pth"})
    project.run("mkdir -p data/proposals")
    assert "mavl.pth does not exist" in project.run("python -m ovd.stages train_base", fails=True)
    assert "is valid" in project.run(f"echo 'weights: {digest}' > dvc.lock && ovd validate")
    assert "must name the content" in project.run("echo other > mavl.pth && ovd validate", fails=True)
