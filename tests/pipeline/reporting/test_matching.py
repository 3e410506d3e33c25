import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.evaluate import score_arrays
from ovd.pipeline.reporting import matching
from ovd.pipeline.storage import tables

BOX = st.tuples(st.integers(0, 4), st.integers(0, 4), st.integers(6, 12), st.integers(6, 12)).map(
    lambda box: [box[0], box[1], box[2] + 0.137 * box[0], box[3] + 0.071 * box[2]]
)


@given(st.lists(BOX, min_size=1, max_size=6), st.lists(BOX, min_size=1, max_size=4, unique_by=tuple), BOX)
def test_match_boxes_reproduces_coco_ap(boxes, gt_boxes, crowd):
    scores = 1 / np.arange(1, len(boxes) + 1)
    table = pa.table({"image": ["a"] * len(boxes), "label": ["x"] * len(boxes), "box": boxes, "score": scores})
    rows = [{"image": "a", "label": "x", "box": box, "crowd": n == 0} for n, box in enumerate([crowd, *gt_boxes])]
    results = matching.match_boxes(table, pa.Table.from_pylist(rows, tables.BOXES), tables.UNBOXED.empty_table())
    hits = np.cumsum(results[results != matching.IGNORED])
    precision = hits / np.arange(1, len(hits) + 1)
    ap = np.mean([precision[hits / len(gt_boxes) >= recall].max(initial=0) for recall in np.linspace(0, 1, 101)])

    def to_row(box):
        return [0, box[0], box[1], box[2] - box[0], box[3] - box[1]]

    gt_rows = np.array([[*to_row(row["box"]), 1, 0, row["crowd"]] for row in rows], float)
    detections = np.array([[*to_row(box), score, 0] for box, score in zip(boxes, scores, strict=True)])
    assert 100 * ap == pytest.approx(score_arrays(gt_rows, detections, images=1, classes=1).ap50[0])


def test_match_boxes_ignores_difficult_objects_and_counts_background_images():
    gt_box = {"image": "a", "label": "x", "box": [0, 0, 10, 10], "crowd": False, "difficult": True}
    boxes = pa.table(
        {
            "image": ["a", "a", "a", "background", "other source"],
            "label": ["x"] * 5,
            "box": [[0, 0, 10, 10], [0, 0, 10, 9], [0, 0, 3, 3], [0, 0, 10, 10], [0, 0, 10, 10]],
            "score": [0.5] * 5,
        }
    )
    unboxed = pa.Table.from_pylist([{"images": ["other source"], "labels": ["x"]}], tables.UNBOXED)
    results = matching.match_boxes(boxes, pa.Table.from_pylist([gt_box], tables.BOXES), unboxed)
    assert results.tolist() == [matching.IGNORED] * 2 + [matching.FALSE_POSITIVE] * 2 + [matching.IGNORED]


@pytest.mark.parametrize(
    ("label", "box", "expected"),
    [
        ("cat", [0, 0, 10, 10], "a second box on one object"),
        ("dog", [0, 0, 10, 10], "labeled as cat"),
        ("cat", [0, 0, 2, 2], "IoU 0.04 with the nearest labeled cat"),
        ("dog", [0, 0, 2, 2], "overlaps no labeled dog"),
    ],
)
def test_explain_false_positive_names_cause(label, box, expected):
    gt_boxes = [{"label": "cat", "box": [0, 0, 10, 10]}]
    assert matching.explain_false_positive({"label": label, "box": box}, gt_boxes)[0] == expected


def test_match_boxes_decides_difficult_by_nearest_object():
    rows = [
        {"image": "a", "label": "x", "box": [0, 0, 10, 10], "difficult": True},
        {"image": "a", "label": "x", "box": [0, 0, 10, 12], "difficult": False},
    ]
    corners = [[0, 0, 10, 10], [0, 0, 10, 12], [0, 0, 10, 12]]
    boxes = pa.table({"image": ["a"] * 3, "label": ["x"] * 3, "box": corners, "score": [0.9, 0.8, 0.7]})
    results = matching.match_boxes(boxes, pa.Table.from_pylist(rows, tables.BOXES), tables.UNBOXED.empty_table())
    assert results.tolist() == [matching.IGNORED, matching.TRUE_POSITIVE, matching.FALSE_POSITIVE]
