"""The text-embedding classifier: z_c = 50 · ⟨unit(e), t_c⟩ + b.

x: [R, F] region features, e: [R, D] their embeddings, t_c: the unit text embedding of class c, C: classes.
Column C is the background, whose t is zero.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ovd_model.core.detector import Classifier

TEMPERATURE = 50.0


class TextClassifier(Classifier):
    """`text_embeddings` is [C, D]. `bias` is the initial value of a learnable b; None omits b."""

    def __init__(self, text_embeddings: Tensor, *, in_features: int, bias: float | None = None) -> None:
        super().__init__()
        self.linear = nn.Linear(in_features, text_embeddings.shape[1])  # W_D and b_D
        self.cls_bias = None if bias is None else nn.Parameter(torch.tensor([bias]))
        self.calibration = None
        self.set_vocabulary(text_embeddings)

    def set_vocabulary(self, text_embeddings: Tensor) -> None:
        columns = F.pad(F.normalize(text_embeddings.float(), dim=1).T, (0, 1))
        self.register_buffer("zs_weight", columns.to(self.linear.weight.device).contiguous())

    def embed(self, x: Tensor) -> Tensor:
        return self.linear(x)

    def forward(self, x: Tensor) -> Tensor:
        """Return [..., C + 1] logits for the [..., F] region features `x`. The last column is the background."""
        unit_embeddings = F.normalize(self.embed(x), dim=-1)
        if self.calibration:
            return self.calibration(x, unit_embeddings @ self.zs_weight)
        logits = TEMPERATURE * unit_embeddings @ self.zs_weight
        return logits if self.cls_bias is None else logits + self.cls_bias
