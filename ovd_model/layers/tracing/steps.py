"""The first and last steps of a traced prediction for one image. Sizes are [2] tensors of (height, width)."""

import torch
from torch import Tensor

from ovd_model.core.score_thresholds import ScoreThreshold
from ovd_model.layers.nms import NMS_IOU_THRESHOLD, vote_boxes
from ovd_model.layers.tracing.operators import NonMaxSuppression, Resize


def get_image_size(image: Tensor) -> Tensor:
    """Return the size of an [H, W, 3] image as a tensor, so that the trace does not fix it."""
    return torch._shape_as_tensor(image)[:2]


def resize_image(image: Tensor, size: Tensor, *, bicubic: bool) -> Tensor:
    """Return the [H, W, 3] uint8 `image` resized to `size`, as [1, 3, height, width] uint8.

    The filter is bicubic if `bicubic` is true, and bilinear otherwise.
    """
    return Resize.apply(image.permute(2, 0, 1)[None], torch.cat([torch.tensor([1, 3]), size]), bicubic)


def select_top_k(scores: Tensor, k: int) -> Tensor:
    """Return the indices of the `k` highest of [N] `scores`, or of all if N is smaller."""
    return scores.argsort(descending=True)[:k]


def clip_boxes(boxes: Tensor, size: Tensor) -> Tensor:
    """Return the [N, 4] (x1, y1, x2, y2) `boxes` clipped to an image of `size`, (height, width) in the same pixels."""
    return boxes.clamp(min=0).minimum(_to_corner_limits(size))


def find_nonempty_boxes(boxes: Tensor) -> Tensor:
    """Return the indices of the [N, 4] `boxes` that have a positive area."""
    return ((boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])).nonzero()[:, 0]


def select_detections(
    boxes: Tensor,
    logits: Tensor,
    input_size: Tensor,
    image_size: Tensor,
    *,
    score_threshold: ScoreThreshold,
    max_detections: int,
    box_voting: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """The traceable form of `layers.nms.select_detections`, which also rescales the boxes and drops empty ones.

    Args:
        boxes: [N, 4] (x1, y1, x2, y2) in resized pixels.
        logits: [N, C + 1]. The background column is ignored.
        input_size: [2], the (height, width) of the resized image.
        image_size: [2], the (height, width) of the original image.
        score_threshold: the score, from 0 to 1, that a detection must exceed; a number, or [C] by class.
        max_detections: the maximum over all classes.
        box_voting: whether `vote_boxes` refines the boxes that survive NMS.

    Returns:
        [K, 4] boxes in original pixels, their [K] scores in descending order, and their [K] class indices.
    """
    boxes = clip_boxes(boxes, input_size)
    scores = logits[:, :-1].sigmoid()
    candidate_scores = scores * (scores > score_threshold)  # ONNX's operator has one threshold for all classes
    kept = NonMaxSuppression.apply(boxes[None], candidate_scores.T[None], max_detections, NMS_IOU_THRESHOLD, 0.0)
    kept = kept[select_top_k(scores[kept[:, 2], kept[:, 1]], max_detections)]
    classes = kept[:, 1]
    rows = kept[:, 2]
    kept_boxes = boxes[rows]
    if box_voting:
        kept_boxes = vote_boxes(kept_boxes, boxes, scores.T[classes], iou_threshold=NMS_IOU_THRESHOLD)
    kept_boxes = clip_boxes(kept_boxes * (_to_corner_limits(image_size) / _to_corner_limits(input_size)), image_size)
    nonempty = find_nonempty_boxes(kept_boxes)
    return kept_boxes[nonempty], scores[rows, classes][nonempty], classes[nonempty]


def _to_corner_limits(size: Tensor) -> Tensor:
    return size.flip(0).repeat(2).float()
