"""Clusters of regions (CAKE's Eq. 2) and cluster-level distillation (Eq. 5).

N: regions, D: embedding width, V: class names, M: distinct labels among the regions.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

SCALE = 100.0  # that of L_1, so that λ₃ is the weight relative to it


@torch.no_grad()
def assign(embeddings: Tensor, text: Tensor) -> Tensor:
    """Return [N] cluster indices k_i = argmax_c ⟨e_i, t_c⟩ for the [N, D] `embeddings` e.

    t is the [V, D] `text` embeddings with normalized rows.
    """
    return (embeddings @ F.normalize(text, dim=1).T).argmax(dim=1)


def compute_centers(embeddings: Tensor, labels: Tensor) -> Tensor:
    """Return the [M, D] centers of the [N, D] `embeddings`, grouped by their [N] `labels`, by ascending label.

    A center is φ = unit(mean of the unit members).
    """
    members = labels.unique()[:, None] == labels
    return F.normalize(members.to(embeddings.dtype) @ F.normalize(embeddings, dim=1), dim=1)


def cluster_loss(student: Tensor, teacher: Tensor, labels: Tensor, *, printed: bool = False) -> Tensor:
    """L_CD = 100 · [mean_a δ(w_a, u_a) − mean_{a≠a'} δ(w_a, u_a')], where δ is the mean absolute difference.

    Args:
        student: [N, D] embeddings, whose cluster centers are w.
        teacher: [N, D] embeddings, whose cluster centers are u.
        labels: [N] cluster indices, for both `student` and `teacher`.
        printed: divide the second sum by M alone, as printed in the paper. A student that equals the teacher is then no
            minimum.

    Returns:
        The scalar loss.
    """
    w = compute_centers(student, labels)
    u = compute_centers(teacher, labels)
    distances = (w[:, None] - u).abs().mean(dim=2)  # [M, M]
    matching = distances.trace()
    others = (distances.sum() - matching) / (1 if printed else max(len(w) - 1, 1))
    return SCALE * (matching - others) / max(len(w), 1)
