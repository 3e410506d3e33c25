"""A proposer as a detector by itself: the alternative to training one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torchvision.ops import batched_nms

from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.teachers.proposer import Candidates, Proposer
from ovd.pipeline.teachers.protocols import InferenceRequest
from ovd.pipeline.teachers.selection import NMS_IOU

PRE_NMS_BOXES_PER_DETECTION = 10


class ZeroShotDetector:
    """A `Teacher` whose one output for an image is the result of `select_detections` over all `class_names`."""

    cpu_batch_size = 1

    def __init__(self, proposer: Proposer, class_names: Sequence[str], max_detections: int) -> None:
        self.proposer = proposer
        self.class_names = class_names
        self.max_detections = max_detections
        self.precision = proposer.precision

    def prepare(self, request: InferenceRequest) -> Any:
        """Decode the image of `request` and return the proposer's input for it."""
        return self.proposer.prepare(request.image_info.open())

    def run_inference(self, requests: Sequence[InferenceRequest], inputs: Sequence[Any]) -> list[np.ndarray]:
        """Detect all `class_names` in each image.

        Args:
            requests: the images; their queries are ignored.
            inputs: the result of `prepare` for each request.

        Returns:
            For each request, [N, 6] rows of (x1, y1, x2, y2, score, class index) in pixels of the original image.
        """
        batch_proposals = self.proposer.propose(inputs, [self.class_names] * len(requests))
        detections = []
        for request, proposals in zip(requests, batch_proposals, strict=True):
            class_candidates = [proposals.named[name] for name in self.class_names]
            detections.append(select_detections(class_candidates, request.image_info, self.max_detections))
        return detections


def select_detections(class_candidates: Sequence[Candidates], image_info: ImageInfo, max_detections: int) -> np.ndarray:
    """Select one image's highest-scoring detections after NMS within each class.

    Args:
        class_candidates: one element for each class, with (x1, y1, x2, y2) boxes where the image spans 0 to 1.
        image_info: gives the image's width and height in pixels.
        max_detections: the maximum N. At most `PRE_NMS_BOXES_PER_DETECTION` times as many boxes enter NMS.

    Returns:
        [N, 6] rows of (x1, y1, x2, y2, score, class index), best first. Boxes are in pixels and clipped to the image.
    """
    boxes, scores = zip(*class_candidates, strict=True)
    class_indices = torch.repeat_interleave(torch.tensor([len(class_scores) for class_scores in scores]))
    pre_nms_count = min(PRE_NMS_BOXES_PER_DETECTION * max_detections, len(class_indices))
    top_scores, rows = torch.cat(scores).float().topk(pre_nms_count)
    corners = torch.cat(boxes)[rows].float().clamp(0, 1) * torch.tensor([image_info.width, image_info.height] * 2)
    kept = batched_nms(corners, top_scores, class_indices[rows], NMS_IOU)[:max_detections]
    return torch.column_stack([corners, top_scores, class_indices[rows]])[kept].numpy()
