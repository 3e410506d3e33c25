import json
import shutil

import pytest

from ovd.pipeline.datasets import label_files
from ovd.pipeline.runtime.errors import InputError
from tests.coco_dataset import list_boxes, make_instances, run_ingest, write_dataset, write_files, write_images


def test_coco_string_ids_and_absent_fields_change_nothing(tmp_path):
    full, bare = make_instances(), make_instances()
    full["info"] = {}
    for box in full["annotations"]:
        box |= {"area": box["bbox"][2] * box["bbox"][3], "iscrowd": 0, "segmentation": [[0, 0, 1, 1, 2, 0]]}
    for image in bare["images"]:
        image["id"] = str(image["id"])
        del image["width"], image["height"]
    first, second = (
        run_ingest(write_dataset(tmp_path / "1", full))[0],
        run_ingest(write_dataset(tmp_path / "2", bare))[0],
    )
    assert [row.pop("id") for row in first["train_images"] + second["train_images"]] == ["1", "2", '"1"', '"2"']
    assert first == second


def test_coco_classes_are_matched_by_name_and_keep_users_ids(tmp_path):
    val = make_instances()
    val["categories"] = [{"id": 0, "name": "animals"}, {"id": 1, "name": "Cat ", "supercategory": "animals"}]
    val["categories"].append({"id": 2, "name": "horse", "supercategory": "animals"})
    tables, _ = run_ingest(write_dataset(tmp_path, val=val), novel=["CAT"])
    assert tables["classes"] == [
        {"label": "horse", "role": "base", "train_id": 1, "val_id": 2},
        {"label": "cat", "role": "novel", "train_id": 2, "val_id": 1},
    ]
    assert [row["label"] for row in tables["val_boxes"]] == ["cat", "horse", "cat"]


def test_coco_awkward_paths_are_distinct_images(tmp_path):
    tables, _ = run_ingest(write_dataset(tmp_path, make_instances(["a/1.jpg", "b\\1.jpg", "v1.2/é x.JPG"])))
    assert [row["image"] for row in tables["train_images"]] == ["train/a/1.jpg", "train/b/1.jpg", "train/v1.2/é x.JPG"]


def test_coco_captions_file_may_number_images_its_own_way_and_add_more(tmp_path):
    write_dataset(tmp_path, make_instances(["a.jpg", "b.jpg", "c.jpg"]))
    images = [{"id": 1, "file_name": "b.jpg"}, {"id": 2, "file_name": "c.jpg"}]
    captions = [{"image_id": 1, "caption": "one"}, {"image_id": 2, "caption": "two"}]
    tables, _ = run_ingest(write_dataset(tmp_path, captions={"images": images, "annotations": captions}))
    assert [tuple(row.values()) for row in tables["captions"]] == [("train/b.jpg", "one"), ("train/c.jpg", "two")]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:100], r"cut off.*line 1 column \d+"),
        (lambda text: '{"info":' + "[" * 100_000, "not valid JSON"),
        (lambda text: "[]", "top level"),
        (lambda text: text.replace("[4, 4, 20, 30]", "[4, 4, 20]"), r"annotations\[0\]\.bbox"),
        (lambda text: text.replace("[4, 4, 20, 30]", "[4, 4, 20, NaN]"), r"annotations\[0\]\.bbox"),
        (lambda text: text.replace('"category_id": 2', '"category_id": 9'), r"annotations\[2\]\.category_id is 9"),
        (lambda text: text.replace("b.jpg", "a.jpg"), "repeats"),
        (lambda text: json.dumps({"images": [], "annotations": [], "categories": []}), "no images"),
    ],
)
def test_coco_bad_file_is_rejected_with_its_name_and_location(tmp_path, damage, cause):
    path = write_dataset(tmp_path) / "annotations/instances_train.json"
    path.write_text(damage(path.read_text()))
    with pytest.raises(InputError, match=rf"instances_train\.json.*{cause}"):
        run_ingest(tmp_path)


def test_coco_oversized_file_is_rejected_unread(tmp_path):
    with (write_dataset(tmp_path) / "annotations/instances_train.json").open("wb") as file:
        file.truncate(label_files.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="larger than 2 GiB"):
        run_ingest(tmp_path)


