"""From scored boxes to detections: non-maximum suppression that stops early, and box voting."""

import torch
from detectron2.layers import batched_nms
from torch import Tensor
from torchvision.ops import box_iou

from ovd_model.core.score_thresholds import ScoreThreshold
from ovd_model.core.structures import Detections

NMS_IOU_THRESHOLD = 0.5
CANDIDATE_GROWTH = 4


def select_top_k_after_nms(boxes: Tensor, scores: Tensor, groups: Tensor, *, iou_threshold: float, k: int) -> Tensor:
    """Select the `k` highest-scoring boxes that survive NMS within their group.

    No box is suppressed by a worse one, so the survivors among the best few are the first survivors of all.

    Args:
        boxes: [N, 4] (x1, y1, x2, y2).
        scores: [N].
        groups: [N] integer group indices.
        iou_threshold: the IoU above which the lower-scoring box is suppressed.
        k: the maximum number of boxes to select.

    Returns:
        Up to `k` indices into `boxes`, by descending score.
    """
    candidate_count = CANDIDATE_GROWTH * k
    while 2 * candidate_count < len(scores):
        candidates = scores.topk(candidate_count).indices
        kept = batched_nms(boxes[candidates], scores[candidates], groups[candidates], iou_threshold)
        if len(kept) >= k:
            return candidates[kept[:k]]
        candidate_count *= CANDIDATE_GROWTH
    return batched_nms(boxes, scores, groups, iou_threshold)[:k]


def vote_boxes(kept: Tensor, boxes: Tensor, scores: Tensor, *, iou_threshold: float) -> Tensor:
    """Replace each `kept` box by the weighted mean of the `boxes` that overlap it (Gidaris and Komodakis, 2015).

    Args:
        kept: [K, 4] (x1, y1, x2, y2).
        boxes: [N, 4], in the same format and coordinate frame.
        scores: [K, N]. The weights are their squares; a negative score has weight 0.
        iou_threshold: the IoU with a kept box that a box must exceed to contribute.

    Returns:
        [K, 4] boxes. A kept box whose weights sum to 0 is unchanged.
    """
    weights = (box_iou(kept, boxes) > iou_threshold) * scores.clamp(min=0).square()
    total = weights.sum(dim=1, keepdim=True)
    return (weights @ boxes.nan_to_num(0) / total).where(total > 0, kept)


def select_detections(
    boxes: Tensor,
    scores: Tensor,
    image_size: tuple[int, int],
    *,
    score_threshold: ScoreThreshold,
    max_detections: int,
    box_voting: bool = False,
) -> Detections:
    """Clip, threshold and suppress one image's candidates. One box can yield detections of several classes.

    Args:
        boxes: [N, 4] (x1, y1, x2, y2) in pixels.
        scores: [N, C], from 0 to 1.
        image_size: (height, width) in the same pixels, to which `boxes` are clipped.
        score_threshold: the score that a detection must exceed; a number, or [C] by class.
        max_detections: the maximum over all classes.
        box_voting: whether `vote_boxes` refines the boxes that survive NMS.

    Returns:
        The detections by descending score, in the coordinate frame of `boxes`.
    """
    rows, classes = (scores > score_threshold).nonzero(as_tuple=True)
    boxes = boxes.clamp(min=0).minimum(torch.tensor(image_size[::-1] * 2).to(boxes.device, non_blocking=True))
    kept = select_top_k_after_nms(
        boxes[rows], scores[rows, classes], classes, iou_threshold=NMS_IOU_THRESHOLD, k=max_detections
    )
    rows = rows[kept]
    classes = classes[kept]
    kept_boxes = boxes[rows]
    if box_voting:
        kept_boxes = vote_boxes(kept_boxes, boxes, scores.T[classes], iou_threshold=NMS_IOU_THRESHOLD)
    return Detections(kept_boxes, scores[rows, classes], classes)
