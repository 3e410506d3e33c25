import json
import shutil
import subprocess
from pathlib import Path

import pytest
import typer
from ruamel.yaml import YAML

from ovd.cli import app as cli
from ovd.pipeline.config import reader
from ovd.pipeline.config.dvc_file import DVC_FILE, is_code_dependency
from ovd.project import project_files
from tests import coco_dataset, lvis_dataset
from tests.commands import run_ovd
from tests.project import ROOT


def list_commands(group=None, path=""):
    group = group or typer.main.get_command(cli.app)
    yield path
    for name, command in getattr(group, "commands", {}).items():
        yield from list_commands(command, f"{path} {name}")


def read_files(directory):
    return {
        path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file() and ".git" not in path.parts
    }


@pytest.mark.parametrize("command", list(list_commands()))
def test_command_help_has_example(command):
    assert f"Example: ovd{command}" in run_ovd(f"{command} --help")


def test_init_with_data_uses_quick_commits_and_records_no_package_path(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")
    before = read_files(coco_dataset.write_dataset(tmp_path / "photos"))
    assert "cd 'my project' && dvc repro" in run_ovd("init 'my project' --data photos --novel 'Cat=kitten, red panda'")
    settings = reader.load_settings(tmp_path / "my project/params.yaml")
    assert (settings.model.kind, settings.paths.data) == ("owlvit", tmp_path / "photos")
    assert (settings.ingest.novel, settings.ingest.synonyms) == (["Cat", "red panda"], {"Cat": ["kitten"]})
    assert (
        subprocess.check_output("git status --short && git rev-list --count HEAD", shell=True, cwd="my project")
        == b"1\n"
    )
    assert read_files(tmp_path / "photos") == before
    assert not any(word in Path("my project/dvc.yaml").read_text() for word in (".py", str(ROOT)))


def test_init_enables_pseudo_labels_for_unannotated_images_in_any_preset(tmp_path):
    coco_dataset.write_images(tmp_path, "pets/cat/a.jpg", "pets/dog/a.jpg")
    assert "directories name 2 novel classes: cat, dog" in run_ovd("init project --preset quick-ocovd --data pets")
    assert reader.load_settings(tmp_path / "project/params.yaml").uses_dense_labels


def test_init_names_labeler_of_unlabeled_images(tmp_path):
    coco_dataset.write_images(coco_dataset.write_dataset(tmp_path / "images"), "new/a.jpg")
    assert "the model base labels the classes that have boxes" in run_ovd("init project --data images")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("mine", "mine already has params.yaml"),
        ("new --data photos --novel hors", "Did you mean 'horse'"),
        ("new --data mine --novel cat", "holds no images"),
        ("new --data photos/train", "names no class"),
        ("new --preset quik", "Did you mean 'quick'"),
        ("photos/project --data photos", "is inside your data"),
    ],
)
def test_init_writes_nothing_on_invalid_arguments(tmp_path, arguments, message):
    coco_dataset.write_files(coco_dataset.write_dataset(tmp_path / "photos").parent, {"mine/params.yaml": "mine"})
    before = read_files(tmp_path)
    assert message in run_ovd(f"init {arguments}", fails=True)
    assert read_files(tmp_path) == before and not Path("new").exists()


def test_init_declares_same_stages_as_checkout():
    actual, expected = (
        json.loads(json.dumps(document))
        for document in (YAML(typ="safe").load(DVC_FILE), project_files.build_dvc_document())
    )
    for name, stage in actual["stages"].items():
        stage["deps"] = [dep for dep in stage["deps"] if not is_code_dependency(dep)] + [f"code/{name}"]
    assert actual == expected


def test_use_disables_pis_for_single_validation_file(tmp_path, monkeypatch):
    root = lvis_dataset.write_dataset(tmp_path / "lvis")
    shutil.rmtree(root / "imagenet")
    assert "pis is turned off" in run_ovd("init project --preset lvis-ocovd --data lvis/lvis_v1_val.json")
    monkeypatch.chdir("project")
    settings = reader.load_settings(Path("params.yaml"))
    run_ovd("use lvis-ocovd")
    assert reader.load_settings(Path("params.yaml")) == settings and len(settings.ingest.novel) == 337
    assert not settings.train_final.dense and not settings.train_final.pis
