"""Several sources side by side, and the split that is made for them."""

import json
import shutil

import pytest

from ovd.pipeline.runtime.errors import InputError
from tests.coco_dataset import (
    list_boxes,
    list_rows,
    make_instances,
    run_ingest,
    write_dataset,
    write_files,
    write_images,
)

LINE = "0 0.5 0.5 0.5 0.5"


def yolo(root, name, paths):
    return write_files(
        write_images(root, *(f"{path}.jpg" for path in paths)),
        {f"{p}.txt": LINE for p in paths} | {"classes.txt": name},
    )


def images(tables, split):
    return {row["image"] for row in tables[f"{split}_images"]}


def test_ingest_new_images_are_trained_on_but_never_validate_and_can_be_left_out(tmp_path):
    before, _ = run_ingest(write_dataset(tmp_path / "export").parent)
    write_images(tmp_path, *(f"week 1/{index}.jpg" for index in range(12)), "export/val/unlabelled.jpg", ".trash/a.jpg")
    (tmp_path / "week 1/loop").symlink_to(tmp_path)
    after, _ = run_ingest(tmp_path)
    assert after["val_images"] == before["val_images"] and len(after["train_images"]) == 2 + 12
    assert run_ingest(tmp_path, unlisted=False)[0] == before


def test_ingest_class_is_negative_only_in_sources_that_box_it(tmp_path):
    write_dataset(tmp_path / "farm")
    yolo(tmp_path / "zoo", "zebra", "cd")
    tables, summary = run_ingest(tmp_path)
    [zoo_train], [zoo_val] = ([name for name in images(tables, split) if "zoo" in name] for split in ("train", "val"))
    assert list_rows(tables, "train_unboxed") == [
        (["farm/train/a.jpg", "farm/train/b.jpg"], ["zebra"]),
        ([zoo_train], ["horse"]),
    ]
    assert list_rows(tables, "val_unboxed")[1] == ([zoo_val], ["cat", "horse"])
    assert "instances_val.json and 1 of 2 labeled images" in summary["validation"]
    assert len({row["id"] for row in tables["val_images"]}) == 3


def test_ingest_more_labels_of_known_classes_leave_given_validation_set_alone(tmp_path):
    before, _ = run_ingest(write_dataset(tmp_path / "farm").parent)
    yolo(tmp_path / "more", "Horse", "cdefgh")
    assert run_ingest(tmp_path)[0]["val_boxes"] == before["val_boxes"]


def test_ingest_copies_in_two_sources_are_one_image_with_classes_of_both(tmp_path):
    write_dataset(tmp_path / "farm")
    shutil.copy(tmp_path / "farm/train/b.jpg", yolo(tmp_path / "more", "zebra", "c") / "c.jpg")
    shutil.copy(tmp_path / "farm/val/a.jpg", tmp_path / "again.jpg")
    tables, summary = run_ingest(tmp_path)
    assert images(tables, "train") == {"farm/train/a.jpg", "farm/train/b.jpg"}
    assert [row[1:] for row in list_boxes(tables) if row[0] == "b.jpg"][1:] == [
        ("horse", [4, 4, 24, 34]),
        ("zebra", [16, 12, 48, 36]),
    ]
    assert "not trained on (1): again.jpg" in summary["warnings"]


def test_ingest_model_labelled_boxes_are_never_ground_truth(tmp_path):
    document = make_instances(["a.jpg", "b.jpg"]) | {"info": {"description": "Pseudo-labels, model-labelled by x"}}
    write_files(write_images(tmp_path, "a.jpg", "b.jpg"), {"labels.json": json.dumps(document)})
    tables, summary = run_ingest(tmp_path)
    assert summary["validation"] == "none" and tables["train_boxes"] and not tables["held_out_boxes"]
    tables, summary = run_ingest(write_dataset(tmp_path / "farm").parent)
    assert images(tables, "val") == {"farm/val/a.jpg", "farm/val/b.jpg"} and "never validates" in summary["notes"]


def test_ingest_box_that_one_copy_lacks_is_disagreement(tmp_path):
    write_files(yolo(tmp_path / "first", "dog", "ab"), {"a.txt": f"{LINE}\n0 0.1 0.1 0.1 0.1"})
    yolo(tmp_path / "second", "dog", "ab")
    with pytest.raises(InputError, match=r"first/classes.txt and second/classes.txt label 1 images differently"):
        run_ingest(tmp_path)


def test_ingest_split_of_directory_within_one_that_only_sounds_like_split(tmp_path):
    yolo(tmp_path, "dog", ["training_data/train/a", "training_data/valid/b", "training_data/valid/c"])
    assert len(run_ingest(tmp_path)[0]["val_images"]) == 2
