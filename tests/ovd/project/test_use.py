"""`ovd use` loses no setting, and `ingest` depends on the paths that it reads."""

import json
import shutil
from pathlib import Path

import pytest

from ovd.pipeline.config import editing, presets, reader
from tests import coco_dataset
from tests.commands import run_ovd
from tests.project import Project

EDITS = {
    "seed": 7,
    "ingest.synonyms": {"cat": ["kitten"], "horse": ["pony"]},
    "ingest.split_by": "folder",
    "ingest.val_share": 0.3,
    "train_final.thresholds": {"cat": 0.3},
    "train_final.min_score": 0.07,
}


def read_settings():
    return presets.flatten_settings(reader.parse_settings(Path("params.yaml")))


@pytest.fixture
def edited_settings(tmp_path, monkeypatch):
    coco_dataset.write_dataset(tmp_path / "images")
    run_ovd("init project --data images --novel cat,fox")
    monkeypatch.chdir("project")
    Path("params.yaml").write_text("# my note\n" + editing.apply_changes(Path("params.yaml"), EDITS))
    return read_settings()


@pytest.mark.parametrize("preset", ["", "quick"])
def test_use_with_moved_data_changes_only_the_path(edited_settings, tmp_path, preset):
    shutil.move(tmp_path / "images", tmp_path / "moved")
    assert "`ovd use --data PATH`" in run_ovd("validate", fails=True)
    run_ovd(f"use {preset} --data ../moved")
    assert read_settings() == edited_settings | {"paths.data": str(tmp_path / "moved")}
    assert "# my note" in Path("params.yaml").read_text()


def test_use_with_another_preset_keeps_the_data_settings_and_prints_the_others(edited_settings):
    output = run_ovd("use quick-ocovd")
    settings = read_settings()
    replaced_keys = {key for key, value in edited_settings.items() if settings[key] != value}
    assert replaced_keys & {*EDITS, "ingest.novel", "paths.data"} == {"train_final.min_score"}
    assert all(f"{key}: {json.dumps(edited_settings[key])} -> " in output for key in replaced_keys)


def test_use_with_other_classes_drops_only_settings_of_removed_classes(edited_settings):
    Path("params.yaml").write_text(
        editing.apply_changes(Path("params.yaml"), {"train_final.thresholds": {"cat": 0.3, "fox": 0.1}})
    )
    assert '"fox": 0.1' in run_ovd("use --novel owl")
    settings = read_settings()
    assert (settings["ingest.novel"], settings["ingest.unannotated"]) == (["owl"], ["owl"])
    assert (settings["train_final.thresholds"], settings["ingest.synonyms"]) == ({"cat": 0.3}, EDITS["ingest.synonyms"])


def test_use_adds_paths_relative_to_the_data(edited_settings, tmp_path):
    coco_dataset.write_images(tmp_path / "images", "blurred/a.jpg", "dark/a.jpg")
    run_ovd("use --exclude ../images/blurred --exclude dark")
    run_ovd("use --include dark")
    assert (read_settings()["ingest.exclude"], read_settings()["ingest.include"]) == (["blurred"], ["dark"])


def test_init_records_the_seed_of_a_split_that_it_makes(tmp_path):
    names = [f"{index}.jpg" for index in range(10)]
    coco_dataset.write_files(
        coco_dataset.write_images(tmp_path / "images", *names),
        {"a.json": json.dumps(coco_dataset.make_instances(names))},
    )
    run_ovd("init project --data images")
    assert reader.load_settings(Path("project/params.yaml")).ingest.split_seed is not None


def test_ingest_reruns_after_an_edit_behind_a_symbolic_link(tmp_path):
    coco_dataset.write_dataset(tmp_path / "elsewhere")
    (tmp_path / "images").mkdir()
    (tmp_path / "images/farm").symlink_to(tmp_path / "elsewhere")
    run_ovd("init project --data images")
    project = Project(tmp_path / "project")
    assert project.list_executed_stages("dvc repro ingest && dvc repro ingest") == ["ingest"]
    coco_dataset.write_dataset(tmp_path / "elsewhere", coco_dataset.make_instances(["a.jpg", "b.jpg", "c.jpg"]))
    (tmp_path / "images/more").symlink_to(coco_dataset.write_images(tmp_path / "more", "d.jpg"))
    assert "4 train images" in project.run("dvc repro ingest")
    assert "${paths.data}/more" in reader.parse_settings(project.directory / "dvc.yaml")["stages"]["ingest"]["deps"]


def test_ingest_of_one_file_depends_on_it_and_its_images_alone(tmp_path):
    root = coco_dataset.write_images(
        tmp_path / "downloads", "a.jpg", "pics/b.jpg", "pics/c.jpg", "holiday.jpg", "other/d.jpg"
    )
    coco_dataset.write_files(
        root, {"labels.json": json.dumps(coco_dataset.make_instances(["a.jpg", "pics/b.jpg", "pics/c.jpg"]))}
    )
    run_ovd("init project --data downloads/labels.json")
    dependencies = reader.parse_settings(Path("project/dvc.yaml"))["stages"]["ingest"]["deps"]
    assert dependencies == [*(f"${{paths.data}}/{path}" for path in ("a.jpg", "labels.json", "pics")), "code/ingest"]
