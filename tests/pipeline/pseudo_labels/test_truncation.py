import pyarrow as pa
import pytest

from ovd.pipeline.pseudo_labels.thresholds import Thresholds
from ovd.pipeline.pseudo_labels.truncation import count_truncated_labels, describe_truncation
from ovd.pipeline.storage import shards, tables

THRESHOLDS = Thresholds(0.02, 0.4)  # confident from 0.2
SCORES = {
    ("a.jpg", None): [0.9, 0.9],
    ("a.jpg", "cat"): [0.9, 0.5],
    ("a.jpg", "kitten"): [0.9, 0.5],
    ("a.jpg", "dog"): [0.9, 0.1],
    ("b.jpg", "cat"): [0.9],
    ("b.jpg", "dog"): [0.9, 0.25],
}


def write_proposals(data_directory, teacher_config):
    rows = [
        {"image": image, "label": label, "rank": rank, "score": score, "box": [0, 0, 1, 1]}
        for (image, label), scores in SCORES.items()
        for rank, score in enumerate(scores)
    ]
    proposals = pa.Table.from_pylist(rows, tables.PROPOSALS)
    shards.write_table(data_directory / "proposals", [proposals], {"recipe": teacher_config})
    shards.write_table(
        data_directory / "manifest/synonyms", [pa.table([["cat"], ["kitten"]], schema=tables.SYNONYMS)], {}
    )


@pytest.mark.parametrize(
    ("teacher_config", "expected"),
    [
        ({"candidates": 2}, 2),
        ({"candidates": 3}, 0),
        ({"candidates": 2, "keep_above": 0.22}, 2),
        ({"candidates": 2, "keep_above": 0.2}, 0),
        ({"format": "released"}, 0),
    ],
)
def test_count_truncated_labels_counts_full_confident_lists(tmp_path, teacher_config, expected):
    write_proposals(tmp_path, teacher_config)
    assert count_truncated_labels(tmp_path, THRESHOLDS) == expected


def test_count_truncated_labels_uses_class_thresholds_and_given_pairs(tmp_path):
    write_proposals(tmp_path, {"candidates": 2})
    assert count_truncated_labels(tmp_path, Thresholds(0.02, 0.4, {"dog": 0.05})) == 3
    boxes = pa.table({"image": ["a.jpg"], "label": ["cat"]})
    assert count_truncated_labels(tmp_path, THRESHOLDS, among_boxes=boxes) == 1


def test_describe_truncation_names_sufficient_keep_above(tmp_path):
    write_proposals(tmp_path, {"candidates": 2})
    assert "propose.keep_above to 0.2 " in describe_truncation(2, tmp_path, THRESHOLDS)
