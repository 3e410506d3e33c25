"""Overlaps and joins between the rows of box tables."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ovd.pipeline.storage.columns import convert_to_matrix

MAX_PAIR_COUNT = 2**22  # compared at once; a tiled image can have thousands of boxes in one group


def compute_iou(boxes: np.ndarray, other_boxes: np.ndarray, *, crowd: np.ndarray | bool = False) -> np.ndarray:
    """Return the [N] intersection over union of corresponding rows.

    Args:
        boxes: [N, 4] or [1, 4], as (x1, y1, x2, y2).
        other_boxes: [N, 4], in the same units.
        crowd: [N] mask of the `other_boxes` that are crowd regions. As in COCO, the denominator for those is the
            area of the row of `boxes` instead of the union.
    """
    top_left = np.maximum(boxes[:, :2], other_boxes[:, :2])
    bottom_right = np.minimum(boxes[:, 2:], other_boxes[:, 2:])
    intersection = (bottom_right - top_left).clip(min=0).prod(axis=1)
    area = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    other_area = (other_boxes[:, 2:] - other_boxes[:, :2]).prod(axis=1)
    return intersection / np.where(crowd, area, area + other_area - intersection).clip(min=1e-9)


def find_row_pairs(left: pa.Table, right: pa.Table, key_columns: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the [P] row indices in `left` and the [P] in `right` of their inner join on `key_columns`, unordered."""
    left_keys = left.select(key_columns).append_column("left_index", pa.arange(0, len(left)))
    right_keys = right.select(key_columns).append_column("right_index", pa.arange(0, len(right)))
    joined = left_keys.join(right_keys, key_columns, join_type="inner")
    return joined["left_index"].to_numpy(), joined["right_index"].to_numpy()


def find_suppressed_boxes(
    boxes: pa.Table, group_columns: list[str], *, iou_threshold: float, candidate_mask: np.ndarray
) -> np.ndarray:
    """Return an [N] boolean mask of the boxes that overlap a higher-scoring box in the same group.

    Unlike in greedy NMS, a suppressed box can still suppress others. Of equal scores, the earlier row wins.

    Args:
        boxes: N rows with `box`, `score` and the `group_columns`.
        group_columns: Only rows that are equal in these columns are compared.
        iou_threshold: An IoU above this suppresses. A negative value keeps only the best box of each group.
        candidate_mask: [N]. Rows where it is False are ignored.
    """
    [candidate_indices] = candidate_mask.nonzero()
    candidates = boxes.take(candidate_indices)
    corners = convert_to_matrix(candidates["box"], 4)
    scores = candidates["score"].to_numpy()
    suppressed = np.zeros(len(boxes), bool)
    for left, right in _iterate_row_pairs(candidates, candidates, group_columns):
        ranks_lower = (scores[left] < scores[right]) | ((scores[left] == scores[right]) & (left > right))
        lower = left[ranks_lower]
        higher = right[ranks_lower]
        overlapping = compute_iou(corners[lower], corners[higher]) > iou_threshold
        suppressed[candidate_indices[lower[overlapping]]] = True
    return suppressed


def find_overlapping_boxes(boxes: pa.Table, other_boxes: pa.Table, *, iou_threshold: float) -> np.ndarray:
    """Return an [N] boolean mask of the `boxes` that overlap one of `other_boxes` in the same image.

    Args:
        boxes: N rows with `image` and `box`.
        other_boxes: Rows with the same columns, in any order.
        iou_threshold: An IoU above this is an overlap.
    """
    is_overlapping = np.zeros(len(boxes), bool)
    other_boxes = other_boxes.filter(find_members_of(other_boxes["image"], boxes["image"]))
    if not len(other_boxes):
        return is_overlapping
    corners = convert_to_matrix(boxes["box"], 4)
    other_corners = convert_to_matrix(other_boxes["box"], 4)
    for rows, other_rows in _iterate_row_pairs(boxes, other_boxes, ["image"]):
        ious = compute_iou(corners[rows], other_corners[other_rows])
        overlapping_rows = rows[ious > iou_threshold]
        is_overlapping[overlapping_rows] = True
    return is_overlapping


def _iterate_row_pairs(
    table: pa.Table, other: pa.Table, key_columns: list[str]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the result of `find_row_pairs` in slices of `table` that have about `MAX_PAIR_COUNT` pairs at most."""
    group_sizes = other.group_by(key_columns).aggregate([([], "count_all")])["count_all"].to_numpy()
    slice_length = max(MAX_PAIR_COUNT // group_sizes.max(initial=1), 1)
    for start in range(0, len(table), slice_length):
        slice_rows, other_rows = find_row_pairs(table.slice(start, slice_length), other, key_columns)
        yield start + slice_rows, other_rows


def find_rows_in(table: pa.Table, other: pa.Table, key_columns: list[str]) -> np.ndarray:
    """Return an [N] boolean mask of the rows of `table` that equal a row of `other` in the string `key_columns`."""
    keys = pc.binary_join_element_wise(*table.select(key_columns).columns, "\0")
    other_keys = pc.binary_join_element_wise(*other.select(key_columns).columns, "\0")
    return find_members_of(keys, other_keys)


def find_members_of(column: pa.ChunkedArray, members: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Return an [N] boolean mask of the elements of `column` that occur in `members`."""
    return np.asarray(pc.is_in(column, members.unique()), bool)


def find_unannotated_rows(boxes: pa.Table, unboxed: pa.Table) -> np.ndarray:
    """Return an [N] boolean mask of the boxes whose class is not annotated by the source of their image.

    Args:
        boxes: N rows with `image` and `label`.
        unboxed: One of the manifest's `*_unboxed` tables.
    """
    unannotated = np.zeros(len(boxes), bool)
    for group in unboxed.to_pylist():
        in_images = find_members_of(boxes["image"], pa.array(group["images"], pa.string()))
        unannotated |= in_images & find_members_of(boxes["label"], pa.array(group["labels"], pa.string()))
    return unannotated
