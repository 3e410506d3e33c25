"""OC-OVD's weight transfer: the classifier's projection W_P is a function of the distilled, frozen W_D.

W_P = fc2(ρ(fc1(W_D))), applied to each row of W_D, and e = W_P x + fc4(ρ(fc3(x))), with ρ a LeakyReLU.
"""

import torch.nn.functional as F
from torch import Tensor, nn

from ovd_model.layers.text_classifier import TextClassifier

SLOPE = 0.1
SKIP_WIDTH = 1024


class TransferClassifier(TextClassifier):
    def __init__(self, text_embeddings: Tensor, *, in_features: int, bias: float | None = None) -> None:
        super().__init__(text_embeddings, in_features=in_features, bias=bias)
        self.linear.requires_grad_(False)
        width = text_embeddings.shape[1]
        self.fc1 = nn.Linear(in_features, width)
        self.fc2 = nn.Linear(width, in_features)
        self.fc3 = nn.Linear(in_features, SKIP_WIDTH)
        self.fc4 = nn.Linear(SKIP_WIDTH, width)

    def embed(self, x: Tensor) -> Tensor:
        projection = self.fc2(F.leaky_relu(self.fc1(self.linear.weight), SLOPE))  # W_P, [D, F]
        return F.linear(x, projection) + self.fc4(F.leaky_relu(self.fc3(x), SLOPE))
