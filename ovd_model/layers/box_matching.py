"""Assigns boxes to fixed locations of a feature map."""

import torch
from detectron2.structures import Boxes, pairwise_iou
from torch import Tensor

IOU_TOLERANCE = 1e-5


def match_reference_boxes(boxes: Tensor, reference_boxes: Tensor) -> Tensor:
    """Match each box to the reference box with the highest IoU.

    All reference boxes of one size that contain a box, or lie inside it, tie. The nearest center breaks the tie.

    Args:
        boxes: [N, 4] (x1, y1, x2, y2).
        reference_boxes: [M, 4], in the same format and coordinate frame.

    Returns:
        [N] indices into `reference_boxes`.
    """
    ious = pairwise_iou(Boxes(boxes), Boxes(reference_boxes))
    distances = torch.cdist(Boxes(boxes).get_centers(), Boxes(reference_boxes).get_centers())
    return distances.where(ious >= ious.amax(dim=1, keepdim=True) - IOU_TOLERANCE, torch.inf).argmin(dim=1)
