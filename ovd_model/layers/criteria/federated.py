"""The federated loss's class set S (Zhou et al., 2021): a micro-batch trains its own classes and a few others."""

import torch
import torch.nn.functional as F
from torch import Tensor


def sample_federated_classes(gt_classes: Tensor, class_image_counts: Tensor, class_count: int) -> Tensor:
    """Return a [C] boolean mask of the RoIs' `gt_classes`, filled up to `class_count` with other classes.

    Those are sampled without replacement in proportion to √n_c, where the [C] `class_image_counts` holds n_c.
    The background counts as one class if an RoI has it.
    """
    weights = F.pad(class_image_counts.float().sqrt(), (0, 1))
    # The largest of weight / Exp(1) are a weighted sample without replacement.
    keys = (weights / torch.empty_like(weights).exponential_().clamp_(min=1e-30)).index_fill_(0, gt_classes, torch.inf)
    top_classes = keys.topk(min(class_count, len(weights))).indices
    is_sampled = torch.zeros_like(weights, dtype=torch.bool).index_fill_(0, top_classes, True)
    return (is_sampled & (keys > 0)).index_fill_(0, gt_classes, True)[:-1]