def test_coco_empty_directory_is_rejected(tmp_path):
    with pytest.raises(InputError, match="holds no images"):
        run_ingest(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_coco_byte_order_mark_and_nan_in_unused_field_change_nothing(tmp_path, encoding):
    clean, path = run_ingest(write_dataset(tmp_path)), tmp_path / "annotations/instances_train.json"
    path.write_text(json.dumps(make_instances() | {"info": {"year": float("nan")}}), encoding=encoding)
    assert run_ingest(tmp_path) == clean


@pytest.mark.parametrize("prefix", ["", "/data/upload/7/", "C:\\Users\\me\\pics\\", "./pics/"])
def test_coco_names_from_another_machine_are_found(tmp_path, prefix):
    write_images(tmp_path, "pics/a.jpg", "pics/B.JPG")
    write_files(tmp_path, {"result.json": json.dumps(make_instances([f"{prefix}a.jpg", f"{prefix}b.jpg"]))})
    tables, _ = run_ingest(tmp_path)
    assert {row["image"] for row in tables["train_images"] + tables["val_images"]} == {"pics/a.jpg", "pics/B.JPG"}


def test_coco_missing_image_is_never_taken_for_its_same_name_file(tmp_path):
    write_dataset(tmp_path, make_instances(["a/1.jpg", "b/1.jpg", "a.jpg"]))
    for path in ("train/a/1.jpg", "train/a.jpg"):
        (tmp_path / path).unlink()
    with pytest.raises(InputError, match=r"train/a.jpg: missing\n.*train/a/1.jpg: missing"):
        run_ingest(tmp_path)


def test_coco_names_that_fit_two_directories_are_rejected(tmp_path):
    write_images(tmp_path, *(f"{directory}/{name}.jpg" for directory in ("day", "night") for name in "ab"))
    with pytest.raises(InputError, match=r"'a.jpg' could be day/a.jpg or night/a.jpg"):
        run_ingest(write_files(tmp_path, {"labels.json": json.dumps(make_instances())}))


def test_coco_keypoints_beside_instances_are_no_second_source(tmp_path):
    clean = run_ingest(write_dataset(tmp_path))
    assert (
        run_ingest(write_files(tmp_path, {"annotations/person_keypoints_train.json": json.dumps(make_instances())}))
        == clean
    )


def test_coco_one_file_can_be_given_alone_and_brings_its_captions(tmp_path):
    tables, _ = run_ingest(write_dataset(tmp_path) / "annotations/instances_train.json", val_share=0)
    assert [row["image"] for row in tables["train_images"]] == ["train/a.jpg", "train/b.jpg"]
    assert len(tables["captions"]) == 1 and not tables["val_images"]


def write_annotation(root, categories=None, **fields):
    document = make_instances(["a.jpg"]) | {"annotations": [{"image_id": 1, "category_id": 1} | fields]}
    document["categories"] = categories or document["categories"]
    return write_files(write_images(root, "a.jpg"), {"labels.json": json.dumps(document)})


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"bbox": [10, 20, 40, 8], "attributes": {"rotation": 90.0}}, [26, 4, 34, 44]),
        ({"bbox": [20, 14, 20, 20], "attributes": {"rotation": 45}}, [15.9, 9.9, 44.1, 38.1]),
        ({"bbox": [10, 20, 40, 8], "attributes": {"rotation": 0.0, "occluded": False}}, [10, 20, 50, 28]),
        ({"bbox": [], "segmentation": [[4, 6, 24, 6, 4, 34]]}, [4, 6, 24, 34]),
        ({"bbox": [0, 0, 0, 0], "segmentation": [[4, 6, 9, 6, 4, 9], [20, 30, 24, 30, 24, 34]]}, [4, 6, 24, 34]),
        ({"segmentation": [[4, 6, 24, 6, 4, 34]]}, [4, 6, 24, 34]),
        ({"bbox": [24, 34, -20, -28]}, [4, 6, 24, 34]),
    ],
)
def test_coco_box_is_one_that_tool_showed(tmp_path, fields, expected):
    assert list_boxes(run_ingest(write_annotation(tmp_path, **fields))[0]) == [("a.jpg", "horse", expected)]


