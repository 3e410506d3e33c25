"""`detection_loss: matched`, for a classifier that picks one box for each object, as OWL-ViT's does.

Nothing is sampled: every box counts, in a focal loss towards soft targets. Those follow TOOD's task alignment
(Feng et al., 2021). P: predicted boxes, N: objects of an image, C: classes.
"""

import torch
import torch.nn.functional as F
from detectron2.structures import Boxes, pairwise_iou
from torch import Tensor

from ovd_model.core.structures import Targets
from ovd_model.layers.criteria.class_mask import build_class_mask

MIN_IOU = 0.4


def compute_alignment(ious: Tensor, scores: Tensor, gt_classes: Tensor) -> Tensor:
    """Return m = IoU² · √score in the shape of `ious`, [..., P, N]. `scores` is [..., P, C], `gt_classes` [..., N]."""
    return ious.square() * scores.take_along_dim(gt_classes[..., None, :], dim=-1).sqrt()


def reduce_to_classes(object_targets: Tensor, gt_classes: Tensor, class_count: int) -> Tensor:
    """Return each class's maximum of `object_targets`, [..., P, N], as [..., P, C]. `gt_classes` is [..., N]."""
    class_targets = object_targets.new_zeros(*object_targets.shape[:-1], class_count)
    return class_targets.scatter_reduce_(-1, gt_classes[..., None, :].expand_as(object_targets), object_targets, "amax")


def compute_aligned_targets(ious: Tensor, scores: Tensor, gt_classes: Tensor, weights: Tensor) -> Tensor:
    """Compute the soft classification targets of one image.

    An object's boxes get m = IoU² · √score, scaled so that the highest is the object's best IoU times its weight.

    Args:
        ious: [P, N], between predicted boxes and objects. A pair below `MIN_IOU` gets 0.
        scores: [P, C], from 0 to 1.
        gt_classes: [N] class indices of the objects.
        weights: [N] weights of the objects.

    Returns:
        [P, C] targets, each the maximum over the objects of that class.
    """
    if ious.numel() == 0:
        return torch.zeros_like(scores)
    alignment = compute_alignment(ious, scores, gt_classes) * (ious >= MIN_IOU)
    scaled = alignment / alignment.amax(dim=0).clamp(min=1e-12) * ious.amax(dim=0) * weights
    return reduce_to_classes(scaled, gt_classes, scores.shape[1])


def compute_focal_loss(logits: Tensor, targets: Tensor, class_mask: Tensor) -> Tensor:
    """Return the scalar (1/P) Σ_p Σ_c m_c · (σ(z_pc) − y_pc)² · BCE(z_pc, y_pc).

    Args:
        logits: z, [P, C].
        targets: y, [P, C], from 0 to 1.
        class_mask: m, [C] or [P, C].
    """
    terms = F.binary_cross_entropy_with_logits(logits, targets, reduction="none") * (logits.sigmoid() - targets) ** 2
    return (terms * class_mask).sum() / max(len(logits), 1)


def compute_matched_loss(logits: Tensor, boxes: list[Tensor], targets: Targets) -> Tensor:
    """Return the scalar focal loss of a batch, towards the targets from `compute_aligned_targets`.

    Args:
        logits: [P, C + 1], for the concatenated `boxes`. The background column is ignored.
        boxes: for each image, [n, 4] (x1, y1, x2, y2) in resized pixels.
        targets: provides each image's `objects` and the inputs of `build_class_mask`.
    """
    logits = logits[:, :-1]
    box_counts = list(map(len, boxes))
    images = zip(boxes, logits.detach().sigmoid().split(box_counts), targets.objects, strict=True)
    soft_targets = torch.cat(
        [
            compute_aligned_targets(
                pairwise_iou(Boxes(image_boxes), objects.gt_boxes), scores, objects.gt_classes, objects.weights
            )
            for image_boxes, scores, objects in images
        ]
    )
    return compute_focal_loss(logits, soft_targets, build_class_mask(targets, box_counts, lambda: soft_targets > 0))
