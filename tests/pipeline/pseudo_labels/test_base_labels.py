"""`train_final.labeler: base`. `horse` has ground truth in train/a.jpg and train/b.jpg, and `cat` is novel."""

import shutil

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ovd.pipeline.pseudo_labels.base_labels import compute_base_weights
from ovd.pipeline.pseudo_labels.selection import describe_labelers, select_dense_labels, select_trained_boxes
from ovd.pipeline.pseudo_labels.thresholds import CONFIDENT_WEIGHT
from ovd.pipeline.runtime import layout
from ovd.pipeline.storage import shards, tables
from ovd.pipeline.storage.columns import build_table
from tests import coco_dataset
from tests.commands import write_proposals, write_relabeled

GT_HORSE = [4, 4, 24, 34]
LEFT = [0, 0, 20, 20]
RIGHT = [40, 0, 60, 20]
PROPOSALS = [
    ("new/c.jpg", "cat", LEFT, 0.4),
    ("new/c.jpg", "cat", RIGHT, 0.4),
    ("new/d.jpg", "horse", LEFT, 0.4),
    ("train/b.jpg", "cat", GT_HORSE, 0.4),
]
RELABELED = [("new/c.jpg", "horse", LEFT, 0.6), ("new/c.jpg", "horse", RIGHT, 0.3), ("new/d.jpg", "horse", RIGHT, 0.2)]


@pytest.fixture
def create_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    root = coco_dataset.write_images(coco_dataset.write_dataset(tmp_path / "images"), "new/c.jpg", "new/d.jpg")

    def write_tables(changes=None, proposals=PROPOSALS):
        settings = write_proposals(root, proposals, {"train_final.labeler": "base"} | (changes or {}))
        write_relabeled(RELABELED, {"horse": 0.4})
        return settings

    return write_tables


def list_labels(settings):
    rows = select_dense_labels(settings).to_pylist()
    return [(row["image"], row["label"], row["box"], round(row["weight"], 3), row["is_relabeled"]) for row in rows]


@given(st.floats(0.01, 0.99), st.floats(0, 1))
def test_compute_base_weights_is_just_confident_at_threshold(threshold, score):
    boxes = pa.table({"label": ["a"] * 3, "score": pa.array([threshold, threshold / 2, score], pa.float32())})
    at_threshold, at_minimum, weight = compute_base_weights(boxes, {"b": 1.0, "a": threshold})
    assert (at_threshold, at_minimum) == (CONFIDENT_WEIGHT, 0)
    if score != pytest.approx(threshold / 2):
        assert weight == pytest.approx(min(score / (2 * threshold), 1) * (score > threshold / 2))


def test_select_dense_labels_replaces_teacher_and_drops_its_boxes_on_known_objects(create_project):
    settings = create_project()
    assert list_labels(settings) == [
        ("new/c.jpg", "cat", RIGHT, 1, False),
        ("new/c.jpg", "horse", LEFT, 0.75, True),
        ("new/c.jpg", "horse", RIGHT, 0.375, True),
    ]
    assert describe_labelers(select_dense_labels(settings)) == "the project's model base and a/teacher"


def test_select_dense_labels_overrides_threshold_of_base(create_project):
    settings = create_project({"train_final.thresholds": {"Horse": 0.2}})
    assert [row[3] for row in list_labels(settings)] == [1, 0.75, 0.5]
    assert describe_labelers(select_dense_labels(settings)) == "the project's model base"


def test_select_dense_labels_excludes_classes_by_tags(create_project):
    settings = create_project()
    for directory in (layout.TAGS, layout.MANIFEST / "tags"):
        shards.write_table(directory, [build_table([("new/c.jpg", "cat"), ("new/d.jpg", "horse")], tables.TAGS)], {})
    assert [row[1] for row in list_labels(settings)] == ["cat", "cat"]


def test_select_dense_labels_uses_teacher_if_base_has_not_run(create_project):
    settings = create_project()
    shards.write_table(layout.RELABELED, [tables.PROPOSALS.empty_table()], {"stage": "relabel"})
    assert [row[:3] for row in list_labels(settings)] == [row[:3] for row in PROPOSALS[:3]]


def test_select_dense_labels_with_teacher_reads_no_relabeled_table(create_project):
    settings = create_project({"train_final.labeler": "teacher"})
    shutil.rmtree(layout.RELABELED)
    assert [row[:3] for row in list_labels(settings)] == [row[:3] for row in PROPOSALS]


def test_select_trained_boxes_keeps_labeler_beside_image_label_boxes(create_project):
    settings = create_project({"train_final.pis": True}, [("train/a.jpg", "cat", RIGHT, 0.9)])
    assert select_trained_boxes(settings)["is_relabeled"].to_pylist() == [False, True, True]