@pytest.mark.parametrize(("category_id", "expected"), [(1, "head"), (2, "helmet")])
def test_coco_parent_category_with_class_name_keeps_class(tmp_path, category_id, expected):
    rows = [(0, "helmet", "none"), (1, "head", "helmet"), (2, "helmet", "helmet")]
    categories = [dict(zip(("id", "name", "supercategory"), row, strict=True)) for row in rows]
    tables, _ = run_ingest(write_annotation(tmp_path, categories, category_id=category_id, bbox=[4, 4, 9, 9]), [])
    assert [(row["label"], row["train_id"]) for row in tables["classes"]] == [("head", 1), ("helmet", 2)]
    assert list_boxes(tables)[0][1] == expected


def test_coco_category_name_may_be_number(tmp_path):
    tables, _ = run_ingest(
        write_annotation(tmp_path, [{"id": 1, "name": 7}, {"id": 7, "name": "1"}], bbox=[4, 4, 9, 9]), []
    )
    assert list_boxes(tables)[0][1] == "7"


def test_coco_file_in_cp1252_keeps_its_accents(tmp_path):
    path = write_annotation(tmp_path, [{"id": 1, "name": "café crème"}], bbox=[4, 4, 9, 9]) / "labels.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()), ensure_ascii=False), encoding="cp1252")
    assert list_boxes(run_ingest(tmp_path)[0])[0][1] == "café crème"


def test_coco_missing_image_is_reported_beside_its_label_file(tmp_path):
    write_files(write_images(tmp_path, "new/c.jpg"), {"train/_annotations.coco.json": json.dumps(make_instances())})
    with pytest.raises(InputError, match=r"- train/a.jpg: missing"):
        run_ingest(tmp_path)


def test_coco_missing_image_is_not_taken_from_another_directory(tmp_path):
    names = [f"{index}.jpg" for index in range(10)]
    write_files(write_images(tmp_path, *names[1:], "new/0.jpg"), {"labels.json": json.dumps(make_instances(names))})
    with pytest.raises(InputError, match=r"- 0.jpg: missing"):
        run_ingest(tmp_path)


@pytest.mark.parametrize(
    ("train_file", "val_file", "train_directory", "val_directory"),
    [
        ("train.json", "val.json", "train", "valid"),
        ("train/l.json", "validation/l.json", "train/data", "validation/data"),
    ],
)
def test_coco_splits_may_repeat_file_names(tmp_path, train_file, val_file, train_directory, val_directory):
    write_images(
        tmp_path, *(f"{directory}/{name}.jpg" for directory in (train_directory, val_directory) for name in "ab")
    )
    tables, _ = run_ingest(write_files(tmp_path, dict.fromkeys([train_file, val_file], json.dumps(make_instances()))))
    assert [tables[f"{split}_images"][0]["image"] for split in ("train", "val")] == [
        f"{train_directory}/a.jpg",
        f"{val_directory}/a.jpg",
    ]
    shutil.rmtree(tmp_path / train_directory)
    with pytest.raises(InputError, match=r"a.jpg: missing"):
        run_ingest(tmp_path)


def test_coco_test_split_without_annotations_changes_nothing(tmp_path):
    expected, _ = run_ingest(write_dataset(tmp_path))
    document = {"images": make_instances(["c.jpg"])["images"]}
    write_files(write_images(tmp_path, "pics/c.jpg"), {"annotations/instances_test.json": json.dumps(document)})
    assert run_ingest(tmp_path)[0] == expected


def test_coco_copy_with_renamed_class_is_rejected(tmp_path):
    text = json.dumps(make_instances())
    with pytest.raises(InputError, match=r"labels.json and labels_old.json label 2 images differently"):
        run_ingest(
            write_files(
                write_images(tmp_path, "a.jpg", "b.jpg"),
                {"labels.json": text, "labels_old.json": text.replace("horse", "pony")},
            )
        )
