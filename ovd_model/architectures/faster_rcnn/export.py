"""A `FasterRcnn`'s prediction for one image, in a form that can be traced to ONNX.

It runs the detector's own modules. Only the selection of boxes is written again, and tests hold the two equal.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ovd_model.architectures.faster_rcnn.model import BOX_CODER, FasterRcnn
from ovd_model.core.resizing import ShortestEdgeResizer
from ovd_model.core.score_thresholds import ScoreThreshold
from ovd_model.layers.tracing import steps
from ovd_model.layers.tracing.operators import NonMaxSuppression, RoiAlign

NO_SCORE_THRESHOLD = -1e30


def trace_detections(
    detector: FasterRcnn,
    resizer: ShortestEdgeResizer,
    image: Tensor,
    score_threshold: ScoreThreshold,
    max_detections: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """Detect objects in one image with traceable operations.

    Args:
        detector: the model whose modules are traced.
        resizer: determines the size to which `image` is scaled for the backbone.
        image: [H, W, 3] RGB uint8.
        score_threshold: the score, from 0 to 1, that a detection must exceed; a number, or [C] by class.
        max_detections: the maximum N.

    Returns:
        [N, 4] (x1, y1, x2, y2) boxes in the pixels of `image`, [N] scores and [N] class indices, by descending score.
    """
    image_size = steps.get_image_size(image)
    input_size = compute_input_size(resizer, image_size)
    levels = _extract_levels(detector, steps.resize_image(image, input_size, bicubic=False))
    proposals, x = _pool_proposals(detector, levels, _generate_proposals(detector, levels, input_size))
    return steps.select_detections(
        BOX_CODER.apply_deltas(detector.box_regressor(x), proposals),
        detector.classifier(x),
        input_size,
        image_size,
        score_threshold=score_threshold,
        max_detections=max_detections,
        box_voting=detector.config.box_voting,
    )


def compute_input_size(resizer: ShortestEdgeResizer, image_size: Tensor) -> Tensor:
    """Return the (height, width) to which `resizer` scales an image of the (height, width) `image_size`."""
    size = image_size.double()
    scaled = size * (resizer.short_side / size.min())
    scaled = scaled * (resizer.long_side / scaled.max()).clamp(max=1)
    return (scaled + 0.5).long().clamp(min=1)


def _extract_levels(detector: FasterRcnn, pixels: Tensor) -> list[Tensor]:
    mean, std = detector.pixel_statistics.view(2, 3, 1, 1)
    multiple = detector.size_divisibility
    bottom, right = ((multiple - side % multiple) % multiple for side in pixels.shape[2:])
    return list(detector.backbone(F.pad((pixels.float() - mean) / std, (0, right, 0, bottom))).values())


def _generate_proposals(detector: FasterRcnn, levels: list[Tensor], input_size: Tensor) -> Tensor:
    rpn = detector.rpn
    pre_nms_count, post_nms_count = detector.config.rpn_test
    level_boxes = []
    level_logits = []
    for level, anchors in zip(levels, rpn.anchor_generator(levels), strict=True):
        _, logits, deltas = rpn.predict_anchors(rpn.compute_hidden(level), detector.objectness_guide)
        top = steps.select_top_k(logits[0], pre_nms_count)
        boxes = steps.clip_boxes(rpn.box2box_transform.apply_deltas(deltas[0][top], anchors.tensor[top]), input_size)
        nonempty = steps.find_nonempty_boxes(boxes)
        boxes = boxes[nonempty]
        logits = logits[0][top][nonempty]
        kept = NonMaxSuppression.apply(
            boxes[None], logits[None, None], post_nms_count, rpn.nms_thresh, NO_SCORE_THRESHOLD
        )
        level_boxes.append(boxes[kept[:, 2]])
        level_logits.append(logits[kept[:, 2]])
    return torch.cat(level_boxes)[steps.select_top_k(torch.cat(level_logits), post_nms_count)]


def _pool_proposals(detector: FasterRcnn, levels: list[Tensor], proposals: Tensor) -> tuple[Tensor, Tensor]:
    """Return the proposals, grouped by level, and their [R, F] region features."""
    pooler = detector.box_head.pooler
    level_indices = pooler.assign_levels(proposals)
    groups = [proposals[(level_indices == index).nonzero()[:, 0]] for index in range(len(pooler.strides))]
    bins = [
        RoiAlign.apply(level, boxes, torch.zeros_like(boxes[:, 0]).long(), pooler.output_size, stride)
        for level, boxes, stride in zip(levels, groups, pooler.strides, strict=False)
    ]
    return torch.cat(groups), detector.box_head.transform_bins(torch.cat(bins))
