"""The feature bank (CAKE's Algorithm 1): for each class, the best CLIP embeddings seen recently.

V: clusters, l: the capacity of each, D: embedding width, N: candidates.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class FeatureBank(nn.Module):
    """All its state is in buffers, so it is saved with the model. In evaluation mode it is frozen."""

    embeddings: Tensor  # [V, l, D], unit rows, and zero where unused
    quality: Tensor  # [V, l]
    steps: Tensor  # [V, l], the step at which each embedding was stored
    counts: Tensor  # [V]

    def __init__(self, *, clusters: int, capacity: int, width: int) -> None:
        super().__init__()
        self.register_buffer("embeddings", torch.zeros(clusters, capacity, width))
        self.register_buffer("quality", torch.zeros(clusters, capacity))
        self.register_buffer("steps", torch.zeros(clusters, capacity, dtype=torch.long))
        self.register_buffer("counts", torch.zeros(clusters, dtype=torch.long))

    @torch.no_grad()
    def update(
        self, embeddings: Tensor, labels: Tensor, quality: Tensor, *, step: int, min_quality: float, half_life: float
    ) -> None:
        """Insert N candidates in order. In evaluation mode, do nothing.

        A candidate is appended to its cluster or, if that is full, replaces the embedding with the lowest score if its
        quality is higher than that score.

        Args:
            embeddings: [N, D], normalized before they are stored.
            labels: [N] cluster indices.
            quality: [N], the initial score of each candidate.
            step: the current training step, from which the age of a stored embedding is computed.
            min_quality: the quality that a candidate must exceed.
            half_life: the number of steps in which a stored embedding's score halves.
        """
        if not self.training:
            return
        scores = (self.quality * 2 ** ((self.steps - step) / half_life)).cpu()
        counts = self.counts.tolist()
        for embedding, label, q in zip(F.normalize(embeddings, dim=1), labels.tolist(), quality.tolist(), strict=True):
            is_full = counts[label] == scores.shape[1]
            index = int(scores[label].argmin()) if is_full else counts[label]
            if q > min_quality and (not is_full or q > scores[label, index]):
                counts[label] += not is_full
                scores[label, index] = self.quality[label, index] = q
                self.embeddings[label, index] = embedding
                self.steps[label, index] = step
        self.counts.copy_(torch.tensor(counts))

    def compute_centers(self) -> Tensor:
        """Return [M, D], the unit mean of each of the M non-empty clusters."""
        return F.normalize(self.embeddings.sum(dim=1), dim=1)[self.counts > 0]

    def fill(self) -> Tensor:
        """Return the fraction of the capacity that is used."""
        return self.counts.sum() / self.quality.numel()
