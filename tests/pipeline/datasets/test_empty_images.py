import json

import pytest

from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.vocabulary import ov_coco
from tests.coco_dataset import list_rows, make_instances, run_ingest, write_dataset, write_files, write_images

BOX = "<object><name>horse</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox></object>"


def write_split(root, kind, split, box_flags):
    """Write an image for each flag, which says whether it has a box, and one image that no label file lists."""
    names = [f"{index}.jpg" for index in range(len(box_flags))]
    write_images(root, *(f"{split}/{name}" for name in (*names, "unlisted.jpg")))
    if kind == "coco":
        document = make_instances(names)
        document["annotations"] = [box for box, flag in zip(document["annotations"], box_flags, strict=False) if flag]
        return write_files(root, {f"{split}/labels.json": json.dumps(document)})
    if kind == "yolo":
        texts = {f"{split}/{index}.txt": "0 0.5 0.5 0.5 0.5" * flag for index, flag in enumerate(box_flags)}
        return write_files(root, texts | {"classes.txt": "horse"})
    return write_files(
        root, {f"{split}/{i}.xml": f"<annotation>{BOX * flag}</annotation>" for i, flag in enumerate(box_flags)}
    )


@pytest.mark.parametrize("kind", ["coco", "yolo", "voc"])
def test_ingest_listed_image_without_box_is_background(tmp_path, kind):
    for split in ("train", "val"):
        write_split(tmp_path, kind, split, [True, False])
    tables, summary = run_ingest(tmp_path)
    assert list_rows(tables, "train_background") == [("train/1.jpg",)] and summary["train_images"] == 3
    assert [row["image"] for row in tables["val_images"]] == ["val/0.jpg", "val/1.jpg"]


@pytest.mark.parametrize("kind", ["coco", "yolo", "voc"])
def test_ingest_source_that_mostly_has_no_box_needs_answer(tmp_path, kind):
    write_split(tmp_path, kind, "train", [True, False, False])
    with pytest.raises(InputError, match=r"2 of the 3 images .* --background '(.*)'.* --unfinished") as refusal:
        run_ingest(tmp_path)
    name = str(refusal.value).split("'")[1]
    assert run_ingest(tmp_path, val_share=0, background=[name])[1]["train_background_images"] == 2
    assert run_ingest(tmp_path, val_share=0, background=["."], unfinished=[name])[1]["train_background_images"] == 0


def test_ingest_export_of_background_images_is_negative_for_its_listed_classes(tmp_path):
    write_dataset(tmp_path / "farm")
    write_files(write_images(tmp_path, "empty/a.jpg"), {"empty/a.txt": "", "empty/classes.txt": "horse"})
    tables, _ = run_ingest(tmp_path, [], background=["empty"])
    assert list_rows(tables, "train_background") == [("empty/a.jpg",)]
    assert list_rows(tables, "train_unboxed") == [(["empty/a.jpg"], ["cat"])]


def test_ingest_ov_coco_leaves_images_without_box_out(tmp_path):
    document = make_instances(["a.jpg", "b.jpg", "c.jpg"])
    document["categories"] = [{"id": id_, "name": name} for id_, name in enumerate(ov_coco.IN_ORDER, start=1)]
    document["annotations"] = document["annotations"][:1]
    tables, summary = run_ingest(write_dataset(tmp_path, document, document), ov_coco.NOVEL, unscored=ov_coco.UNSCORED)
    assert not tables["train_background"] and (summary["val_images"], summary["val_images_without_boxes"]) == (1, 2)


def test_ingest_split_without_any_box_needs_answer(tmp_path):
    write_split(write_split(tmp_path, "yolo", "train", [True] * 6), "yolo", "val", [False] * 3)
    with pytest.raises(InputError, match="--unfinished"):
        run_ingest(tmp_path)


def test_ingest_voc_directory_of_negatives_is_background(tmp_path):
    write_split(write_split(tmp_path, "voc", "positive", [True] * 2), "voc", "negative", [False] * 2)
    assert run_ingest(tmp_path, val_share=0, background=["negative"])[1]["train_background_images"] == 2
