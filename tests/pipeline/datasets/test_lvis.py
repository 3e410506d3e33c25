import json

import pytest

from ovd.pipeline.vocabulary import ov_lvis
from tests import lvis_dataset
from tests.coco_dataset import list_rows, make_instances, run_ingest, write_files, write_images
from tests.lvis_dataset import CAT, DOG, OTHER_SYNSETS, RARE, TRIANGLE


@pytest.fixture
def root(tmp_path):
    return lvis_dataset.write_dataset(tmp_path, [DOG, CAT, RARE])


def test_lvis_our_table_is_lviss(real_data):
    table = json.loads((real_data / "lvis-mini/lvis_v1_train_cat_info.json").read_bytes())
    assert [class_info[:2] for class_info in ov_lvis.read_classes()] == [
        (class_info["name"], class_info["frequency"]) for class_info in table
    ]
    assert len(ov_lvis.list_novel_classes()) == 337 and lvis_dataset.CLASSES[DOG][1].wnid == "n02084071"


def test_lvis_rare_boxes_and_their_masks_are_held_out_and_every_validation_image_stays(root):
    tables, _ = run_ingest(root, [RARE], masks=True, unlisted=False)
    assert [row["label"] for row in tables["train_boxes"]] == [DOG]
    assert [json.loads(row["mask"]) for row in tables["train_masks"]] == [TRIANGLE]
    assert list_rows(tables, "val_verified") == [("train2017/3.jpg", [], [RARE]), ("train2017/4.jpg", [DOG], [])]
    assert not run_ingest(root, [RARE])[0]["train_masks"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {DOG, RARE}),
        ({"novel_tags": False}, {DOG}),
        ({"novel_tags": False, "random_synsets": 9}, {DOG, RARE, *OTHER_SYNSETS.values()}),
    ],
)
def test_lvis_which_synset_directories_are_used(root, options, expected):
    tables, _ = run_ingest(root, [RARE], **options)
    assert {row["label"] for row in tables["tags"]} == expected and len(tables["train_images"]) == 2 + len(expected)


def test_lvis_random_synsets_do_not_depend_on_novel_names(root, tmp_path):
    options = {"novel_tags": False, "random_synsets": 2}
    first, second = (run_ingest(root, novel, **options)[0]["tags"] for novel in ([RARE], [RARE, "tench"]))
    assert first == second and len(first) == 3


def test_lvis_yolo_polygons_become_masks_in_pixels(tmp_path):
    write_files(
        write_images(tmp_path, "a.jpg"),
        {"classes.txt": "dog", "a.txt": "0 0.25 0.25 0.5 0.25 0.25 0.75\n0 0.5 0.5 0.5 0.5"},
    )
    masks = [row["mask"] for row in run_ingest(tmp_path, [], masks=True)[0]["train_masks"]]
    assert masks == ["[[16.0, 12.0, 32.0, 12.0, 16.0, 36.0]]", None]


def test_lvis_objects365s_names_are_corrected(tmp_path, real_data):
    lines = (real_data / "formats/objects365/Objects365_names_fix.csv").read_text().splitlines()
    category_ids, wrong, right = zip(*(line.split(",") for line in lines), strict=True)
    document = make_instances() | {
        "categories": [{"id": int(n), "name": name} for n, name in zip(category_ids, wrong, strict=True)]
    }
    tables, _ = run_ingest(
        write_files(write_images(tmp_path, "a.jpg", "b.jpg"), {"o365.json": json.dumps(document)}), []
    )
    assert tuple(row["label"] for row in tables["classes"]) == right
