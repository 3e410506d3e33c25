"""From a proposer's raw candidates to the ranked boxes that are stored."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import nms

from ovd.pipeline.images.tiling import count_image_tiles
from ovd.pipeline.teachers.proposer import Candidates, Proposer
from ovd.pipeline.teachers.protocols import ANY_OBJECT, InferenceRequest

NMS_IOU = 0.5
MAX_TILE_FACTOR = 100  # by which an image's tiles multiply its candidate count


def scale_candidate_count(candidate_count: int, tile_count: int) -> int:
    """Return how many boxes a query stores for an image with `tile_count` tiles, given `propose.candidates`."""
    return candidate_count * min(tile_count, MAX_TILE_FACTOR)


def select_after_nms(boxes: Tensor, scores: Tensor, count: int, keep_above: float | None = None) -> np.ndarray:
    """Return [K, 5] rows of (x1, y1, x2, y2, score), best first.

    Args:
        boxes: [N, 4] corners in pixels. As in OC-OVD's code, sizes count both end pixels.
        scores: [N].
        count: how many of the boxes that survive NMS are returned whatever their score.
        keep_above: further survivors are returned if they score above this.
    """
    survivors = nms(boxes + torch.tensor([0, 0, 1, 1]), scores, NMS_IOU)
    if keep_above is not None:
        count = max(count, int((scores[survivors].double() > keep_above).sum()))  # thresholds compare in float64 too
    kept = survivors[:count]
    return torch.cat([boxes[kept], scores[kept, None]], dim=1).numpy()


def select_boxes(
    candidates: Candidates, *, width: int, height: int, count: int, keep_above: float | None = None
) -> np.ndarray:
    """Scale `candidates` to pixels and apply `select_after_nms`.

    As in OC-OVD's code, corners are truncated to whole pixels and not clipped to the image.

    Args:
        candidates: [N, 4] boxes as (x1, y1, x2, y2), where the image spans 0 to 1, and their [N] scores.
        width: the image width in pixels.
        height: the image height in pixels.
        count: how many of the boxes that survive NMS are returned whatever their score.
        keep_above: further survivors are returned if they score above this.

    Returns:
        [K, 5] float32 rows of (x1, y1, x2, y2, score) with corners in pixels, by descending score.
    """
    boxes = (candidates.boxes.float() * torch.tensor([width, height, width, height])).trunc()
    return select_after_nms(boxes, candidates.scores.float(), count, keep_above)


class ProposalTeacher:
    """A `Teacher` whose query is a label or `ANY_OBJECT`, and whose output is the result of `select_boxes`.

    `tile_size` is the one that `proposer` cuts images with. `candidate_count` is scaled by each image's tile count.
    """

    cpu_batch_size = 1

    def __init__(
        self, proposer: Proposer, candidate_count: int, keep_above: float | None = None, tile_size: int | None = None
    ) -> None:
        self.proposer = proposer
        self.candidate_count = candidate_count
        self.keep_above = keep_above
        self.tile_size = tile_size
        self.precision = proposer.precision

    def prepare(self, request: InferenceRequest) -> Any:
        """Decode the image of `request` and return the proposer's input for it."""
        return self.proposer.prepare(request.image_info.open())

    def run_inference(self, requests: Sequence[InferenceRequest], inputs: Sequence[Any]) -> list[np.ndarray]:
        """Run the proposer and select the boxes of each query. `keep_above` does not apply to `ANY_OBJECT`.

        Args:
            requests: the images, each with its queries.
            inputs: the result of `prepare` for each request.

        Returns:
            For each query of each request, [K, 5] rows of (x1, y1, x2, y2, score) in pixels of the original image.
        """
        labels = [[query for query in request.queries if query != ANY_OBJECT] for request in requests]
        return [
            select_boxes(
                proposals.objects if query == ANY_OBJECT else proposals.named[query],
                width=request.image_info.width,
                height=request.image_info.height,
                count=self._count_stored_boxes(request),
                keep_above=None if query == ANY_OBJECT else self.keep_above,
            )
            for request, proposals in zip(requests, self.proposer.propose(inputs, labels), strict=True)
            for query in request.queries
        ]

    def _count_stored_boxes(self, request: InferenceRequest) -> int:
        tile_count = count_image_tiles(request.image_info.width, request.image_info.height, self.tile_size)
        return scale_candidate_count(self.candidate_count, tile_count)
