"""The loop of exporting pseudo-labels, correcting them and adding them to the data, with no edit to the settings."""

import json
import shutil
from pathlib import Path

import pytest

from ovd.pipeline.datasets.export_record import RECORD_NAME
from ovd.project.export_labels import write_export
from tests import coco_dataset
from tests.commands import write_proposals

PSEUDO_BOXES = [("train/a.jpg", "cat", [1, 2, 33, 41], 0.5), ("train/b.jpg", "cat", [8, 8, 24, 24], 0.5)]
CORRECTED_BOX = ("a.jpg", "cat", [16, 12, 48, 36])
UNCORRECTED_BOX = ("b.jpg", "cat", [8, 8, 24, 24])


@pytest.fixture
def root(tmp_path):
    return coco_dataset.write_dataset(tmp_path / "images")


def add_export(root, format_name, *, is_corrected=True):
    write_export(write_proposals(root, PSEUDO_BOXES, {}), Path("out"), format_name, draw=True)
    directory = shutil.copytree("out", root / "corrected")
    if is_corrected and format_name == "yolo":
        [path] = directory.glob("labels/*a.txt")
        path.write_text("1 0.5 0.5 0.5 0.5")
    elif is_corrected:
        document = json.loads((directory / "annotations/instances_train.json").read_bytes())
        document["annotations"][0]["bbox"] = [16, 12, 32, 24]
        (directory / "annotations/instances_train.json").write_text(json.dumps(document))
    return directory


def list_cat_boxes(tables, name):
    rows = (row for row in tables[f"{name}_boxes"] if row["label"] == "cat")
    return [(row["image"][-5:], row["label"], [round(value) for value in row["box"]]) for row in rows]


@pytest.mark.parametrize("format_name", ["coco", "yolo"])
def test_ingest_trains_on_corrected_novel_boxes_and_holds_out_originals(root, format_name):
    before, _ = coco_dataset.run_ingest(root)
    add_export(root, format_name)
    tables, summary = coco_dataset.run_ingest(root)
    assert list_cat_boxes(tables, "train") == [CORRECTED_BOX, UNCORRECTED_BOX]
    assert all(tables[name] == before[name] for name in ("train_images", "held_out_boxes", "val_boxes"))
    assert [row["role"] for row in tables["classes"]] == ["base", "base"] and not summary["warnings"]


@pytest.mark.parametrize("format_name", ["coco", "yolo"])
def test_ingest_skips_uncorrected_export(root, format_name):
    before, _ = coco_dataset.run_ingest(root)
    add_export(root, format_name, is_corrected=False)
    tables, summary = coco_dataset.run_ingest(root)
    assert tables == before and "nothing is corrected" in summary["warnings"]


def test_ingest_trains_on_export_rewritten_by_labeling_tool(root):
    directory = add_export(root, "coco")
    (directory / RECORD_NAME).unlink()
    path = directory / "annotations/instances_train.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"info": {}}))
    assert list_cat_boxes(coco_dataset.run_ingest(root)[0], "train") == [CORRECTED_BOX, UNCORRECTED_BOX]


def test_ingest_holds_out_corrected_novel_boxes_in_paper_presets(root):
    add_export(root, "coco")
    assert list_cat_boxes(coco_dataset.run_ingest(root, train_corrections=False)[0], "train") == []


def test_ingest_trains_on_first_boxes_of_class_from_any_source(root):
    coco_dataset.write_files(
        coco_dataset.write_images(root, "more/c.jpg"), {"more/classes.txt": "fox", "more/c.txt": "0 .5 .5 .5 .5"}
    )
    tables, _ = coco_dataset.run_ingest(root, ["cat", "fox"], unannotated=["fox"])
    assert {row["label"] for row in tables["train_boxes"]} == {"horse", "fox"}
