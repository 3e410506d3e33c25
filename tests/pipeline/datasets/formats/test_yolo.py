import pytest
from PIL import Image

from ovd.pipeline.runtime.errors import InputError
from tests.coco_dataset import list_boxes, make_noise_image, run_ingest, write_files, write_images

LINE, HORSE = "1 0.25 0.5 0.25 0.5\n", [("a.jpg", "horse", [8, 12, 24, 36])]


def export(root, line=LINE, names="names: [cat, horse]\n"):
    return write_files(write_images(root, "images/a.jpg"), {"data.yaml": names, "labels/a.txt": line})


@pytest.mark.parametrize(
    "line",
    [
        "\ufeff\r\n1\t0.25  0.5 0.25 0.5 \r\n\r\n",
        "1 0,25 0,5 0,25 0,5",
        "1,0.25,0.5,0.25,0.5",
        "1.0 2.5e-1 .5 0.25 0.5 0.93",
        "1 0.125 0.25 0.375 0.25 0.2 0.75",
        "1 0.125 0.25 0.375 0.25 0.2 0.75 0.93",
    ],
)
def test_yolo_box_however_it_is_written(tmp_path, line):
    assert list_boxes(run_ingest(export(tmp_path, line))[0]) == HORSE


def test_yolo_keypoints_follow_box_and_names_stay_text(tmp_path):
    tables, _ = run_ingest(
        export(tmp_path, f"{LINE[:-1]} 0.9 0.9 2", "kpt_shape: [1, 3]\nnames: {1: horse, 0: no, 2: 007}"), []
    )
    assert list_boxes(tables) == HORSE and [row["label"] for row in tables["classes"]] == ["no", "horse", "007"]


@pytest.mark.parametrize(
    ("image", "label", "names"),
    [
        ("a.jpg", "a.txt", "classes.txt"),
        ("x/train/images/a.jpg", "x/train/labels/a.txt", "x/obj.names"),
        ("Images/a.jpg", "Labels/a.txt", "classes.txt"),
        ("images/a.jpg", "annotations/a.txt", "classes.txt"),
        ("photos/a.jpg", "labels/a.txt", "labels/classes.txt"),
    ],
)
def test_yolo_layouts(tmp_path, image, label, names):
    assert (
        list_boxes(run_ingest(write_files(write_images(tmp_path, image), {label: LINE, names: "cat\nhorse\n"}))[0])
        == HORSE
    )


def test_yolo_configuration_gives_split_from_another_machine(tmp_path):
    write_images(tmp_path, "images/day/a.jpg", "images/night/b.jpg", "images/night/c.jpg")
    write_files(tmp_path, {f"labels/{name}.txt": LINE for name in ("day/a", "night/b", "night/c")})
    config = "path: /content\ntrain: [../images/day, images/night]\nval: C:\\sets\\held.txt\nnames: [cat, horse]"
    tables, summary = run_ingest(write_files(tmp_path, {"my.yml": config, "held.txt": "/content/images/night/c.jpg"}))
    assert [row["image"] for row in tables["val_images"]] == ["images/night/c.jpg"] and summary["train_images"] == 2
    assert "both splits of my.yml" in summary["warnings"]


def test_yolo_fractions_are_of_image_as_viewer_shows_it(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    make_noise_image(0, (48, 64)).save(export(tmp_path) / "images/a.jpg", exif=exif)
    assert list_boxes(run_ingest(tmp_path)[0]) == HORSE


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ({"labels/a.txt": f"{LINE}1 0.25 0.5"}, r"labels/a.txt, line 2 is cut off"),
        ({"labels/a.txt": "2 0.25 0.5 0.25 0.5"}, "class 2, which data.yaml does not name"),
        ({"labels/a.txt": "1 16 24 16 24"}, "fractions"),
        ({"labels/a.txt": "horse 0.25 0.5 0.25 0.5"}, "only numbers"),
        ({"labels/gone.txt": LINE}, "labels/gone.txt: its image is missing"),
        ({"data.yaml": "names: [a, b]\nval: v.txt", "v.txt": "images/z.jpg"}, "z.jpg: missing, though v.txt lists it"),
        ({"data.yaml": "nc: 2"}, "no data.yaml, classes.txt or obj.names"),
        ({"data.yaml": "names: [cat, ho"}, "data.yaml is not valid YAML"),
        ({"classes.txt": "horse\ncat"}, "name different classes"),
    ],
)
def test_yolo_bad_labels_are_rejected_with_location(tmp_path, texts, message):
    with pytest.raises(InputError, match=message):
        run_ingest(write_files(export(tmp_path), texts))


