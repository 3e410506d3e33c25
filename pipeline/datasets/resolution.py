"""Chooses the patch count and the tile size at which the median training box spans about 1.75 patches."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ovd.pipeline.images.tiling import MIN_TILED_SIDE_RATIO
from ovd.pipeline.storage.columns import convert_to_matrix
from ovd.pipeline.storage.resolution import Resolution

PATCHES_PER_BOX_SIDE = 1.75
# Few values, so that adding images rarely changes the choice. A new tile size runs the teacher again.
PATCH_COUNTS = (180, 300, 576)
TILE_SIZES = (384, 544, 768, 1088, 1536, 2176, 3072)
MAX_UNTILED_PATCHES = 2 * PATCH_COUNTS[-1]  # data that calls for more is tiled


class MedianBox(NamedTuple):
    """Medians over the training boxes. A box's size is the square root of its area."""

    pixel_size: float
    relative_size: float  # as a fraction of its image's size
    image_long_side: float  # in pixels


def measure_median_box(boxes: pa.Table, images: pa.Table) -> MedianBox | None:
    """Return the medians of `boxes`, without crowds, or None if there is no such box.

    `boxes` and `images` are the manifest's `train_boxes` and `train_images`.
    """
    boxes = boxes.filter(~pc.field("crowd"))
    if not len(boxes):
        return None
    corners = convert_to_matrix(boxes["box"], 4)
    sizes = np.sqrt((corners[:, 2:] - corners[:, :2]).prod(axis=1)).clip(min=1)
    image_indices = pc.index_in(boxes["image"], images["image"].combine_chunks()).to_numpy()
    image_sides = np.column_stack([images["width"], images["height"]])[image_indices].astype(np.float64)
    columns = (sizes, sizes / np.sqrt(image_sides.prod(axis=1)), image_sides.max(axis=1))
    return MedianBox(*(float(np.median(column)) for column in columns))


def choose_resolution(median_box: MedianBox | None) -> Resolution:
    """Return the resolution for `median_box`. Without boxes it is the teacher's: 576 patches of the whole image."""
    if median_box is None:
        return Resolution(PATCH_COUNTS[-1], None)
    required_patches = (PATCHES_PER_BOX_SIDE / median_box.relative_size) ** 2
    patches = _find_nearest(required_patches, PATCH_COUNTS)
    tile_size = _find_nearest(math.sqrt(patches) * median_box.pixel_size / PATCHES_PER_BOX_SIDE, TILE_SIZES)
    is_tiled = required_patches > MAX_UNTILED_PATCHES and median_box.image_long_side > MIN_TILED_SIDE_RATIO * tile_size
    return Resolution(patches, tile_size if is_tiled else None)


def describe_resolution(resolution: Resolution, median_box: MedianBox | None) -> str:
    """Return a sentence that gives `resolution`, the `median_box` that it follows from, and the overriding settings."""
    reason = "There is no training box"
    if median_box:
        reason = f"The median box is {median_box.pixel_size:.0f} px, {median_box.relative_size:.1%} of its image's size"
    return f"{reason}, so auto means batches.patches: {resolution.patches}, tile_size: {resolution.tile_size or 'null'}"


def _find_nearest(value: float, choices: Sequence[int]) -> int:
    return min(choices, key=lambda choice: abs(math.log(choice / value)))
