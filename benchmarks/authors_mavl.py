"""MAVL as its authors run it without their CUDA extension: the baseline for speed, and an oracle for tests."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ovd.pipeline.teachers.proposers.mavl.deformable import HEADS, Shapes


def sample_by_grid(features: Tensor, shapes: Shapes, reference: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
    """`deformable.sample_features`, by `grid_sample` on each level."""
    total = []
    for level, (cells, (height, width)) in enumerate(
        zip(features.split([h * w for h, w in shapes]), shapes, strict=True)
    ):
        maps = cells.T.reshape(HEADS, -1, height, width)
        locations = reference[:, None, None] + offsets[:, :, level] / reference.new_tensor([width, height])
        samples = F.grid_sample(maps, 2 * locations.transpose(0, 1) - 1, align_corners=False)  # [heads, 32, Q, points]
        total.append((samples * weights[:, :, level].transpose(0, 1)[:, None]).sum(dim=3))
    return torch.stack(total).sum(dim=0).flatten(0, 1).T
