"""The inputs and outputs of a `Detector`. Boxes are (x1, y1, x2, y2) in the pixels of the resized image.

B: images, C: classes, N: boxes of one image.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn

type ImageBatch = Sequence[Tensor]  # [3, H, W] RGB uint8 each; sizes may differ


class Features:
    """What a detector's backbone computed for one batch. An architecture may subclass it to carry more.

    Attributes:
        levels: [B, channels, H, W] feature maps by name, finest first.
        image_sizes: each image's (height, width) before padding.
        deferred_boxes: boxes whose region features a later loss will need. An architecture may pool them in the same
            pass as other boxes, and then stores the result in `deferred_region_features`.
    """

    def __init__(self, levels: dict[str, Tensor], image_sizes: list[tuple[int, int]]) -> None:
        self.levels = levels
        self.image_sizes = image_sizes
        self.deferred_boxes: list[Tensor] | None = None
        self.deferred_region_features: Tensor | None = None
        self._cache: dict[str, Any] = {}

    def compute_once[T](self, key: str, compute: Callable[[], T]) -> T:
        """Return `compute()`, cached under `key` for this batch, so that all losses share one result."""
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]


@dataclass(frozen=True)
class Detections:
    """One image's detections, by descending score."""

    boxes: Tensor  # [N, 4]
    scores: Tensor  # [N], from 0 to 1
    class_indices: Tensor  # [N]
    masks: Tensor | None = None  # [N, 28, 28] probabilities inside each box

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: Tensor | slice) -> "Detections":
        return self._map_columns(lambda column: column[rows])

    def to(self, device: torch.device | str) -> "Detections":
        """Return the detections with every tensor on `device`."""
        return self._map_columns(lambda column: column.to(device))

    def _map_columns(self, function: Callable[[Tensor], Tensor]) -> "Detections":
        return replace(self, **{name: function(column) for name, column in vars(self).items() if column is not None})


class RegionProposals(NamedTuple):
    """One image's class-agnostic boxes, by descending objectness."""

    boxes: Tensor  # [N, 4]
    objectness_logits: Tensor  # [N]

    def to_instances(self, image_size: tuple[int, int]) -> Instances:
        """Return detectron2's form, with the fields `proposal_boxes` and `objectness_logits`.

        `image_size` is the (height, width) of the resized image, in pixels.
        """
        return Instances(image_size, proposal_boxes=Boxes(self.boxes), objectness_logits=self.objectness_logits)


@dataclass(frozen=True)
class ObjectnessOutput:
    """An objectness head's output at every location, with a list entry for each level.

    S: locations of a level, A: boxes predicted at each.
    """

    hidden: list[Tensor]  # [B, S, channels]
    plain_logits: list[Tensor]  # [B, S·A], before the objectness guide
    logits: list[Tensor]  # [B, S·A], after it


@dataclass(frozen=True)
class PreNmsProposals:
    """The K highest-scoring proposals of each image, before NMS."""

    boxes: Tensor  # [B, K, 4], clipped to the image
    plain_logits: Tensor  # [B, K], before the objectness guide
    logits: Tensor  # [B, K]


class SampledRegions(NamedTuple):
    """The proposals that were sampled for the classification loss. R: their count over the batch."""

    rois: list[Instances]  # proposal_boxes, gt_classes (C for background), and gt_boxes if the image has any
    x: Tensor  # [R, F] region features


class MaskSource(Protocol):
    """The ground-truth masks of one image."""

    def crop_and_resize(self, gt_index: int, box: np.ndarray, side: int) -> Tensor | None:
        """Crop an object's mask to a box and resize it to a square.

        Args:
            gt_index: the object's index among the image's ground-truth boxes, or −1 for a pseudo-label.
            box: [4] (x1, y1, x2, y2) in the pixels of the resized image.
            side: the height and width of the result.

        Returns:
            A [side, side] boolean mask, or None if the object has no mask.
        """


@dataclass(frozen=True)
class DetectionLossConfig:
    class_mask: Tensor  # [C], true for the classes that have training boxes; no other class gets a gradient
    criterion: str = "sampled"  # the setting `detection_loss`
    objectness_weight: float = 1.0  # of the terms rpn_cls and rpn_loc
    use_giou: bool = False  # in rpn_loc, in place of L1
    federated_class_count: int = 0  # 0 turns the federated loss off
    class_image_counts: Tensor | None = None  # [C], required by the federated loss


@dataclass(frozen=True, kw_only=True)
class Targets:
    """The supervision for one box batch.

    Attributes:
        objects: for each image, `gt_boxes`, `gt_classes` and `weights` of the annotated boxes (weight 1) and the
            dense pseudo-labels, and `gt_index`, which indexes `masks` and is −1 for a pseudo-label.
        confident_objects: the subset of `objects` for losses that cannot weight them.
        exhaustive_mask: [B, C + 1], true where an image is exhaustively annotated for a class, so that unmatched
            boxes are negatives. The last column is for objects of any class. None if it is all true.
        masks: for each image, or empty if masks are not trained.
    """

    objects: list[Instances]
    confident_objects: list[Instances]
    loss_config: DetectionLossConfig
    exhaustive_mask: Tensor | None = None
    masks: Sequence[MaskSource] = ()


class ParameterGroup(NamedTuple):
    parameters: list[nn.Parameter]
    learning_rate_scale: float = 1.0  # multiplies the stage's `lr`
