"""Every file is in a source, is an unlabeled image, or is ignored for a stated reason."""

import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ovd.pipeline.datasets.discovery import file_index, walking
from ovd.pipeline.datasets.discovery.split_names import get_label_file_split
from ovd.pipeline.runtime.errors import InputError
from tests.coco_dataset import make_instances, read_dataset, run_ingest, write_dataset, write_files, write_images

RELABELED = json.dumps(make_instances()).replace('"category_id": 1', '"category_id": 2')
YOLO_LINE = "0 0.5 0.5 0.5 0.5"
UNRELATED_FILES = {
    "settings.json": "",
    "notes.yaml": "title: [",
    "team.yaml": "names: [ann]\nlead: ann",
    "log.jsonl": '{"file": "x", ',
    "costs.csv": 'file,description\nreport.pdf,"costs\n',
    "layout.xml": "<a><b>",
    "metadata.json": '{"items": [{"file_name": "a.jpg"}]}',
    "gallery.json": '{"images": [',
    "people.yaml": "names:\n  ann: 1",
    "history.jsonl": '{"file": "x.py", "text": "a"}\n{"file": "y',
    "sample_submission.csv": "file_name,label\ntrain/a.jpg,unknown",
    "calibration.txt": "1 0 0 0 1",
    "$RECYCLE.BIN/S-1-5/$I3K2.jpg": "\2",
    "~$tags.xlsx": "x",
    "val_results.json": '[{"image_id": 1, "category_id": 1, "bbox": [1, 1, 5, 5], "score": 0.5}]',
}


@pytest.mark.parametrize(
    ("texts", "images", "reason"),
    [
        ({"runs/detect/predict/labels/a.txt": YOLO_LINE}, ["runs/detect/predict/a.jpg"], "another tool"),
        ({"exp3/args.yaml": "task: detect"}, ["exp3/results.png"], "another tool"),
        ({}, ["masks/train/a.png"], "segmentation mask"),
        ({"runs/horses_v1/labels/a.txt": YOLO_LINE}, ["runs/horses_v1/a.jpg"], "another tool"),
        ({}, ["SegmentationMasks/a.png", "masks/mask_b.png"], "segmentation mask"),
        ({}, ["train/a_mask.png"], "segmentation mask"),
        ({}, ["annotations/b.png"], "segmentation mask"),
        ({"annotations/instances_train - Copy.json": RELABELED}, [], "backup"),
        ({"annotations/instances_train.json.bak": RELABELED}, [], "backup"),
        ({"annotations_backup/instances_train.json": RELABELED}, [], "backup"),
        ({"backup/labels.json": RELABELED}, ["backup/a.jpg"], "backup"),
    ],
)
def test_discovery_outputs_masks_and_backups_change_nothing(tmp_path, texts, images, reason):
    expected = run_ingest(write_dataset(tmp_path))
    write_files(write_images(tmp_path, *images), texts)
    [actual_reason] = set(read_dataset(tmp_path).ignored.values())
    assert run_ingest(tmp_path) == expected and reason in actual_reason


def test_discovery_directories_of_mask_class_are_images(tmp_path):
    write_images(
        tmp_path, "face-mask/mask/1.png", "face-mask/no_mask/1.png", "runs/monday/2.png", "vis/3.jpg", "ir/3.jpg"
    )
    assert run_ingest(tmp_path, ["mask"])[1]["train_images"] == 5


@given(names=st.sets(st.sampled_from(sorted(UNRELATED_FILES)), min_size=1))
def test_discovery_unrelated_files_are_ignored_with_reason(tmp_path_factory, names):
    root = write_dataset(tmp_path_factory.mktemp("data"))
    expected = run_ingest(root)
    write_files(root, {name: UNRELATED_FILES[name] for name in names})
    assert run_ingest(root) == expected
    assert {path.partition("/")[0] for path in read_dataset(root).ignored} == {name.partition("/")[0] for name in names}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("annotations/a.txt", "10,12,30,20,1,4,0,0", "possibly labels"),
        ("gt/gt_a.txt", "Car 0.0 0 1.5 10 12 30 20", "possibly labels"),
        ("a.json", '{"shapes": [], "imagePath": "a.jpg"}', "LabelMe JSON"),
        ("a.xml", "<annotation><object><name>x</name><polygon><pt/></polygon></object></annotation>", "LabelMe XML"),
        ("job.xml", '<annotations><image name="a.jpg"/></annotations>', "CVAT XML"),
        ("project.json", '[{"annotations": [{"completed_by": 1}]}]', "Label Studio JSON"),
        ("boxes.txt", "a.jpg 10,12,30,20,0", "possibly labels"),
        ("seq/gt/gt.txt", "1,1,5,5,30,30,1,1,1", "possibly labels"),
        ("labels.zip", "PK", "unpack it"),
        ("train.tfrecord", "x", "TFRecord"),
    ],
)
def test_discovery_unreadable_labels_are_named_with_advice(tmp_path, name, text, message):
    warnings = run_ingest(write_files(write_images(tmp_path, "a.jpg"), {name: text}))[1]["warnings"]
    assert name in warnings and message in warnings


