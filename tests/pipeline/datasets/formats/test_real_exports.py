import numpy as np
import pytest

from tests.coco_dataset import list_boxes, run_ingest


@pytest.mark.parametrize(
    ("name", "images", "count", "classes"),
    [
        ("cvat-coco", 8, 16, 20),
        ("cvat-yolo-darknet", 8, 16, 20),
        ("pascal-voc", 8, 16, 8),
        ("label-studio-coco", 6, 6, 5),
        ("label-studio-yolo", 6, 6, 5),
        ("ultralytics-yolo", 8, 30, 80),
    ],
)
def test_real_export_each_is_read_whole_and_gets_split(real_data, name, images, count, classes):
    tables, summary = run_ingest(real_data / "formats" / name, novel=[])
    assert (summary["train_images"] + summary["val_images"], len(list_boxes(tables)), summary["classes"]) == (
        images,
        count,
        classes,
    )
    assert summary["train_images"] and summary["val_images"] and not summary["warnings"]


def test_real_export_roboflow_keeps_its_split_and_loses_its_placeholder(real_data):
    tables, summary = run_ingest(real_data / "formats/roboflow-coco", novel=[])
    assert [summary[f"{split}_images"] for split in ("train", "val", "test")] == [4, 2, 2]
    assert [row["train_id"] for row in tables["classes"]] == list(range(1, 14))


@pytest.mark.parametrize(
    ("first", "second"),
    [("cvat-coco", "cvat-yolo-darknet"), ("cvat-coco", "pascal-voc"), ("label-studio-coco", "label-studio-yolo")],
)
def test_real_export_two_exports_of_one_set_give_same_boxes_and_split(real_data, first, second):
    actual, reference = (run_ingest(real_data / "formats" / name, novel=[])[0] for name in (first, second))
    assert [row[:2] for row in list_boxes(actual)] == [row[:2] for row in list_boxes(reference)]
    np.testing.assert_allclose(*([row[2] for row in list_boxes(tables)] for tables in (actual, reference)), atol=1.1)
    assert [row["sha256"] for row in actual["val_images"]] == [row["sha256"] for row in reference["val_images"]]
