"""Matches one image's detections to its objects."""

import numpy as np
import torch
from torchvision.ops import box_iou

from ovd_model.core.structures import Detections

MIN_IOU = 0.5


def match_detections(detections: Detections, object_boxes: np.ndarray, object_classes: np.ndarray) -> np.ndarray:
    """Return an [N] mask of the true positives.

    As in COCO, each detection in turn takes the unmatched object of its class that it overlaps most.

    Args:
        detections: N, on the CPU and by descending score.
        object_boxes: [M, 4] (x1, y1, x2, y2), in the same pixels as `detections`.
        object_classes: [M] class indices.
    """
    ious = box_iou(detections.boxes, torch.tensor(object_boxes)).numpy()
    ious = np.where(detections.class_indices.numpy()[:, None] == object_classes, ious, 0)
    is_match = np.zeros(len(detections), bool)
    for row in np.flatnonzero((ious >= MIN_IOU).any(axis=1)):
        object_index = ious[row].argmax()
        if ious[row, object_index] >= MIN_IOU:
            is_match[row] = True
            ious[:, object_index] = 0
    return is_match