def test_discovery_label_files_that_disagree_are_rejected_until_one_is_excluded(tmp_path):
    write_files(
        write_images(tmp_path, "a.jpg", "b.jpg"), {"v1.json": json.dumps(make_instances()), "v2.json": RELABELED}
    )
    with pytest.raises(InputError, match=r"v1.json and v2.json label 2 images differently.*--exclude"):
        run_ingest(tmp_path)
    tables, _ = run_ingest(tmp_path, [], exclude=["v1.json"])
    assert {row["label"] for row in tables["train_boxes"] + tables["val_boxes"]} == {"cat"}


def test_discovery_include_and_exclude_select_paths(tmp_path):
    write_images(write_dataset(tmp_path), "backup/old/c.jpg", "backup/d.jpg", "new/e.jpg", "new/f.png")
    tables, summary = run_ingest(tmp_path, include=["backup/old/"], exclude=["./train/b.jpg", "*.png", "typo"])
    assert [row["image"] for row in tables["train_images"]] == ["backup/old/c.jpg", "new/e.jpg", "train/a.jpg"]
    assert "match no path in the data directory (1): typo" in summary["warnings"]


def test_discovery_faulty_paths_are_named_and_ignored(tmp_path, monkeypatch):
    expected, _ = run_ingest(write_dataset(tmp_path))
    (tmp_path / ("d/" * (walking.MAX_DEPTH + 5))).mkdir(parents=True)
    (tmp_path / "locked").mkdir()
    (tmp_path / "gone.json").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe.json")
    (tmp_path / os.fsdecode(b"caf\xe9.jpg")).touch()
    scan_directory = os.scandir

    def scan_unless_locked(path):
        if str(path).endswith("locked"):
            raise PermissionError(path)
        return scan_directory(path)

    monkeypatch.setattr(os, "scandir", scan_unless_locked)
    tables, summary = run_ingest(tmp_path)
    assert tables == expected and all(reason in summary["warnings"] for reason in walking.FAULTS)


@pytest.mark.parametrize(
    ("name", "others", "expected"),
    [
        ("instances_val2017.json", [], "val"),
        ("test_annotations.json", [], "test"),
        ("pets_val.json", [], "val"),
        ("covid_test_kits.json", [], None),
        ("petsVal.json", [], "val"),
        ("training/valid/labels.json", [], "val"),
        ("fruit_val/labels.json", [], "val"),
        ("covid_test.json", [], None),
        ("train_stations.json", [], None),
        ("valid/covid_test_kits.json", [], "val"),
        ("pets_test_clean.json", ["pets_train_clean.json"], "test"),
    ],
)
def test_discovery_label_file_split_needs_more_than_word(name, others, expected):
    assert get_label_file_split(name, [name, *others]) == expected


@pytest.mark.parametrize("kind", ["coco", "yolo", "voc"])
def test_discovery_repeated_file_names_cost_linear_work(tmp_path, monkeypatch, kind):
    box = "<object><name>dog</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox></object>"
    labels = {
        "coco": {"meta/labels.json": json.dumps(make_instances(["/old/a.jpg"]))},
        "yolo": {"classes.txt": "dog", "boxes/a.txt": YOLO_LINE},
        "voc": {"xml/a.xml": f"<annotation>{box}</annotation>"},
    }[kind]
    candidate_counts = []
    find_images = file_index.FileIndex.find_images

    def count_candidates(*arguments):
        images = find_images(*arguments)
        candidate_counts.append(len(images))
        return images

    monkeypatch.setattr(file_index.FileIndex, "find_images", count_candidates)
    for index in range(60):
        write_files(tmp_path / f"site{index}", labels | {"pics/a.jpg": ""})
    sources = read_dataset(tmp_path).sources
    assert [len(source.images) for source in sources] == [1] * 60 and sum(candidate_counts) <= 5 * 60
