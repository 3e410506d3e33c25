"""Which (box, class) pairs a classification loss includes."""

from collections.abc import Callable

import torch
from torch import Tensor

from ovd_model.core.structures import Targets


def build_class_mask(targets: Targets, box_counts: list[int], find_positives: Callable[[], Tensor]) -> Tensor:
    """Return the mask of the (box, class) pairs that the classification loss includes.

    Args:
        targets: provides the [C] `loss_config.class_mask` and the [B, C + 1] `exhaustive_mask`.
        box_counts: the number of boxes in each of the B images, R in total.
        find_positives: returns an [R, C] boolean mask of the positive pairs. In an image that is not exhaustively
            annotated for a class, only these are included.

    Returns:
        [C] if `targets.exhaustive_mask` is None, otherwise [R, C].
    """
    class_mask = targets.loss_config.class_mask
    if targets.exhaustive_mask is None:
        return class_mask
    rows = zip(targets.exhaustive_mask, box_counts, strict=True)
    is_exhaustive = torch.cat([row[:-1].expand(count, -1) for row, count in rows])
    return class_mask * (is_exhaustive | find_positives())