def test_yolo_splits_are_looked_for_under_path_and_one_that_is_not_there_is_reported(tmp_path):
    write_files(
        write_images(tmp_path, "ds/images/x/a.jpg", "ds/images/y/a.jpg"), {f"ds/labels/{n}/a.txt": LINE for n in "xy"}
    )
    tables, summary = run_ingest(
        write_files(tmp_path, {"d.yaml": "path: ds\ntrain: gone\nval: images/y\nnames: [cat, horse]"})
    )
    assert summary["validation"] == "d.yaml" and tables["val_images"][0]["image"] == "ds/images/y/a.jpg"
    assert "'ds/gone' as its train split" in summary["warnings"]


@pytest.mark.parametrize(
    "columns",
    ["17", "0.93 17", "0.25 0.5 2", "0.2 0.4 2 0 0 0 0.3 0.6 1"],
)
def test_yolo_extra_columns_leave_box(tmp_path, columns):
    assert list_boxes(run_ingest(export(tmp_path, f"{LINE[:-1]} {columns}"))[0]) == HORSE


def test_yolo_oriented_box_gives_its_enclosing_box(tmp_path):
    assert list_boxes(run_ingest(export(tmp_path, "1 0.25 0.25 0.375 0.5 0.25 0.75 0.125 0.5"))[0]) == HORSE


def test_yolo_repeated_lines_count_once(tmp_path):
    assert list_boxes(run_ingest(export(tmp_path, LINE * 3))[0]) == HORSE


def write_class_list(root, text, class_ids):
    lines = "".join(f"{class_id} 0.5 0.5 0.5 0.5\n" for class_id in class_ids)
    return write_files(write_images(root, "a.jpg"), {"classes.txt": text, "a.txt": lines})


@pytest.mark.parametrize(
    ("text", "class_ids", "expected"),
    [
        ("\nbolt\n\nnut\n\n", [0, 1], ["bolt", "nut"]),
        ("bolt\n\nnut\nwasher", [2, 3], ["nut", "washer"]),
        ("0 bolt\n1 nut", [1], ["nut"]),
        ("1: bolt\n5: nut", [1], ["bolt"]),
        ("1. bolt\n2. nut", [0, 1], ["bolt", "nut"]),
        ("1. bolt\n2. nut", [1, 2], ["bolt", "nut"]),
        ("10\n2\n0", [0, 2], ["0", "10"]),
        ("bolt 0\nnut 1", [1], ["nut"]),
        ("bolt, nut", [1], ["nut"]),
        ("1 euro\n2 euro", [1], ["2 euro"]),
    ],
)
def test_yolo_class_list_is_numbered_as_its_boxes_are(tmp_path, text, class_ids, expected):
    assert [row[1] for row in list_boxes(run_ingest(write_class_list(tmp_path, text, class_ids), [])[0])] == expected


@pytest.mark.parametrize(("text", "class_id"), [("bolt\n\nnut\nwasher", 2), ("1. bolt\n2. nut", 1)])
def test_yolo_class_list_with_two_readings_is_rejected(tmp_path, text, class_id):
    with pytest.raises(InputError, match=rf"classes.txt: class {class_id} could be '\w+' or '\w+'"):
        run_ingest(write_class_list(tmp_path, text, [class_id]))


@pytest.mark.parametrize("config", [{}, {"data.yaml": "train: images/train\nval: images/val\nnames: [cat, horse]"}])
def test_yolo_class_list_of_each_split_names_its_own_boxes(tmp_path, config):
    write_images(tmp_path, "images/train/a.jpg", "images/val/b.jpg")
    texts = {"labels/train/classes.txt": "cat\nhorse", "labels/val/classes.txt": "horse\ncat"}
    write_files(tmp_path, config | texts | {"labels/train/a.txt": LINE, "labels/val/b.txt": LINE})
    assert [row[:2] for row in list_boxes(run_ingest(tmp_path, [])[0])] == [("a.jpg", "horse"), ("b.jpg", "cat")]


def test_yolo_conflicting_class_lists_name_image_that_decides(tmp_path):
    write_files(export(tmp_path, "0 0.5 0.5 0.5 0.5"), {"classes.txt": "horse\ncat"})
    with pytest.raises(InputError, match=r"class 0 is 'cat' in the first and 'horse' in the second.*images/a.jpg"):
        run_ingest(tmp_path)
    assert list_boxes(run_ingest(tmp_path, exclude=["data.yaml"])[0])[0][1] == "horse"


