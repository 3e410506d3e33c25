"""Pseudo-box image-level supervision (PIS): L_pms, the pseudo-max-score loss.

B: images, N: pseudo-boxes, C: classes, Y_i: the labels of image i.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ovd_model.losses.label_boxes import BoxSelector, select_teacher_boxes
from ovd_model.training.forward import Forward


def compute_pms_loss(logits: Tensor, image_indices: Tensor, class_indices: Tensor, labels: Tensor) -> Tensor:
    """Return the scalar L_pms / α = (1/B) Σ_i (1/|Y_i|) Σ_{l∈Y_i} Σ_{c≤C} BCE(z^(i,l)_c, [c = l]).

    No column is masked, so an image's other labels are negatives.

    Args:
        logits: z, [N, C + 1].
        image_indices: [N], the image i of each row.
        class_indices: [N], the label l of each row.
        labels: [B, C] boolean, true on Y_i.
    """
    targets = F.one_hot(class_indices, logits.shape[1]).to(logits.dtype)
    box_losses = F.binary_cross_entropy_with_logits(logits, targets, reduction="none").sum(dim=1)
    weights = labels[image_indices, class_indices] / labels.sum(dim=1).clamp(min=1)[image_indices]
    return (box_losses * weights).sum() / len(labels)


@dataclass(frozen=True)
class PseudoMaxScoreLoss:
    """Applies to image batches."""

    alpha: float
    select_boxes: BoxSelector = select_teacher_boxes
    max_boxes: int = 32  # pooled from one image

    def __call__(self, forward: Forward) -> dict[str, Tensor]:
        if forward.batch.kind != "image":
            return {}
        image_labels = forward.batch.pseudo.values
        boxes = [image_boxes[: self.max_boxes] for image_boxes in self.select_boxes(forward)]
        logits = forward.detector.classifier(forward.region_features(boxes))
        labels = torch.stack([F.one_hot(classes, logits.shape[1] - 1).any(dim=0) for classes in image_labels])
        box_classes = [classes[: self.max_boxes] for classes in image_labels]
        image_indices = torch.cat([torch.full_like(classes, index) for index, classes in enumerate(box_classes)])
        return {"pms": self.alpha * compute_pms_loss(logits, image_indices, torch.cat(box_classes), labels)}
