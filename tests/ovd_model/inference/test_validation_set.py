import json

import pytest

from ovd.pipeline.runtime import layout
from ovd.pipeline.storage import shards
from ovd_model.inference.validation_set import ValidationSet
from tests import coco_dataset
from tests.commands import write_proposals, write_results

HORSE = [4, 4, 24, 34]
DETECTIONS = [(f"farm/val/{name}.jpg", "horse", HORSE, 0.5) for name in "ab"]


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return coco_dataset.write_dataset(tmp_path / "photos/farm").parent


def test_validation_set_skips_a_class_in_a_source_that_does_not_annotate_it(root):
    coco_dataset.write_images(root, "zoo/val/c.jpg")
    coco_dataset.write_files(root, {"zoo/classes.txt": "zebra", "zoo/val/c.txt": "0 0.5 0.5 0.5 0.5"})
    detections = [
        *DETECTIONS,
        ("zoo/val/c.jpg", "horse", HORSE, 0.9),
        ("zoo/val/c.jpg", "zebra", [16, 12, 48, 36], 0.9),
    ]
    assert write_results(write_proposals(root, [], {}), detections)["ap50_base"] == 100


def test_validation_set_follows_edited_labels(root):
    before = write_results(write_proposals(root, [], {}), DETECTIONS)
    document = coco_dataset.make_instances()
    document["annotations"][1]["bbox"] = [40, 4, 20, 30]
    (root / "farm/annotations/instances_val.json").write_text(json.dumps(document))
    after = write_results(write_proposals(root, [], {}), DETECTIONS)
    assert after["ap50_base"] < before["ap50_base"] == 100 and after["validation"] != before["validation"]


def test_validation_set_scores_no_detections_as_zero(root):
    assert write_results(write_proposals(root, [], {}), [])["ap50_all"] == 0


def test_from_manifest_keeps_other_boxes_only_in_its_images(root):
    settings = write_proposals(root, [], {})
    boxes = shards.read_table(layout.MANIFEST / "val_boxes")
    paths = [path.replace("b.jpg", "other.jpg") for path in boxes["image"].to_pylist()]
    other_boxes = boxes.set_column(boxes.column_names.index("image"), boxes.field("image"), [paths])
    shards.write_table(root.parent / "other_boxes", [other_boxes], {})
    validation = ValidationSet.from_manifest(settings, root.parent / "other_boxes")
    assert len(boxes) == 3 and validation.evaluator.ground_truth.image_indices.tolist() == [0, 0]
