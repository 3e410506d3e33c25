"""`golden/project_0.3.0.tar.gz` is a project that ovd 0.3.0 labeled with the real teachers, without `.git`.

It has three training and two validation images. One of each is a 12-bit PNG, which 0.3.0 decoded as black.
"""

import json
import shutil
import sqlite3
import subprocess
import tarfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pytest
from safetensors.numpy import load_file

from ovd.pipeline.config import editing, reader
from ovd.pipeline.labeling import worker
from ovd.pipeline.labeling.detection_task import DetectionTask
from ovd.pipeline.labeling.proposal_task import ProposalTask
from ovd.pipeline.labeling.region_task import RegionTask
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.storage import shards
from ovd.stages import embed_regions, ingest, propose
from ovd_model.inference.teacher_scores import compute_teacher_detections
from ovd_model.inference.validation_set import ValidationSet
from tests.commands import run_ovd
from tests.golden_outputs import make_block_image
from tests.project import ROOT

RESCALED_ONLY = [("propose", "train/12_bit.png"), ("regions", "train/12_bit.png"), ("detect", "val/12_bit.png")]
IS_UNCHANGED = pc.field("image") != "train/12_bit.png"


@pytest.fixture(autouse=True)
def teacher_calls(tmp_path, monkeypatch):
    """Unpack the project, and replace each teacher with one that records its images."""
    with tarfile.open(ROOT / "tests/golden/project_0.3.0.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    subprocess.run(["git", "init", "--quiet"], check=True)
    commit_files("params.yaml", "dvc.yaml", ".dvc/config")
    monkeypatch.delenv("OVD_PRECISION", raising=False)
    calls = []

    class RecordingTeacher:
        precision = "fp32"
        cpu_batch_size = 1

        def __init__(self, name, shape):
            self.name = name
            self.shape = shape

        def prepare(self, request):
            calls.append((self.name, request.image_info.image))

        def run_inference(self, requests, inputs):
            return [np.zeros(self.shape, np.float32) for request in requests for _ in request.queries]

    monkeypatch.setattr(ProposalTask, "load", lambda task, hardware: RecordingTeacher("propose", (1, 5)))
    monkeypatch.setattr(RegionTask, "load", lambda task, hardware: RecordingTeacher("regions", 512))
    monkeypatch.setattr(DetectionTask, "load", lambda task, hardware: RecordingTeacher("detect", (0, 6)))
    worker._load_teacher.cache_clear()
    yield calls
    worker._load_teacher.cache_clear()


def commit_files(*paths):
    subprocess.run(["git", "add", *paths], check=True)
    subprocess.run(["git", "-c", "user.name=test", "-c", "user.email=", "commit", "-qm", "state"], check=True)


def remove_paths(paths):
    for path in map(Path, paths.split()):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def test_upgrade_accepts_automatic_tile_size_with_manifest_of_release_0_3():
    run_ovd("upgrade")
    layout.PARAMS.write_text(editing.apply_changes(layout.PARAMS, {"tile_size": "auto"}))
    run_ovd("upgrade")
    run_ovd("validate")
    with pytest.raises(InputError, match="dvc repro ingest"):
        propose.run(reader.load_settings(layout.PARAMS))


def upgrade_and_label(changes=None):
    """Like `dvc repro`, which deletes each output first."""
    run_ovd("upgrade")
    layout.PARAMS.write_text(editing.apply_changes(layout.PARAMS, changes or {}))
    settings = reader.load_settings(layout.PARAMS)
    remove_paths("data")
    ingest.run(settings)
    shards.write_table(layout.TAGS, [shards.read_table(layout.MANIFEST / "tags")], {})
    propose.run(settings)
    embed_regions.run(settings)
    compute_teacher_detections(settings, ValidationSet.from_manifest(settings))


@pytest.mark.parametrize(
    "removed",
    [
        pytest.param("data dvc.lock .dvc/cache", id="teacher output cache"),
        pytest.param(".ovd dvc.lock .dvc/cache", id="workspace"),
        pytest.param(".ovd data .dvc/cache/runs", id="uncommitted lock"),
        pytest.param(".ovd data dvc.lock", id="run cache"),
        pytest.param(".ovd data", id="remote"),
    ],
)
def test_upgrade_reuses_outputs_from_one_source_alone(teacher_calls, removed):
    expected_tables = {path: shards.read_table(path, where=IS_UNCHANGED) for path in (layout.PROPOSALS, layout.REGIONS)}
    released_rows = load_file(next(layout.TEACHER.iterdir()))["detections"]
    if removed == ".ovd data":
        commit_files("dvc.lock")
        Path(".dvc/cache").rename("remote")
        Path(".dvc/config.local").write_text(f"[core]\nremote = team\n['remote \"team\"']\nurl = {Path.cwd()}/remote\n")
    remove_paths(removed)
    upgrade_and_label()

    assert teacher_calls == RESCALED_ONLY
    for path, expected in expected_tables.items():
        assert shards.read_table(path, where=IS_UNCHANGED) == expected
    [values] = shards.read_table(layout.TEACHER, where=pc.field("image") == "val/rgb.png")["detections"].to_pylist()
    actual = np.reshape(values, (-1, 6))
    _, x, y, width, height, score, class_index = released_rows[released_rows[:, 0] == 1].T
    sorted_class_index = 1 - class_index  # the manifest has horse before cat
    assert np.array_equal(actual, np.column_stack([x, y, x + width, y + height, score, sorted_class_index]))


def test_upgrade_resumes_half_finished_run(teacher_calls):
    remove_paths("data dvc.lock .dvc/cache")
    with closing(sqlite3.connect(layout.TEACHER_OUTPUT_CACHE)) as database, database:
        database.execute("DELETE FROM answers WHERE rowid > 6")  # three queries on each of the first two images
    upgrade_and_label()
    assert sorted(image for name, image in teacher_calls if name == "propose") == ["train/12_bit.png", "train/rgb.png"]


def test_upgrade_keeps_outputs_of_earlier_experiment(teacher_calls):
    remove_paths("data dvc.lock .dvc/cache")
    upgrade_and_label({"propose.prompt": "{name}"})
    assert len([name for name, _ in teacher_calls if name != "regions"]) == 5
    teacher_calls.clear()
    upgrade_and_label({"propose.prompt": "a photo of a {name}"})
    assert teacher_calls == [call for call in RESCALED_ONLY if call[0] != "regions"]


def test_upgrade_ignores_outputs_of_edited_teacher_code(teacher_calls):
    """Edited code gave the same settings another key."""
    remove_paths(".ovd dvc.lock .dvc/cache")
    index_path = layout.PROPOSALS / shards.INDEX
    index = json.loads(index_path.read_bytes())
    index["made_by"]["key"] = "0" * 64
    index_path.write_text(json.dumps(index))
    upgrade_and_label()
    assert len([name for name, _ in teacher_calls if name == "propose"]) == 3


def test_upgrade_runs_teacher_only_on_added_validation_image(teacher_calls):
    path = Path("images/annotations/instances_val.json")
    document = json.loads(path.read_bytes())
    document["images"].append(document["images"][0] | {"id": 9, "file_name": "added.png"})
    document["annotations"].append(document["annotations"][0] | {"id": 99, "image_id": 9})
    path.write_text(json.dumps(document))
    make_block_image((64, 48)).save("images/val/added.png")
    upgrade_and_label()
    assert sorted(image for name, image in teacher_calls if name == "detect") == ["val/12_bit.png", "val/added.png"]


def test_teacher_detections_reuses_stored_table_without_cache(teacher_calls):
    upgrade_and_label()
    expected = shards.read_table(layout.TEACHER)
    teacher_calls.clear()
    remove_paths(".ovd dvc.lock .dvc/cache")
    settings = reader.load_settings(layout.PARAMS)
    compute_teacher_detections(settings, ValidationSet.from_manifest(settings))
    assert teacher_calls == [] and shards.read_table(layout.TEACHER) == expected
