from unittest.mock import patch

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from ovd.pipeline.storage import overlaps, tables

CORNERS = st.tuples(st.integers(0, 2), st.integers(0, 2), st.integers(4, 7), st.integers(4, 7))
ROWS = st.lists(st.fixed_dictionaries({"image": st.sampled_from("abc"), "box": CORNERS}), max_size=12)


@given(ROWS, ROWS, st.sampled_from([1, 8, 2**20]))
def test_find_overlapping_boxes_matches_pairwise_comparison(rows, other_rows, max_pairs):
    def is_overlapping(row, other):
        iou = overlaps.compute_iou(np.array([row["box"]]), np.array([other["box"]]))[0]
        return row["image"] == other["image"] and iou > 0.7

    boxes = pa.Table.from_pylist(rows, tables.PROPOSALS)
    with patch.object(overlaps, "MAX_PAIR_COUNT", max_pairs):
        actual = overlaps.find_overlapping_boxes(
            boxes, pa.Table.from_pylist(other_rows, tables.BOXES), iou_threshold=0.7
        )
    assert actual.tolist() == [any(is_overlapping(row, other) for other in other_rows) for row in rows]


def test_find_suppressed_boxes_is_independent_of_max_pair_count(monkeypatch):
    rng = np.random.default_rng(0)
    rows = [
        {"image": str(rng.integers(3)), "box": [left, 0, left + 10, 10], "score": rng.integers(9) / 9}
        for left in rng.uniform(0, 60, 60)
    ]
    boxes = pa.Table.from_pylist(rows, tables.PROPOSALS)
    options = {"iou_threshold": 0.5, "candidate_mask": rng.random(60) < 0.8}
    expected = overlaps.find_suppressed_boxes(boxes, ["image"], **options)
    monkeypatch.setattr(overlaps, "MAX_PAIR_COUNT", 100)
    assert 0 < expected.sum() < 40
    np.testing.assert_array_equal(overlaps.find_suppressed_boxes(boxes, ["image"], **options), expected)
