"""The Open Images challenge's AP: Pascal VOC's at IoU 0.5, in which a group-of box is one object.

Unlike in COCO's, a detection may match only the box that it overlaps most.
"""

import numpy as np

from ovd.pipeline.evaluation.box_tables import DetectionTable, GroundTruthTable, pair_boxes
from ovd.pipeline.evaluation.metrics import ClassAp
from ovd.pipeline.storage.overlaps import compute_iou

IOU_THRESHOLD = 0.5


def compute_open_images_ap(ground_truth: GroundTruthTable, detections: DetectionTable, class_count: int) -> ClassAp:
    """Compute each class's AP50. The class hierarchy must have been applied.

    Args:
        ground_truth: (x, y, width, height) boxes in pixels. A crowd is a group-of box.
        detections: In the same coordinates, in any order.
        class_count: The exclusive upper bound of the class indices.

    Returns:
        [class_count] `ap50` in percent, NaN for a class with no ground-truth box. `ap` is all NaN.
    """
    detections = detections.select_rows(np.argsort(-detections.scores, kind="stable"))
    detection_rows, gt_rows = pair_boxes(detections, ground_truth)
    is_group = ground_truth.is_crowd[gt_rows]
    ious = compute_iou(detections.corners[detection_rows], ground_truth.corners[gt_rows], crowd=is_group)

    is_true_positive = np.zeros(len(detections), bool)
    is_evaluated = np.ones(len(detections), bool)
    for match_groups in (False, True):
        is_candidate = (is_group == match_groups) & (ious >= IOU_THRESHOLD) & ~is_true_positive[detection_rows]
        [candidates] = is_candidate.nonzero()
        candidates = candidates[np.lexsort((gt_rows[candidates], -ious[candidates], detection_rows[candidates]))]
        assigned = candidates[np.unique(detection_rows[candidates], return_index=True)[1]]  # by descending score
        first_of_each_box = assigned[np.unique(gt_rows[assigned], return_index=True)[1]]
        is_true_positive[detection_rows[first_of_each_box]] = True
        if match_groups:
            is_evaluated[detection_rows[assigned]] = is_true_positive[detection_rows[assigned]]

    gt_counts = np.bincount(ground_truth.class_indices, minlength=class_count)
    ap50 = np.full(class_count, np.nan)
    for class_index in gt_counts.nonzero()[0]:
        hits = is_true_positive[is_evaluated & (detections.class_indices == class_index)]
        precision = hits.cumsum() / np.arange(1, len(hits) + 1)
        ap50[class_index] = 100 * np.maximum.accumulate(precision[::-1])[::-1][hits].sum() / gt_counts[class_index]
    return ClassAp(ap50, np.full(class_count, np.nan))
