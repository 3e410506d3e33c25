"""`detection_loss: aligned`: a quality focal loss and box regression for a dense detector, on a whole batch at once.

Each object trains the few locations whose box and score fit it best, however poorly, so a detector learns objects
that it does not see at first. B: images, S: locations, N: objects of the most crowded image, C: classes.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from detectron2.structures import Instances
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import box_iou, generalized_box_iou

from ovd_model.core.structures import Targets
from ovd_model.layers.criteria.class_mask import build_class_mask
from ovd_model.layers.criteria.matched import compute_alignment, compute_focal_loss, reduce_to_classes

LOCATIONS_PER_OBJECT = 4
PROXIMITY_WEIGHT = 0.05  # in IoU; it ranks the locations of an object that no predicted box overlaps
GIOU_WEIGHT = 2.0
L1_WEIGHT = 5.0 / 768  # for each pixel: DETR's weight, on an image of OWL-ViT's side


class PaddedObjects(NamedTuple):
    """N is at least 1. Padding has a box of one pixel and the weight 0."""

    boxes: Tensor  # [B, N, 4]
    class_indices: Tensor  # [B, N]
    weights: Tensor  # [B, N]


def pad_objects(objects: list[Instances]) -> PaddedObjects:
    """Stack each image's `gt_boxes`, `gt_classes` and `weights`. An empty box counts as padding."""
    boxes = F.pad(pad_sequence([image.gt_boxes.tensor for image in objects], batch_first=True), (0, 0, 0, 1))
    class_indices = F.pad(pad_sequence([image.gt_classes for image in objects], batch_first=True), (0, 1))
    weights = F.pad(pad_sequence([image.weights for image in objects], batch_first=True), (0, 1))
    is_nonempty = (boxes[..., 2:] > boxes[..., :2]).all(dim=2)
    unit_box = torch.arange(4, device=boxes.device) // 2
    return PaddedObjects(boxes.where(is_nonempty[..., None], unit_box), class_indices, weights * is_nonempty)


@torch.no_grad()
def assign_objects(
    ious: Tensor, scores: Tensor, location_extents: Tensor, is_valid: Tensor, objects: PaddedObjects
) -> Tensor:
    """Return [B, S, N] weights, nonzero for each object's `LOCATIONS_PER_OBJECT` best-aligned locations.

    An object's best location has the object's weight, and the others less, in proportion to their alignment.

    Args:
        ious: [B, S, N], between the predicted boxes and the objects.
        scores: [B, S, C], from 0 to 1.
        location_extents: [S, 4] (x1, y1, x2, y2), the pixels that each location covers.
        is_valid: [B, S], false for the locations that no object may take.
        objects: the objects of the batch.
    """
    proximities = (1 + generalized_box_iou(location_extents.expand(len(ious), -1, -1), objects.boxes)) / 2
    alignment = compute_alignment(ious + PROXIMITY_WEIGHT * proximities, scores.clamp(min=1e-12), objects.class_indices)
    best, indices = (alignment * is_valid[..., None]).topk(min(LOCATIONS_PER_OBJECT, ious.shape[1]), dim=1)
    weights = best / best[:, :1].clamp(min=1e-30) * objects.weights[:, None]
    return torch.zeros_like(ious).scatter_(1, indices, weights)


def compute_aligned_losses(
    logits: Tensor, boxes: Tensor, location_extents: Tensor, is_valid: Tensor, targets: Targets
) -> dict[str, Tensor]:
    """Return the scalar losses `cls` and, if `boxes` has a gradient, `box`.

    Args:
        logits: [B, S, C], without a background column.
        boxes: [B, S, 4] predicted (x1, y1, x2, y2), in resized pixels.
        location_extents: [S, 4] (x1, y1, x2, y2), the pixels that each location covers.
        is_valid: [B, S], false for the locations that have no loss.
        targets: provides each image's `objects` and the inputs of `build_class_mask`.
    """
    objects = pad_objects(targets.objects)
    ious = box_iou(boxes.detach(), objects.boxes)
    assignment = assign_objects(ious, logits.detach().sigmoid(), location_extents, is_valid, objects)
    best_ious = (ious * (assignment > 0)).amax(dim=1, keepdim=True)
    soft_targets = reduce_to_classes(assignment * best_ious, objects.class_indices, logits.shape[2]).flatten(0, 1)
    class_mask = build_class_mask(targets, [logits.shape[1]] * len(logits), lambda: soft_targets > 0)
    mean_loss = compute_focal_loss(logits.flatten(0, 1), soft_targets, class_mask * is_valid.reshape(-1, 1))
    losses = {"cls": mean_loss * len(soft_targets) / soft_targets.sum().clamp(min=len(logits))}
    if boxes.requires_grad:
        losses["box"] = _compute_box_loss(boxes, objects.boxes, assignment)
    return losses


def _compute_box_loss(boxes: Tensor, object_boxes: Tensor, assignment: Tensor) -> Tensor:
    """A location that several objects take regresses the one with the highest weight."""
    weights, object_indices = assignment.max(dim=2)
    target_boxes = object_boxes.take_along_dim(object_indices[..., None], dim=1)
    gious = generalized_box_iou(boxes[..., None, :], target_boxes[..., None, :])[..., 0, 0]
    terms = GIOU_WEIGHT * (1 - gious) + L1_WEIGHT * (boxes - target_boxes).abs().sum(dim=2)
    return (terms * weights).sum() / weights.sum().clamp(min=len(boxes))
