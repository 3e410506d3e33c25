"""Keeps a fine-tuned detector's vocabulary open, by distilling the pretrained detector that it started from.

Both see the same augmented images, so their locations correspond. B: images, S: locations, V: names.
"""

import math
from dataclasses import dataclass
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.func import functional_call

from ovd_model.core.detector import Detector, SupportsDenseFeatures
from ovd_model.losses.rkd import compute_l1_loss
from ovd_model.training.forward import Forward

EMBEDDED_LOCATIONS = 16  # in each image, those with the teacher's highest scores
TEMPERATURE = 2.0  # gives weight to objects that the teacher ranks well but scores low
SCORE_SCALE = 0.5  # at `beta2` = 0.15, keeps the gradient below that of the detection loss


def compute_score_loss(student_logits: Tensor, teacher_logits: Tensor, name_weights: Tensor) -> Tensor:
    """Return the scalar Σ_v w_v · T² · Σ_r KL(p_rv ‖ q_rv) / Σ_r p_rv, times `SCORE_SCALE`.

    p and q are the sigmoids of the [R, V] `teacher_logits` and `student_logits` over the temperature T, and w is the
    [V] `name_weights`. Each name is normalized by itself, so one that the teacher scores low counts as much as any.
    """
    softened = teacher_logits / TEMPERATURE
    probabilities = softened.sigmoid()
    cross_entropies = F.binary_cross_entropy_with_logits(student_logits / TEMPERATURE, probabilities, reduction="none")
    divergences = cross_entropies - F.binary_cross_entropy_with_logits(softened, probabilities, reduction="none")
    name_losses = divergences.sum(dim=0) / probabilities.sum(dim=0).clamp(min=1)
    return SCORE_SCALE * TEMPERATURE**2 * (name_losses * name_weights).sum()


@dataclass(frozen=True, kw_only=True)
class SelfDistillationLoss:
    """The terms `l1`, on region embeddings, and `scores`, on class scores. Applies to box batches.

    Attributes:
        teacher: a frozen detector that implements `SupportsDenseFeatures`. Its classes are the V distilled names.
        name_weights: [V], on the teacher's device.
        image_fraction: the fraction of each micro-batch that the teacher sees, rounded up.
    """

    teacher: Detector
    name_weights: Tensor
    image_fraction: float
    beta1: float
    beta2: float

    def __call__(self, forward: Forward) -> dict[str, Tensor]:
        if forward.batch.kind != "box":
            return {}
        student = forward.detector
        images = forward.batch.images[: math.ceil(self.image_fraction * len(forward.batch.images))]
        student_x = cast(SupportsDenseFeatures, student).get_dense_features(forward.backbone_output)[: len(images)]
        with torch.no_grad():
            teacher_x = cast(SupportsDenseFeatures, self.teacher).get_dense_features(
                self.teacher.extract_features(images)
            )
            teacher_logits = self.teacher.classifier(torch.cat(teacher_x))[:, :-1]
            rows = _select_object_rows(teacher_logits, list(map(len, teacher_x)))
            teacher_embeddings = self.teacher.classifier.embed(torch.cat(teacher_x)[rows])
        x = torch.cat(student_x)
        student_logits = functional_call(student.classifier, {"zs_weight": self.teacher.classifier.zs_weight}, x)
        return {
            "l1": self.beta1 * compute_l1_loss(student.classifier.embed(x[rows]), teacher_embeddings),
            "scores": self.beta2 * compute_score_loss(student_logits[:, :-1], teacher_logits, self.name_weights),
        }


def _select_object_rows(logits: Tensor, location_counts: list[int]) -> Tensor:
    """Return the indices into the [R, V] `logits` of each image's `EMBEDDED_LOCATIONS` best locations."""
    rows = torch.arange(len(logits), device=logits.device).split(location_counts)
    pairs = zip(rows, logits.amax(dim=1).split(location_counts), strict=True)
    return torch.cat([indices[scores.topk(min(EMBEDDED_LOCATIONS, len(scores))).indices] for indices, scores in pairs])