def write_splits(root, config):
    paths = ["train/a", "train/b", "held/c", "spare/d"]
    write_images(root, *(f"images/{path}.jpg" for path in paths), "images/held/unlabeled.jpg", "new/e.jpg")
    return write_files(root, {f"labels/{path}.txt": LINE for path in paths} | config)


@pytest.mark.parametrize(
    "config",
    [
        {"data.yaml": "train: images/train\nval: images/held\nnames: [cat, horse]"},
        {
            "classes.txt": "cat\nhorse",
            "train.txt": "images/train/a.jpg\nimages/train/b.jpg",
            "valid.txt": "images/held/c.jpg",
        },
    ],
)
def test_yolo_labeled_images_outside_declared_splits_are_unused(tmp_path, config):
    tables, summary = run_ingest(write_splits(tmp_path, config))
    assert [row[0] for row in list_boxes(tables)] == ["a.jpg", "b.jpg", "c.jpg"] and summary["images_in_no_split"] == 1
    assert [row["image"] for row in tables["val_images"]] == ["images/held/c.jpg"]
    assert "new/e.jpg" in [row["image"] for row in tables["train_images"]]


def test_yolo_export_inside_another_keeps_its_labels(tmp_path):
    write_splits(tmp_path, {"data.yaml": "train: images/train\nval: images/held\nnames: [cat, horse]"})
    write_files(
        write_images(tmp_path, "more/images/f.jpg"), {"more/classes.txt": "horse\ncat", "more/labels/f.txt": LINE}
    )
    assert ("f.jpg", "cat") in [row[:2] for row in list_boxes(run_ingest(tmp_path, [])[0])]


def test_yolo_absent_split_directories_are_reported_as_absent(tmp_path):
    _, summary = run_ingest(export(tmp_path, names="train: ../train/images\nval: ../valid/images\nnames: [cat, horse]"))
    assert "'../valid/images' as its val split, which is not there" in summary["warnings"]
    assert "validates on its training images" not in summary["notes"] and summary["train_boxes"] == 1


def test_yolo_label_file_serves_one_image(tmp_path):
    assert list_boxes(run_ingest(write_images(export(tmp_path), "new/a.jpg"))[0]) == HORSE
    with pytest.raises(InputError, match=r"labels/a.txt could belong to images/a.jpg or images/a.png"):
        run_ingest(write_images(tmp_path, "images/a.png"))
    assert list_boxes(run_ingest(tmp_path, exclude=["*.png"])[0]) == HORSE


def test_yolo_two_label_files_of_one_image_must_agree(tmp_path):
    assert list_boxes(run_ingest(write_files(export(tmp_path), {"images/a.txt": LINE}))[0]) == HORSE
    with pytest.raises(InputError, match=r"images/a.txt and labels/a.txt label images/a.jpg differently"):
        run_ingest(write_files(tmp_path, {"images/a.txt": "0 0.5 0.5 0.5 0.5"}))


@pytest.mark.parametrize(
    "columns", ["0.93 0.88", "0.7 0.7 0.8 0.7 0.75 0.8", "0.7 0.7 -1 -1 -1 -1", "0.7 0.7 0.9 0.8 0.8 0.4"]
)
def test_yolo_scores_and_keypoints_without_flags_leave_box(tmp_path, columns):
    assert list_boxes(run_ingest(export(tmp_path, f"1 0.75 0.75 0.25 0.25 {columns}"))[0]) == [
        ("a.jpg", "horse", [40, 30, 56, 42])
    ]


def test_yolo_polygon_at_center_stays_polygon(tmp_path):
    line = "1 0.375 0.375 0.5 0.25 0.625 0.375 0.625 0.5 0.5 0.625 0.4 0.55 0.375 0.5"
    assert list_boxes(run_ingest(export(tmp_path, line))[0]) == [("a.jpg", "horse", [24, 12, 40, 30])]


def test_yolo_predictions_beside_labels_are_not_read(tmp_path):
    tables, summary = run_ingest(
        write_files(write_images(export(tmp_path), "out/b.jpg"), {"out/labels/b.txt": f"{LINE[:-1]} 0.91"})
    )
    assert list_boxes(tables) == HORSE and summary["train_images"] == 1 and "have confidences" in summary["warnings"]


def test_yolo_labels_of_missing_split_are_not_given_to_other_images(tmp_path):
    write_images(tmp_path, "images/train/a.jpg", "new/a.jpg")
    with pytest.raises(InputError, match=r"labels/val/a.txt: its image is missing"):
        run_ingest(
            write_files(tmp_path, {"classes.txt": "cat\nhorse", "labels/train/a.txt": LINE, "labels/val/a.txt": LINE})
        )
