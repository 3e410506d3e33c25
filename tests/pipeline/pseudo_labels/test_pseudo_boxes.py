import pyarrow as pa
import pytest

from ovd.pipeline.pseudo_labels.pseudo_boxes import read_dense_labels, read_pseudo_boxes
from ovd.pipeline.pseudo_labels.thresholds import Thresholds
from ovd.pipeline.storage import shards, tables
from ovd.pipeline.storage.columns import build_table

ROLES = {"cat": "novel", "fox": "novel", "dog": "base", "cow": "base", "toaster": "unscored"}
OWLVIT_THRESHOLDS = Thresholds(0.02, 0.4)
SCHEMAS = {
    "tags": tables.TAGS,
    "captions": tables.CAPTIONS,
    "synonyms": tables.SYNONYMS,
    "train_background": tables.BACKGROUND,
    "train_unboxed": tables.UNBOXED,
}


@pytest.fixture
def write_tables(tmp_path):
    def write(proposals, *, labels=(), **manifest):
        """`proposals` are (image, label, score[, position]). Image `a` has ground truth for dog and cow."""
        rows = [
            {
                "image": image,
                "label": label,
                "score": score,
                "box": [9 * (position or [n])[0], 0, 9 * (position or [n])[0] + 8, 8],
            }
            | {"rank": sum(other[:2] == (image, label) for other in proposals[:n])}
            for n, (image, label, score, *position) in enumerate(proposals)
        ]
        shards.write_table(tmp_path / "proposals", [pa.Table.from_pylist(rows, tables.PROPOSALS)], {"names": "all"})
        shards.write_table(tmp_path / "tags", [build_table(labels, tables.TAGS)], {})
        texts = {name: build_table(manifest.get(name, []), schema) for name, schema in SCHEMAS.items()}
        texts["classes"] = pa.table({"label": list(ROLES), "role": list(ROLES.values())})
        texts["train_boxes"] = pa.table({"image": ["a", "a"], "label": ["dog", "cow"]})
        for name, table in texts.items():
            shards.write_table(tmp_path / "manifest" / name, [table], {})
        return tmp_path

    return write


def read_weights(data, thresholds=OWLVIT_THRESHOLDS):
    return [
        (row["image"], row["label"], round(row["weight"], 2)) for row in read_dense_labels(data, thresholds).to_pylist()
    ]


def test_read_pseudo_boxes_keeps_best_box_per_label_or_confident_boxes(write_tables):
    proposals = [
        (image, label, score) for image in "ab" for label, score in (("cat", 0.1), ("cat", 0.05), ("fox", 0.5))
    ]
    data = write_tables(proposals, labels=[("a", "cat")], captions=[("a", "a cat")])
    table = read_pseudo_boxes(data, OWLVIT_THRESHOLDS).select(["image", "label", "rank"])
    assert [tuple(row.values()) for row in table.to_pylist()] == [("a", "cat", 0), ("b", "fox", 0)]


def test_read_dense_labels_keeps_base_classes_only_if_confident_and_unannotated(write_tables):
    proposals = [
        (image, label, score) for image in "ab" for label in ("cat", "dog", "toaster") for score in (0.5, 0.1, 0.01)
    ]
    cats = [("cat", 1), ("cat", 0.25)]
    assert read_weights(write_tables(proposals)) == [
        *(("a", *c) for c in cats),
        *(("b", *c) for c in cats),
        ("b", "dog", 1),
    ]
    other_source = write_tables([("a", "dog", 0.5), ("a", "cow", 0.5)], train_unboxed=[(["a"], ["cow"])])
    assert read_weights(other_source) == [("a", "cow", 1)]


def test_read_dense_labels_drops_classes_without_confident_box(write_tables):
    proposals = [("a", "cat", 0.3, 0), ("a", "dog", 0.6, 0), ("a", "cat", 0.15, 5), ("b", "fox", 0.19, 0)]
    assert read_weights(write_tables(proposals)) == []


def test_read_dense_labels_applies_per_class_thresholds(write_tables):
    data = write_tables([("a", "cat", 0.5), ("a", "cat", 0.25), ("a", "fox", 0.012)])
    assert read_weights(data, Thresholds(0.02, 0.4, {"cat": 0.3, "fox": 0.01})) == [
        ("a", "cat", 0.83),
        ("a", "fox", 0.6),
    ]


def test_read_dense_labels_boosts_tagged_class_and_drops_other_tags(write_tables):
    proposals = [
        (image, label, score) for image in "ab" for label, score in (("cat", 0.08), ("cat", 0.04), ("fox", 0.4))
    ]
    tags = [("a", "cat"), ("b", "fox")]
    assert read_weights(write_tables(proposals, labels=tags, tags=tags)) == [
        ("a", "cat", 0.8),
        ("a", "cat", 0.1),
        ("b", "fox", 1),
    ]


def test_readers_merge_synonyms_without_duplicates(write_tables):
    proposals = [("a", "cat", 0.3, 0), ("a", "kitten", 0.4, 0), ("a", "kitten", 0.2, 5)]
    data = write_tables(proposals, synonyms=[("cat", "kitten")])
    assert read_weights(data) == [("a", "cat", 1), ("a", "cat", 0.5)]
    assert read_pseudo_boxes(data, OWLVIT_THRESHOLDS)["label"].to_pylist() == ["cat"]


@pytest.mark.parametrize("read_boxes", [read_dense_labels, read_pseudo_boxes])
def test_readers_give_background_images_no_box_of_an_annotated_class(write_tables, read_boxes):
    proposals = [(image, label, 0.5) for image in "bcd" for label in ("cat", "cow", "dog")]
    data = write_tables(proposals, train_background=[("b",), ("c",)], train_unboxed=[(["c"], ["cow"])])
    actual = [(row["image"], row["label"]) for row in read_boxes(data, OWLVIT_THRESHOLDS).to_pylist()]
    assert actual == [("b", "cat"), ("c", "cat"), ("c", "cow"), ("d", "cat"), ("d", "cow"), ("d", "dog")]
