"""A `DenseVit`'s prediction for one image, in a form that can be traced to ONNX.

It runs the detector's own modules. Only the selection of boxes is written again, and tests hold the two equal.
"""

import torch
from torch import Tensor

from ovd_model.architectures.dense_vit.config import GRID_SIZE, PATCH_SIZE
from ovd_model.architectures.dense_vit.features import merge_whole_image_patches
from ovd_model.architectures.dense_vit.model import DenseVit
from ovd_model.architectures.dense_vit.preprocessing import PatchGridResizer
from ovd_model.core.score_thresholds import ScoreThreshold
from ovd_model.layers.tracing import steps


def trace_detections(
    detector: DenseVit, resizer: PatchGridResizer, image: Tensor, score_threshold: ScoreThreshold, max_detections: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Detect objects in one image with traceable operations.

    Args:
        detector: The model to trace.
        resizer: Determines the size to which `image` is scaled for the encoder.
        image: [H, W, 3] RGB uint8.
        score_threshold: A detection must score above this, from 0 to 1; a number, or [C] by class.
        max_detections: The maximum N.

    Returns:
        [N, 4] (x1, y1, x2, y2) boxes in the pixels of `image`, [N] scores and [N] class indices, by descending score.
    """
    image_size = steps.get_image_size(image)
    input_size = compute_input_size(resizer, image_size)
    features, boxes = detector.encoder.encode_batch([steps.resize_image(image, input_size, bicubic=True)[0]])
    tokens = features.half().float().flatten(1, 2)  # rounded as `FusedImageEncoder` rounds them
    boxes = boxes.flatten(0, 2)

    logits = detector.objectness_head(tokens)[..., 0]
    if detector.objectness_guide:
        logits = detector.objectness_guide(tokens, logits)
    valid = steps.find_nonempty_boxes(boxes)
    selected = valid[steps.select_top_k(logits[0][valid], min(detector.config.rpn_test))]
    sources = merge_whole_image_patches(boxes[None], input_size[None])[0]
    return steps.select_detections(
        boxes[selected],
        detector.classifier(tokens[0][sources[selected]]),
        input_size,
        image_size,
        score_threshold=score_threshold,
        max_detections=max_detections,
        box_voting=detector.config.box_voting,
    )


def compute_input_size(resizer: PatchGridResizer, image_size: Tensor) -> Tensor:
    """Return the (height, width) to which `resizer` scales an image of the (height, width) `image_size`."""
    size = image_size.double()
    aspect_ratio = size.min() / size.max()
    short_patches = torch.minimum((resizer.patches * aspect_ratio).sqrt(), GRID_SIZE * aspect_ratio)
    short_patches = short_patches.round().clamp(min=1)
    long_patches = (resizer.patches / short_patches).floor().clamp(max=GRID_SIZE)
    sides = PATCH_SIZE * torch.stack([long_patches, short_patches]).long()
    return torch.where(size[1] > size[0], sides.flip(0), sides)
