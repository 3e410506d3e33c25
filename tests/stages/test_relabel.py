"""`relabel` with a small random model as `base`, and the plan of `train_final` that follows from its table."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ovd.pipeline.runtime import layout
from ovd.pipeline.storage import manifest, shards, tables
from ovd.pipeline.storage.columns import build_table
from ovd.stages import relabel
from ovd_model.plans.final import create_final_plan
from ovd_model.predictor import Predictor
from ovd_model.serialization.model_directory import SavedModel, write_model
from ovd_model.thresholds.reference_labels import ReferenceLabels
from tests import coco_dataset, tiny_vit
from tests.commands import write_proposals, write_relabeled

UNLABELED_IMAGES = [f"new/{index}.jpg" for index in range(6)]
CLASSES = {"cow": "base", "horse": "base", "cat": "novel"}


def write_base(step_count=1):
    config = replace(tiny_vit.CONFIG, classes=CLASSES, thresholds={"horse": 1e-4})
    model = SavedModel(config, tiny_vit.build_detector(hardware=None).state_dict())
    write_model(layout.MODELS / "base", model, [{"step": step_count}])
    return model


@pytest.fixture
def create_project(tmp_path, monkeypatch):
    """`horse` is annotated in train/a.jpg and train/b.jpg, and `cow` in the first alone."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OVD_DEVICE", "cpu")
    monkeypatch.setenv("OVD_PRECISION", "fp32")
    train = coco_dataset.make_instances()
    train["categories"].append({"id": 3, "name": "cow"})
    train["annotations"].append({"image_id": 1, "category_id": 3, "bbox": [40, 30, 20, 10]})
    root = coco_dataset.write_images(coco_dataset.write_dataset(tmp_path / "images", train), *UNLABELED_IMAGES)

    def write_tables(changes=None):
        settings = write_proposals(root, [], {"train_final.labeler": "base", "finetune.distill": 0} | (changes or {}))
        unboxed = build_table([(["train/b.jpg"], ["cow"])], tables.UNBOXED)
        shards.write_table(layout.MANIFEST / "train_unboxed", [unboxed], {})
        return settings

    return write_tables


def read_output_bytes():
    return {path.name: path.read_bytes() for path in layout.RELABELED.iterdir()}


def test_relabel_stores_predictions_of_unannotated_pairs(create_project, monkeypatch):
    monkeypatch.setattr(shards, "MEAN_SHARD_IMAGES", 2)
    monkeypatch.setattr(layout, "SHOWN_SCORE", 2e-4)
    settings = create_project()
    write_base()
    relabel.run(settings)
    assert shards.read_provenance(layout.RELABELED)["thresholds"] == {"cow": 2e-4, "horse": 1e-4}
    table = shards.read_table(layout.RELABELED)
    assert table.schema == tables.PROPOSALS and table["image"].to_pylist() == sorted(table["image"].to_pylist())
    expected_pairs = {(path, name) for path in UNLABELED_IMAGES for name in ("cow", "horse")} | {("train/b.jpg", "cow")}
    assert {(row["image"], row["label"]) for row in table.to_pylist()} == expected_pairs

    rows = [row for row in table.to_pylist() if (row["image"], row["label"]) == ("new/3.jpg", "horse")]
    detections = Predictor(layout.MODELS / "base", min_score=1e-5)(settings.paths.data / "new/3.jpg")
    expected = [[*detection.box, detection.score] for detection in detections if detection.label == "horse"]
    np.testing.assert_allclose([[*row["box"], row["score"]] for row in rows], expected, atol=1e-3)
    assert [row["rank"] for row in rows] == list(range(len(rows)))


def test_relabel_writes_same_empty_table_whenever_model_is_not_needed(create_project):
    settings = create_project()
    write_base(step_count=0)
    relabel.run(settings)
    expected = read_output_bytes()
    assert len(shards.read_table(layout.RELABELED)) == 0

    write_base()
    for changes in ({"train_final.labeler": "teacher"}, {"train_final.dense": False}, {"benchmark": "v-ovd"}):
        relabel.run(create_project(changes))
        assert read_output_bytes() == expected


def test_relabel_without_unannotated_images_does_not_import_torch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_proposals(coco_dataset.write_dataset(tmp_path / "images"), [], {"train_final.labeler": "base"})
    script = "import runpy, sys; runpy.run_module('ovd.stages', run_name='__main__'); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, "relabel"], check=True)
    assert len(shards.read_table(layout.RELABELED)) == 0


@pytest.mark.parametrize("repeat_threshold", [0, 1])
def test_create_final_plan_takes_negatives_from_relabeled_images_and_repeats_annotated_ones(
    create_project, repeat_threshold
):
    settings = create_project({"batches.repeat_threshold": repeat_threshold})
    write_relabeled([("new/0.jpg", "horse", [0, 0, 9, 9], 0.8)], {"cow": 0.4, "horse": 0.4})
    plan = create_final_plan(settings, write_base(), Path())
    source = plan.sources[0]
    paths = [image.image for image in manifest.iterate_images(layout.MANIFEST, "train", settings.paths.data)]
    assert [paths[index] for index in source.image_indices] == [*UNLABELED_IMAGES, "train/a.jpg", "train/b.jpg"]
    assert source.repeat_factors[-2:].sum() == pytest.approx(source.repeat_factors[:-2].sum())
    assert (source.repeat_factors[-2] > source.repeat_factors[-1]) == bool(repeat_threshold)  # `cow` is rarer
    assert plan.dataset.exhaustive_mask[source.image_indices.tolist()] is None
    assert plan.dataset.dense.labels.tolist() == [[1, 1]] and plan.model_config.proposer is None
    assert ReferenceLabels.from_dataset(plan.threshold_dataset, 3).find_evaluated_images().tolist() == [6, 7]


def test_create_final_plan_with_teacher_neither_adds_negatives_nor_repeats(create_project):
    plan = create_final_plan(create_project({"train_final.labeler": "teacher"}), write_base(), Path())
    assert plan.sources[0].image_indices.tolist() == [6, 7] and plan.sources[0].repeat_factors is None
    assert plan.dataset.exhaustive_mask[[0, 7]].tolist() == [[False, False, True, False], [False, True, True, True]]
