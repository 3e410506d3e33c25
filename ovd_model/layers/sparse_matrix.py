"""A sparse matrix times a dense one. The gradient is the same product with the sparse matrix transposed.

`embedding_bag` computes either in one pass and accumulates in fp32. Its own backward on a CPU accumulates in the
dense matrix's precision, so it is not used.
"""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class SparseMatrix:
    """A matrix of M rows with E stored elements, in row order."""

    column_indices: Tensor  # [E]
    weights: Tensor  # [E]
    row_indices: Tensor  # [E], ascending
    row_offsets: Tensor  # [M], the first element of each row

    def __matmul__(self, dense: Tensor) -> Tensor:
        """Multiply by a [K, C] matrix, and return [M, C] in its dtype."""
        return _SparseProduct.apply(dense, self)

    def transpose(self, column_count: int) -> "SparseMatrix":
        """Return the [K, M] transpose. `column_count` is K, which the matrix does not store."""
        columns, order = self.column_indices.sort(stable=True)
        offsets = torch.searchsorted(columns, torch.arange(column_count, device=columns.device, dtype=columns.dtype))
        return SparseMatrix(self.row_indices[order], self.weights[order], columns, offsets.to(self.row_indices.dtype))


class _SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dense: Tensor, sparse: SparseMatrix) -> Tensor:
        ctx.sparse = sparse
        ctx.column_count = len(dense)
        weights = sparse.weights.to(dense.dtype)
        return F.embedding_bag(
            sparse.column_indices, dense.detach(), sparse.row_offsets, mode="sum", per_sample_weights=weights
        )

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.sparse.transpose(ctx.column_count) @ grad.contiguous(), None
