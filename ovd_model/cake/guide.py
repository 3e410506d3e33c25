"""The category-guided RPN (CAKE's Eqs. 3 and 4): objectness rises where a location looks like the bank's classes.

B: images, S: locations of one level, A: anchors at each, D: embedding width, r: rank of the subspace.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MIN_SINGULAR_VALUE = 1e-4  # of the largest
LOGIT_SLOPE = 4.0  # 1/σ'(0), which gives the printed form's slope at o = ½
EPSILON = 1e-6


def compute_subspace(centers: Tensor, rank: int) -> Tensor:
    """V_r as [D, rank]: the leading right singular vectors of the [M, D] `centers`, then columns of zeros."""
    _, values, vectors = torch.linalg.svd(centers, full_matrices=False)
    kept = vectors[values > MIN_SINGULAR_VALUE * values[:1]][:rank]
    return F.pad(kept.T, (0, rank - len(kept)))


def compute_membership(embeddings: Tensor, basis: Tensor, tau: float) -> Tensor:
    """μ = σ(cos(f, Ωf) / τ) with Ω = V_r V_rᵀ, for which the cosine is ‖V_rᵀ f‖ / ‖f‖.

    Args:
        embeddings: f, [..., D].
        basis: V_r, [D, r], from `compute_subspace`.
        tau: the temperature τ.

    Returns:
        μ, with the shape of `embeddings` without its last dimension.
    """
    return ((embeddings @ basis).norm(dim=-1) / embeddings.norm(dim=-1).clamp(min=1e-12) / tau).sigmoid()


class CategoryGuide(nn.Module):
    basis: Tensor  # [D, r], zero while the bank is empty

    def __init__(self, *, channels: int, width: int, rank: int, tau: float, printed: bool) -> None:
        super().__init__()
        self.embed = nn.Linear(channels, width)  # f, as a 1×1 convolution of the RPN's hidden map
        self.alpha = nn.Parameter(torch.ones(1))
        self.gamma = nn.Parameter(torch.zeros(1))
        self.register_buffer("basis", torch.zeros(width, rank))
        self.tau = tau
        self.printed = printed

    def update_basis(self, centers: Tensor) -> None:
        """Recompute V_r from the bank's [M, D] cluster `centers`."""
        self.basis.copy_(compute_subspace(centers, self.basis.shape[1]))

    @torch.no_grad()
    def compute_membership(self, hidden: Tensor) -> Tensor:
        """Return the [B, S] membership μ of the [B, S, channels] `hidden` features, without gradients.

        Through μ, objectness would teach f that novel objects are background.
        """
        return compute_membership(self.embed(hidden), self.basis, self.tau)

    def forward(self, hidden: Tensor, logits: Tensor) -> Tensor:
        """ẑ = z + 4·(α·(μ − ½) + γ); as printed, σ(ẑ) = clip(σ(z) + α·μ + γ).

        Args:
            hidden: [B, S, channels] features of the objectness head, from which μ is computed.
            logits: z, the [B, S·A] objectness logits.

        Returns:
            ẑ, [B, S·A]. It equals z while `basis` is zero.
        """
        mu = self.compute_membership(hidden)[..., None]
        logits = logits.reshape(*hidden.shape[:2], -1)
        if self.printed:
            guided = (logits.sigmoid() + self.alpha * mu + self.gamma).logit(EPSILON)
        else:
            guided = logits + LOGIT_SLOPE * (self.alpha * (mu - 0.5) + self.gamma)
        return guided.where(self.basis.ne(0).any(), logits).flatten(1)  # ONNX would truncate floats in `any`
