"""The layers and position encoding of MAVL's Deformable DETR, for one unpadded image."""

import math

import torch
from torch import Tensor, nn

from ovd.pipeline.teachers.proposers.mavl.deformable import HEADS, WIDTH, DeformableAttention, Shapes

FEED_FORWARD_DIM = 1024


def encode_sine_positions(height: int, width: int, device: torch.device) -> Tensor:
    """Return the [height · width, 256] position encoding of a `height` by `width` grid, row by row, on `device`.

    The first 128 channels encode y and the rest x. Unlike Deformable DETR's, it has no half-pixel shift.
    """
    periods = 10000 ** (torch.arange(WIDTH // 4, device=device) / (WIDTH // 4))

    def encode(length: int) -> Tensor:
        angles = (torch.arange(1, length + 1, device=device) / (length + 1e-6) * 2 * math.pi)[:, None] / periods
        return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)

    return torch.cat([encode(height).repeat_interleave(width, dim=0), encode(width).repeat(height, 1)], dim=1)


def compute_cell_centers(height: int, width: int, device: torch.device) -> Tensor:
    """Return the [height · width, 2] cell centers of a grid as (x, y) in [0, 1], row by row, on `device`."""
    ys, xs = ((torch.arange(length, device=device) + 0.5) / length for length in (height, width))
    return torch.cartesian_prod(ys, xs).flip(1)


class _Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear1 = nn.Linear(WIDTH, FEED_FORWARD_DIM)
        self.linear2 = nn.Linear(FEED_FORWARD_DIM, WIDTH)
        self.norm1 = nn.LayerNorm(WIDTH)
        self.norm2 = nn.LayerNorm(WIDTH)

    def feed_forward(self, x: Tensor) -> Tensor:
        return self.linear2(self.linear1(x).relu_())


class EncoderLayer(_Layer):
    def __init__(self) -> None:
        super().__init__()
        self.self_attn = DeformableAttention()

    def forward(self, cells: Tensor, position: Tensor, centres: Tensor, shapes: Shapes) -> Tensor:
        """Apply deformable self-attention and the feed-forward network.

        Args:
            cells: [S, 256] features of all levels, row by row and level after level.
            position: [S, 256] position encoding, added to the attention queries.
            centres: [S, 2] cell centers as (x, y) in [0, 1].
            shapes: each level's (height, width) in cells.

        Returns:
            [S, 256] updated features.
        """
        cells = self.norm1(cells + self.self_attn(cells + position, centres, cells, shapes))
        return self.norm2(cells + self.feed_forward(cells))


class DecoderLayer(_Layer):
    def __init__(self) -> None:
        super().__init__()
        self.self_attn = nn.MultiheadAttention(WIDTH, HEADS)
        self.cross_attn = DeformableAttention()
        self.norm3 = nn.LayerNorm(WIDTH)

    def forward(self, state: Tensor, position: Tensor, reference: Tensor, memory: Tensor, shapes: Shapes) -> Tensor:
        """Apply self-attention, deformable cross-attention to `memory`, and the feed-forward network.

        Args:
            state: [Q, 256] object states.
            position: [Q, 256] position embedding of the object queries.
            reference: [Q, 2] reference points as (x, y) in [0, 1].
            memory: [S, 256] encoder output for the cells of all levels.
            shapes: each level's (height, width) in cells.

        Returns:
            [Q, 256] updated object states.
        """
        placed = state + position
        state = self.norm2(state + self.self_attn(placed, placed, state, need_weights=False)[0])  # norm2 comes first
        state = self.norm1(state + self.cross_attn(state + position, reference, memory, shapes))
        return self.norm3(state + self.feed_forward(state))
