"""The quality score of a region (CAKE's Eq. 6): how strongly the RPN's proposals agree on it."""

import torch
from torch import Tensor
from torchvision.ops import box_iou


@torch.no_grad()
def quality_scores(boxes: Tensor, proposals: Tensor, objectness: Tensor, *, min_iou: float = 0.7) -> Tensor:
    """q = o + Σ_j softmax_j(IoU_j) · o_j for each of the [N, 4] `boxes`, from 0 to 2.

    Of the [P, 4] `proposals` before NMS that overlap a box by more than `min_iou`, the most confident gives o and
    the others are the j. `objectness` is [P], from 0 to 1.
    """
    if len(proposals) == 0:
        return boxes.new_zeros(len(boxes))
    overlaps = box_iou(boxes, proposals)
    matches = overlaps > min_iou
    best, index = (objectness * matches).max(dim=1)
    weights = overlaps.exp().where(matches, 0).scatter(1, index[:, None], 0)
    return best + weights @ objectness / weights.sum(dim=1).clamp(min=1)  # any weight is at least 1
