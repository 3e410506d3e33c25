"""The fraction of objects that a detector's proposals cover, whatever their class."""

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_iou

from ovd.pipeline.evaluation.metrics import compute_mean

MIN_IOU = 0.5
PROPOSAL_COUNTS = (10, 100)  # per image


def compute_proposal_ranks(gt_boxes: Tensor, proposals: Tensor) -> list[float]:
    """Return, for each of [N, 4] `gt_boxes`, the index of the first of [P, 4] `proposals` to cover it, or infinity."""
    ranks = torch.arange(len(proposals)).where(box_iou(gt_boxes, proposals) >= MIN_IOU, torch.inf)
    return [min(row, default=torch.inf) for row in ranks.tolist()]


def compute_recall(ranks_by_role: dict[str, list[float]]) -> dict[str, float | None]:
    """Return recall in percent, keyed `ROLE_at_K` for each K in `PROPOSAL_COUNTS`; None for a role without objects.

    `ranks_by_role` maps each role to the `compute_proposal_ranks` of its objects.
    """
    return {
        f"{role}_at_{k}": compute_mean(100.0 * (np.array(ranks) < k))
        for role, ranks in ranks_by_role.items()
        for k in PROPOSAL_COUNTS
    }
