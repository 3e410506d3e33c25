"""Region-based knowledge distillation: L_1 and L_irm.

`student` and `teacher` are [N, D] raw embeddings of the teacher boxes of a whole micro-batch;
s and g are their unit rows.
"""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from ovd_model.training.forward import Forward

SCALE = 100.0  # in the authors' code but not their paper; β₁ and β₂ were tuned with it


def compute_l1_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """Return the scalar L_1 / β₁ = 100 · mean |s − g|.

    s and g are the unit rows of the [N, D] embeddings `student` and `teacher`.
    """
    return SCALE * F.l1_loss(F.normalize(student, dim=1), F.normalize(teacher, dim=1))


def compute_irm_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """Return the scalar L_irm / β₂ = 100 · Σ_ij (P(s)_ij − P(g)_ij)², where P(v) is v vᵀ with rows of unit L1 norm.

    s and g are the unit rows of the [N, D] embeddings `student` and `teacher`.
    """

    def compute_relations(embeddings: Tensor) -> Tensor:
        unit = F.normalize(embeddings, dim=1)
        return F.normalize(unit @ unit.T, p=1, dim=1)

    return SCALE * F.mse_loss(compute_relations(student), compute_relations(teacher), reduction="sum")


@dataclass(frozen=True)
class RegionDistillationLoss:
    """Applies to both kinds of batch."""

    beta1: float
    beta2: float

    def __call__(self, forward: Forward) -> dict[str, Tensor]:
        if len(forward.teacher_embeddings) == 0:
            return {}
        student = forward.student_embeddings
        teacher = forward.teacher_embeddings
        return {
            "l1": self.beta1 * compute_l1_loss(student, teacher),
            "irm": self.beta2 * compute_irm_loss(student, teacher),
        }
