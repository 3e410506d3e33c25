"""A batch's feature maps, and the same values as one matrix with a row for each location.

B: images, C: channels, S: the locations of all levels of one image, level after level and row by row.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

import torch
from torch import Tensor

from ovd_model.core.structures import Features
from ovd_model.layers.sparse_matrix import SparseMatrix


class FeatureMaps(Features):
    """`levels` are channels-last, and all have the same number of channels."""

    def __init__(self, levels: dict[str, Tensor], image_sizes: list[tuple[int, int]]) -> None:
        super().__init__(levels, image_sizes)
        self.shapes = tuple((x.shape[2], x.shape[3]) for x in levels.values())
        *offsets, self.location_count = accumulate((height * width for height, width in self.shapes), initial=0)
        layout = torch.tensor([offsets, *zip(*self.shapes, strict=True)])
        self.layout = layout.to(next(iter(levels.values())).device, non_blocking=True)  # [3, levels]: offset, H, W

    @cached_property
    def flattened(self) -> Tensor:
        """[B·S, C]."""
        return flatten_levels(list(self.levels.values()))

    def gather_windows(self, image_indices: Tensor, locations: Tensor) -> Tensor:
        """Gather the zero-padded 3×3 window around each of N locations.

        Args:
            image_indices: [N], the index in the batch of each location's image.
            locations: [N] indices among the locations of one image, each below S.

        Returns:
            [N, 3·3·C], ordered by window row, window column, then channel.
        """
        level = torch.bucketize(locations, self.layout[0], right=True) - 1
        offset, height, width = self.layout[:, level, None, None]
        steps = torch.arange(-1, 2, device=locations.device)
        cell = locations[:, None, None] - offset
        y = cell // width + steps[:, None]
        x = cell % width + steps
        is_inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        rows = image_indices[:, None, None] * self.location_count + offset + (y * width + x).where(is_inside, cell)
        output_rows = torch.arange(rows.numel(), device=rows.device)
        selection = SparseMatrix(rows.flatten(), is_inside.flatten(), output_rows, output_rows)
        return (selection @ self.flattened).view(len(locations), 9 * self.flattened.shape[1])


def flatten_levels(levels: list[Tensor]) -> Tensor:
    """Return `levels`, each [B, C, H, W], as one [B·S, C] matrix ordered by image, level, row, then column."""
    rows = [x.permute(0, 2, 3, 1).flatten(1, 2) for x in levels]
    return (torch.cat(rows, dim=1) if len(rows) > 1 else rows[0]).flatten(0, 1)


def get_image_indices(boxes: Sequence[Tensor]) -> Tensor:
    """Return the image index of each row of `torch.cat(boxes)`, where `boxes` has a tensor for each image."""
    indices = torch.cat([torch.full([len(image_boxes)], index) for index, image_boxes in enumerate(boxes)])
    return indices.to(boxes[0].device, non_blocking=True)
