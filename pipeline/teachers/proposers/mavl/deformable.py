"""Multi-scale deformable attention (Zhu et al., 2021) for one image, with no compiled extension.

S: cells of all levels, row by row and level after level. Q: queries. Points are (x, y) in [0, 1]².
"""

from itertools import accumulate

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDTH = 256
HEADS = 8
LEVELS = 4
SAMPLES_PER_LEVEL = 4
CPU_QUERIES = 1024  # at a time, so that their indexes stay in the cache

type Shapes = list[tuple[int, int]]  # each level's height and width


def sample_features(values: Tensor, shapes: Shapes, reference: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
    """Compute, for each query and head, a weighted sum of bilinear samples that are zero outside the maps.

    A bilinear sample is itself a weighted sum of four cells, so the whole is one `embedding_bag`, which never builds
    the [Q, 256, 16] tensor that `grid_sample` would.

    Args:
        values: [S, 256] features of all levels.
        shapes: each level's (height, width) in cells.
        reference: [Q, 2] reference points as (x, y) in [0, 1].
        offsets: [Q, heads, levels, points, 2] as (x, y) from the reference point, in cells of each level.
        weights: [Q, heads, levels, points] attention weights.

    Returns:
        [Q, 256] in fp32, with the heads concatenated.
    """
    maps = values.split([height * width for height, width in shapes])
    # A border of zeros, one cell before and two after, holds every corner of a clamped point.
    padded = [F.pad(cells.unflatten(0, shape), (0, 0, 1, 2, 1, 2)) for cells, shape in zip(maps, shapes, strict=True)]
    table = torch.cat([level.flatten(0, 1) for level in padded]).float().view(-1, WIDTH // HEADS)

    def expand_per_sample(level_constants: list[int]) -> Tensor:
        return reference.new_tensor(level_constants).repeat_interleave(SAMPLES_PER_LEVEL).repeat(HEADS)

    heights = expand_per_sample([h for h, _ in shapes])
    widths = expand_per_sample([w for _, w in shapes])
    starts = expand_per_sample([0, *accumulate(len(level) * level.shape[1] for level in padded[:-1])])
    head = torch.arange(HEADS, device=table.device, dtype=torch.int32).repeat_interleave(LEVELS * SAMPLES_PER_LEVEL)
    first = starts.int() * HEADS + head
    row = (widths.int() + 3) * HEADS

    def gather(points: Tensor, offset: Tensor, weight: Tensor) -> Tensor:
        x = (points[:, :1] * widths + 0.5 + offset[..., 0]).clamp_(min=0).minimum(widths + 1)
        y = (points[:, 1:] * heights + 0.5 + offset[..., 1]).clamp_(min=0).minimum(heights + 1)
        corner = first + y.int() * row + x.int() * HEADS
        right = x.frac_()
        lower = weight * y.frac_()
        upper = weight - lower
        cells = (corner, corner + HEADS, corner + row, corner + (row + HEADS))
        fractions = (upper - upper * right, upper * right, lower - lower * right, lower * right)
        index, fraction = (
            torch.cat([corner_tensor.view(-1, LEVELS * SAMPLES_PER_LEVEL) for corner_tensor in four], dim=1)
            for four in (cells, fractions)
        )
        return F.embedding_bag(index, table, mode="sum", per_sample_weights=fraction).view(-1, WIDTH)

    size = CPU_QUERIES if table.is_cpu else len(reference)
    chunks = (tensor.split(size) for tensor in (reference, offsets.flatten(1, 3), weights.flatten(1)))
    return torch.cat([gather(*chunk) for chunk in zip(*chunks, strict=True)])


class DeformableAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.sampling_offsets = nn.Linear(WIDTH, HEADS * LEVELS * SAMPLES_PER_LEVEL * 2)
        self.attention_weights = nn.Linear(WIDTH, HEADS * LEVELS * SAMPLES_PER_LEVEL)
        self.value_proj = nn.Linear(WIDTH, WIDTH)
        self.output_proj = nn.Linear(WIDTH, WIDTH)

    def forward(self, queries: Tensor, reference: Tensor, cells: Tensor, shapes: Shapes) -> Tensor:
        """Attend to points that each query samples around its reference point.

        Args:
            queries: [Q, 256], from which the sampling offsets and attention weights are predicted.
            reference: [Q, 2] reference points as (x, y) in [0, 1].
            cells: [S, 256] features of all levels.
            shapes: each level's (height, width) in cells.

        Returns:
            [Q, 256] attention output.
        """
        offsets = self.sampling_offsets(queries).view(-1, HEADS, LEVELS, SAMPLES_PER_LEVEL, 2)
        weights = (
            self.attention_weights(queries).view(-1, HEADS, LEVELS * SAMPLES_PER_LEVEL).softmax(-1, dtype=torch.float32)
        )
        sampled = sample_features(
            self.value_proj(cells), shapes, reference, offsets, weights.view(-1, HEADS, LEVELS, SAMPLES_PER_LEVEL)
        )
        return self.output_proj(sampled)
