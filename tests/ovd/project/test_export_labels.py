import json
import os
import subprocess
from pathlib import Path

import pyarrow as pa
import pytest
from PIL import Image
from ruamel.yaml import YAML

from ovd.pipeline.datasets.export_record import read_export_record
from ovd.pipeline.runtime import layout
from ovd.pipeline.storage import shards, tables
from ovd.project.export_labels import write_export
from tests import coco_dataset
from tests.commands import run_ovd, write_proposals, write_relabeled

REPOSITORY = Path(__file__).parents[3]
IMPORTERS_PYTHON = Path(os.environ.get("OVD_TEST_IMPORTERS", REPOSITORY / ".importers"), "bin/python")
PROPOSALS = [
    ("train/a.jpg", "cat", [-3, 5, 30, 40], 0.5),
    ("train/a.png", "cat", [1, 2, 33, 41], 0.5),
    ("train/a.png", "cat", [40, 2, 60, 41], 0.1),
    ("week 1/é.JPG", "=1+1: #", [7, 8, 21, 30], 0.9),
    ("week 1/é.JPG", "horse", [30, 8, 63, 47], 0.3),
]
EXPORTED_BOXES = [  # of each image, in the order of the manifest
    [["cat", 0, 5, 30, 40]],
    [["cat", 1, 2, 33, 41]],
    [],
    [["=1+1: #", 7, 8, 21, 30], ["horse", 30, 8, 63, 47]],
]
IMAGE_PATHS = {
    "coco": [f"images/train/{name}" for name in ("train/a.jpg", "train/a_.png", "week 1/b.jpg", "week 1/é.JPG")],
    "yolo": [f"images/{name}" for name in ("a.jpg", "a_2.png", "b.jpg", "é.jpg")],
}


@pytest.fixture
def data_directory(tmp_path):
    """With the category id 0, an image id that is text, and an EXIF orientation that the labels ignore."""
    train = coco_dataset.make_instances(["a.jpg", "a.png"])
    train["categories"] = [{"id": 0, "name": "horse"}, {"id": 17, "name": "cat"}]
    train["images"][0]["id"] = "first"
    for annotation in train["annotations"]:
        annotation["category_id"] = {1: 0, 2: 17}[annotation["category_id"]]
        annotation["image_id"] = {1: "first", 2: 2}[annotation["image_id"]]
    captions = {"annotations": [{"image_id": "first", "caption": "a cat on a horse"}]}
    root = coco_dataset.write_dataset(tmp_path / "photos", train, captions=captions)
    exif = Image.Exif()
    exif[0x0112] = 6
    coco_dataset.make_noise_image(0).save(root / "train/a.jpg", exif=exif)
    return coco_dataset.write_images(root, "week 1/b.jpg", "week 1/é.JPG")


@pytest.fixture
def settings(data_directory):
    return write_proposals(data_directory, PROPOSALS, {"ingest.novel": ["cat", "=1+1: #"]})


@pytest.mark.parametrize("format_name", ["coco", "yolo"])
def test_write_export_reads_back_in_ovd(settings, format_name):
    write_export(settings, Path("out"), format_name, draw=True)
    manifest_tables, summary = coco_dataset.run_ingest(Path("out"), novel=[])
    images = zip(IMAGE_PATHS[format_name], EXPORTED_BOXES, strict=True)
    expected = [(Path(path).name, label, box) for path, boxes in images for label, *box in boxes]
    assert coco_dataset.list_boxes(manifest_tables) == expected
    assert (summary["train_images"], summary["validation"]) == (4, "none")
    credited_file = "out/data.yaml" if format_name == "yolo" else "out/annotations/instances_train.json"
    assert "model-labelled by a/teacher" in Path(credited_file).read_text()
    assert len(list(Path("out/drawn").rglob("*.jpg", case_sensitive=False))) == 4


@pytest.mark.parametrize("format_name", ["coco", "yolo"])
def test_write_export_records_every_image(settings, format_name):
    write_export(settings, Path("out"), format_name, draw=False)
    record = read_export_record(Path("out"))
    assert list(record) == IMAGE_PATHS[format_name] and all(Path("out", path).is_file() for path in record)
    assert record[IMAGE_PATHS[format_name][0]] == [("cat", (0, 5 / 48, 30 / 64, 40 / 48))]


@pytest.mark.skipif(not IMPORTERS_PYTHON.exists(), reason="needs the environment that `make test` builds")
def test_write_export_reads_in_datumaro_and_label_studio(settings):
    for format_name in IMAGE_PATHS:
        write_export(settings, Path(format_name), format_name, draw=True)
    script = REPOSITORY / "tests/importers/read_export.py"
    subprocess.run([IMPORTERS_PYTHON, "-I", script, "coco", "yolo", "readings.json"], check=True)
    readings = json.loads(Path("readings.json").read_bytes())
    assert len(readings) == 4
    for name, images in readings.items():
        format_name = name.split()[1]
        actual = {
            os.path.relpath(path, format_name): sorted(
                [label, *(round(value, 3) for value in box)] for label, *box in boxes
            )
            for path, boxes in images.items()
        }
        assert actual == dict(zip(IMAGE_PATHS[format_name], EXPORTED_BOXES, strict=True)), name


