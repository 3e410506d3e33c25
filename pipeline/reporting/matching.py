"""Matches scored boxes to ground-truth boxes at IoU 0.5."""

import numpy as np
import pyarrow as pa

from ovd.pipeline.storage.columns import convert_to_matrix
from ovd.pipeline.storage.joins import Row
from ovd.pipeline.storage.overlaps import compute_iou, find_row_pairs, find_unannotated_rows

MIN_IOU = 0.5
TRUE_POSITIVE = 1
FALSE_POSITIVE = 0
IGNORED = -1


def find_ignored_objects(gt_boxes: pa.Table) -> np.ndarray:
    """Return an [N] boolean mask of the crowd regions and `difficult` objects among the N rows of `gt_boxes`.

    They count as neither true positives nor false negatives.
    """
    return _read_flags(gt_boxes, "crowd") | _read_flags(gt_boxes, "difficult")


def match_boxes(boxes: pa.Table, gt_boxes: pa.Table, unboxed: pa.Table) -> np.ndarray:
    """Return [N] match results: `TRUE_POSITIVE`, `FALSE_POSITIVE` or `IGNORED`.

    As in COCO, each box in order of score takes the unmatched object of its class that it overlaps most. An unmatched
    box on a crowd region is ignored. As in Pascal VOC, so is a box whose nearest object is `difficult`.

    Args:
        boxes: N rows with `image`, `label`, `box` and `score`. An image without ground truth is background.
        gt_boxes: Rows of `tables.BOXES`.
        unboxed: The `*_unboxed` table of `gt_boxes`. Boxes of the (image, class) pairs that it lists are ignored.
    """
    results = np.full(len(boxes), FALSE_POSITIVE)
    box_indices, gt_indices = find_row_pairs(boxes, gt_boxes, ["image", "label"])
    is_crowd = _read_flags(gt_boxes, "crowd")[gt_indices]
    is_difficult = _read_flags(gt_boxes, "difficult")[gt_indices] & ~is_crowd
    ious = compute_iou(
        convert_to_matrix(boxes["box"], 4)[box_indices],
        convert_to_matrix(gt_boxes["box"], 4)[gt_indices],
        crowd=is_crowd,
    )
    is_match = ious >= MIN_IOU
    is_target = ~is_crowd & ~is_difficult
    best_target_ious = np.zeros(len(boxes))
    np.maximum.at(best_target_ious, box_indices[is_target], ious[is_target])
    difficult_box_indices = box_indices[is_match & is_difficult & (ious > best_target_ious[box_indices])]
    results[difficult_box_indices] = IGNORED
    results[box_indices[is_match & is_crowd]] = IGNORED

    order = np.lexsort((-ious, box_indices, -boxes["score"].to_numpy()[box_indices]))
    is_candidate = is_match & is_target & ~np.isin(box_indices, difficult_box_indices)
    order = order[is_candidate[order]]
    matched_gt_indices = set()
    for box_index, gt_index in zip(box_indices[order].tolist(), gt_indices[order].tolist(), strict=True):
        if results[box_index] != TRUE_POSITIVE and gt_index not in matched_gt_indices:
            results[box_index] = TRUE_POSITIVE
            matched_gt_indices.add(gt_index)
    results[find_unannotated_rows(boxes, unboxed)] = IGNORED
    return results


def explain_false_positive(detection: Row, gt_boxes: list[Row]) -> tuple[str, Row | None]:
    """Return why `detection` is unmatched, and the one of its image's `gt_boxes` that shows it, if any."""
    if not gt_boxes:
        return "the image has no labeled object of a scored class", None
    ious = compute_iou(np.array([detection["box"]]), np.array([row["box"] for row in gt_boxes]))
    same_class_ious = ious * [row["label"] == detection["label"] for row in gt_boxes]
    nearest = gt_boxes[ious.argmax()]
    nearest_of_class = gt_boxes[same_class_ious.argmax()]
    if same_class_ious.max() >= MIN_IOU:
        return "a second box on one object", nearest_of_class
    if ious.max() >= MIN_IOU:
        return f"labeled as {nearest['label']}", nearest
    if same_class_ious.max() > 0:
        rounded_down_iou = np.floor(100 * same_class_ious.max()) / 100
        return f"IoU {rounded_down_iou:.2f} with the nearest labeled {detection['label']}", nearest_of_class
    return f"overlaps no labeled {detection['label']}", None


def _read_flags(table: pa.Table, column: str) -> np.ndarray:
    return np.asarray(table[column].fill_null(False), bool)
