"""Aligned RoIAlign with adaptive sampling, for all levels and images at once, as a sparse matrix.

A bin is the mean of a grid of bilinear samples, so its weight on a cell is a weight along x times one along y.
R: boxes, P: bins along a side, G: the maximum samples along a side of any bin. An axis of size 2 is x, then y.
"""

import math
from dataclasses import dataclass

import torch
from detectron2.modeling.poolers import assign_boxes_to_levels
from detectron2.structures import Boxes
from torch import Tensor

from ovd_model.layers.feature_maps import FeatureMaps
from ovd_model.layers.sparse_matrix import SparseMatrix

# FPN's Eq. 1.
CANONICAL_SIZE = 224
CANONICAL_LEVEL = 4


@dataclass(frozen=True, kw_only=True)
class SparseRoiAlign:
    output_size: int  # bins along a side
    strides: tuple[int, ...]  # of the levels that are pooled from, which are the first of the feature maps
    bin_step: int = 1  # only every bin_step-th bin along each side is computed

    @property
    def bin_count(self) -> int:
        """P."""
        return math.ceil(self.output_size / self.bin_step)

    def __call__(self, maps: FeatureMaps, image_indices: Tensor, boxes: Tensor) -> Tensor:
        """Pool [R, 4] `boxes`, each from the image at its index, into a channels-last [R, C, P, P]."""
        return self.unflatten_bins(self.build_matrix(maps, image_indices, boxes) @ maps.flattened)

    def assign_levels(self, boxes: Tensor) -> Tensor:
        """Return the index into `strides` of the level that each of [R, 4] `boxes` is pooled from."""
        min_level = int(math.log2(self.strides[0]))
        max_level = int(math.log2(self.strides[-1]))
        return assign_boxes_to_levels([Boxes(boxes)], min_level, max_level, CANONICAL_SIZE, CANONICAL_LEVEL)

    def build_matrix(self, maps: FeatureMaps, image_indices: Tensor, boxes: Tensor) -> SparseMatrix:
        """Build the sparse matrix that pools `boxes`.

        Args:
            maps: the feature maps of B images, with S locations per image.
            image_indices: [R], the index in the batch of each box's image.
            boxes: [R, 4] (x1, y1, x2, y2) in resized pixels.

        Returns:
            The [R·P·P, B·S] matrix that maps `maps.flattened` to the [R·P·P, C] bins.
        """
        level = self.assign_levels(boxes).clamp_(0, len(self.strides) - 1)  # a non-finite box has no level
        level_offset, height, width = maps.layout[:, level]
        corners = (boxes.nan_to_num(0, 0, 0) / (self.strides[0] << level)[:, None] - 0.5).view(-1, 2, 2)
        bin_size = (corners[:, 1] - corners[:, 0]) / self.output_size  # [R, 2]
        sample_counts = bin_size.ceil().clamp_(min=0)
        map_size = torch.stack([width, height], dim=1)
        cell_counts = (sample_counts.long() + 1).minimum(map_size)  # that a bin can touch
        area = cell_counts.prod(dim=1)
        max_samples, element_count = torch.stack([sample_counts.max().long(), area.sum() * self.bin_count**2]).tolist()
        first_cell, weights = self._compute_axis_weights(
            corners[:, 0], bin_size, sample_counts, map_size, cell_counts, max_samples
        )

        # For each bin: its first element and location, its width and its map's, and the offsets of its weights.
        weight_offset = torch.arange(first_cell.numel(), device=boxes.device).view_as(first_cell) * weights.shape[-1]
        origin = (image_indices * maps.location_count + level_offset)[:, None, None]
        location = origin + first_cell[:, 1, :, None] * width[:, None, None] + first_cell[:, 0, None]
        counts = area.repeat_interleave(self.bin_count**2)
        columns = (
            (counts.cumsum(0) - counts).view_as(location),
            location,
            cell_counts[:, :1, None],
            width[:, None, None],
            weight_offset[:, 0, None],
            weight_offset[:, 1, :, None],
        )
        bin_table = torch.stack(torch.broadcast_tensors(*columns)).flatten(1).int()
        bin_indices = torch.repeat_interleave(counts.int(), output_size=element_count)
        first_element, location, bin_width, map_width, x_offset, y_offset = bin_table.index_select(1, bin_indices)
        index_in_bin = torch.arange(element_count, device=boxes.device, dtype=torch.int32) - first_element
        y = index_in_bin // bin_width
        x = index_in_bin - y * bin_width
        weight = weights.view(-1).index_select(0, x_offset + x) * weights.view(-1).index_select(0, y_offset + y)
        return SparseMatrix(location + y * map_width + x, weight, bin_indices, bin_table[0])

    def unflatten_bins(self, bins: Tensor) -> Tensor:
        """Return a channels-last [R, C, P, P] view of the [R·P·P, C] `bins`."""
        return bins.view(-1, self.bin_count, self.bin_count, bins.shape[1]).permute(0, 3, 1, 2)

    def _compute_axis_weights(
        self,
        origin: Tensor,
        bin_size: Tensor,
        sample_counts: Tensor,
        map_size: Tensor,
        cell_counts: Tensor,
        max_samples: int,
    ) -> tuple[Tensor, Tensor]:
        """Return each bin's first cell, [R, 2, P], and its weights from there on, [R, 2, P, G + 2]."""
        origin, bin_size, sample_counts, map_size, cell_counts = (
            x[..., None, None] for x in (origin, bin_size, sample_counts, map_size, cell_counts)
        )
        bins = torch.arange(0, self.output_size, self.bin_step, device=origin.device)[:, None]
        samples = torch.arange(max(max_samples, 1), device=origin.device)
        divisor = sample_counts.clamp(min=1)
        coordinates = origin + bins * bin_size + (samples + 0.5) * bin_size / divisor
        sample_weight = ((samples < sample_counts) & (coordinates >= -1) & (coordinates <= map_size)) / divisor
        coordinates = coordinates.clamp_(min=0).minimum(map_size - 1)
        first_cell = coordinates[..., :1].long().minimum(map_size - cell_counts)
        lower_cell = (coordinates.long() - first_cell).clamp_(0, max_samples)
        upper_weight = sample_weight * coordinates.frac()
        weights = coordinates.new_zeros(*coordinates.shape[:3], max_samples + 2)
        weights.scatter_add_(3, lower_cell, sample_weight - upper_weight)
        weights.scatter_add_(3, lower_cell + 1, upper_weight)
        return first_cell[..., 0], weights