def test_write_export_gives_ultralytics_both_splits_relative_to_data_yaml(settings):
    write_export(settings, Path("out"), "yolo", draw=False)
    expected = {"train": "images", "val": "images", "names": {0: "horse", 1: "cat", 2: "=1+1: #"}}
    assert YAML(typ="safe").load(Path("out/data.yaml")) == expected


def test_write_export_keeps_the_ids_that_cvat_reads(settings, capsys):
    write_export(settings, Path("out"), "coco", draw=False)
    document = json.loads(Path("out/annotations/instances_train.json").read_bytes())
    assert {record["name"]: record["id"] for record in document["categories"]} == {
        "horse": 19,
        "cat": 17,
        "=1+1: #": 18,
    }
    assert [image["id"] for image in document["images"]] == [1, 2, 3, 4]
    assert "'horse' has the category id 19" in capsys.readouterr().out


def test_write_export_explains_each_class_without_a_box(data_directory, capsys):
    box = [7, 8, 21, 30]
    proposals = [("week 1/b.jpg", name, box, score) for name, score in (("cat", 0.9), ("lynx", 0.5))]
    proposals += [("week 1/b.jpg", "puffin", [30, 8, 60, 40], 0.12), ("train/a.jpg", "horse", box, 0.9)]
    changes = {"ingest.novel": ["cat", "lynx", "puffin", "yeti"], "ingest.unscored": ["tree"]}
    write_export(write_proposals(data_directory, proposals, changes), Path("out"), "coco", draw=False)
    output = capsys.readouterr().out
    for line in (
        "1 cat\n",
        "0 horse: Your own labels cover it",
        "0 lynx: Other classes score higher on its confident boxes, which were exported: 1 as cat. Relabel",
        '0 puffin: Its best score is 0.12, and the threshold is 0.2. Add "puffin": 0.06 to train_final.thresholds.',
        "0 yeti: The teacher found it nowhere",
        "0 tree: It is in ingest.unscored",
    ):
        assert line in output

    changes["train_final.thresholds"] = {"puffin": 0.06}
    write_export(write_proposals(data_directory, proposals, changes), Path("second"), "coco", draw=False)
    assert "1 puffin\n" in capsys.readouterr().out


def test_write_export_reports_truncated_box_lists(settings, capsys):
    rows = [
        {"image": "week 1/b.jpg", "label": "cat", "rank": rank, "box": [x, 0, x + 9, 9], "score": 0.9}
        for rank, x in enumerate([0, 20])
    ]
    provenance = shards.read_provenance(layout.PROPOSALS) | {"recipe": {"candidates": 2}}
    shards.write_table(layout.PROPOSALS, [pa.Table.from_pylist(rows, tables.PROPOSALS)], provenance)
    write_export(settings, Path("out"), "coco", draw=False)
    assert "Set propose.keep_above to 0.2" in capsys.readouterr().out


@pytest.mark.parametrize(("out", "message"), [("data", "is not empty"), ("photos/labels", "inside your data")])
def test_export_labels_overwrites_nothing(settings, out, message):
    assert message in run_ovd(f"export labels --out {out}", fails=True)


@pytest.mark.parametrize(
    ("score", "expected"),
    [
        (0.5, "1 horse\n"),
        (0.3, '0 horse: Its best score is 0.3, and the threshold is 0.4. Add "horse": 0.15 to train_final.thresholds.'),
    ],
)
def test_write_export_credits_and_explains_boxes_of_base(data_directory, capsys, score, expected):
    proposals = [("train/a.png", "cat", [4, 4, 24, 34], 0.9), ("week 1/é.JPG", "horse", [7, 8, 21, 30], 0.9)]
    settings = write_proposals(data_directory, proposals, {"train_final.labeler": "base"})
    write_relabeled([("week 1/b.jpg", "horse", [7, 8, 21, 30], score)], {"horse": 0.4})
    write_export(settings, Path("out"), "yolo", draw=False)
    output = capsys.readouterr().out
    assert expected in output and "0 cat: 1 of its confident boxes lie on objects of annotated classes." in output
    assert ("model-labelled by the project's model base and not" in Path("out/data.yaml").read_text()) == (score > 0.4)


@pytest.mark.parametrize(("labeler", "expected"), [("teacher", ["propose"]), ("base", ["propose", "relabel"])])
def test_export_labels_reproduces_relabel_only_for_base(data_directory, monkeypatch, labeler, expected):
    write_proposals(data_directory, [], {"train_final.labeler": labeler})
    write_relabeled([], {"horse": 0.4})
    stages = []
    monkeypatch.setattr("ovd.project.export_labels._reproduce_stage", stages.append)
    run_ovd("export labels --out out")
    assert stages == expected
