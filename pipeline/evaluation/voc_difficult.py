"""Pascal VOC's rule for `difficult` objects, which are neither true positives nor false negatives."""

import numpy as np

from ovd.pipeline.evaluation.box_tables import DetectionTable, GroundTruthTable, pair_boxes
from ovd.pipeline.storage.overlaps import compute_iou


def compute_difficult_ious(ground_truth: GroundTruthTable, detections: DetectionTable) -> np.ndarray:
    """Return [N] IoUs: each of `detections` with its assigned `ground_truth` box if that is difficult, otherwise 0.

    VOC assigns a detection to the box of its class that it overlaps most, whether or not a better detection has that
    box already. The detection is ignored at every IoU threshold up to the returned value.
    """
    detection_rows, gt_rows = pair_boxes(detections, ground_truth)
    ious = compute_iou(detections.corners[detection_rows], ground_truth.corners[gt_rows])
    order = np.lexsort((gt_rows, -ious, detection_rows))
    assigned = order[np.unique(detection_rows[order], return_index=True)[1]]
    difficult_ious = np.zeros(len(detections))
    difficult_ious[detection_rows[assigned]] = ious[assigned] * ground_truth.is_difficult[gt_rows[assigned]]
    return difficult_ious
