"""Cuts a large image into overlapping tiles, and decides which tile reports each box.

An object that is smaller than the overlap is whole in some tile. Larger objects come from levels of larger tiles, of
which the last is the whole image.
"""

import math
from numbers import Integral
from typing import NamedTuple

import numpy as np

from ovd.pipeline.runtime.errors import InputError

OVERLAP_FRACTION = 0.25  # the minimum, of a tile's side
MIN_TILED_SIDE_RATIO = 1.25  # an image side up to this multiple of the tile size is not cut
LEVEL_FACTOR = 4  # between the tile sizes of successive levels
BORDER_FRACTION = 0.01  # of a tile's side; a box that comes this near to a cut is taken to be truncated
CENTER_FRACTION = 0.08  # of a tile's side; a box whose center is this near to a cut is left to the neighboring tile
MIN_BOX_FRACTION = 0.2  # of the previous level's tile size; that level reports the smaller boxes
MIN_TILE_SIZE = 128  # in pixels, as for the setting `tile_size`
MAX_TILE_COUNT = 4096  # of one image; enough for the largest image that Pillow decodes, at any automatic tile size


class Tile(NamedTuple):
    """A region of an image, in its pixels."""

    box: tuple[int, int, int, int]  # (left, top, right, bottom)
    is_cut: tuple[bool, bool, bool, bool] = (False, False, False, False)  # whether each side lies inside the image
    min_box_side: float = 0  # the tile reports only boxes with a side of at least this length

    @property
    def size(self) -> tuple[int, int]:
        """(width, height)."""
        left, top, right, bottom = self.box
        return right - left, bottom - top

    def find_reported_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Return an [N] mask of the [N, 4] (x1, y1, x2, y2) `boxes`, in the image's pixels, that this tile reports.

        Neighboring tiles can both report an object, so NMS has to follow.
        """
        inward = np.array([1, 1, -1, -1]) / np.tile(self.size, 2)
        centers = np.tile((boxes[:, :2] + boxes[:, 2:]) / 2, 2)
        is_near = ((boxes - self.box) * inward < BORDER_FRACTION) | ((centers - self.box) * inward < CENTER_FRACTION)
        is_large = (boxes[:, 2:] - boxes[:, :2]).max(axis=1) >= self.min_box_side
        return is_large & ~(is_near & self.is_cut).any(axis=1)


def compute_tiles(width: int, height: int, tile_size: int | None) -> list[Tile]:
    """Return the tiles of all levels for an image of `width` × `height` pixels, finest first.

    The last is the whole image. It is the only one if `tile_size`, the finest tiles' side, is None or near its size.

    Raises:
        InputError: If there would be more than `MAX_TILE_COUNT` tiles.
    """
    min_box_side = 0.0
    tiles = []
    for side in _list_level_sides(width, height, tile_size):
        tiles += [
            Tile((left, top, right, bottom), (left > 0, top > 0, right < width, bottom < height), min_box_side)
            for top, bottom in _split_axis(height, side)
            for left, right in _split_axis(width, side)
        ]
        min_box_side = MIN_BOX_FRACTION * side
    return tiles


def count_image_tiles(width: int, height: int, tile_size: int | None) -> int:
    """Return the length of `compute_tiles(width, height, tile_size)`, or raise its error, without building it."""
    return _count_level_tiles(width, height, _list_level_sides(width, height, tile_size))


def override_tile_size(model_tile_size: int | None, tile_size: int | None) -> int | None:
    """Return the tile size to predict with, in pixels, or None for whole images.

    Args:
        model_tile_size: the one that the model was trained with.
        tile_size: the user's choice: None for the model's, 0 for whole images, or at least `MIN_TILE_SIZE`.
    """
    if tile_size is None:
        return model_tile_size
    if isinstance(tile_size, bool) or not isinstance(tile_size, Integral) or (tile_size and tile_size < MIN_TILE_SIZE):
        raise InputError(
            f"tile_size (--tile-size) should be 0 for whole images, or a whole number of pixels from {MIN_TILE_SIZE}, "
            f"not {tile_size!r}."
        )
    return int(tile_size) or None


def _list_level_sides(width: int, height: int, tile_size: int | None) -> list[int]:
    sides = [tile_size or max(width, height)]
    while max(width, height) > MIN_TILED_SIDE_RATIO * sides[-1]:
        sides.append(LEVEL_FACTOR * sides[-1])
    tile_count = _count_level_tiles(width, height, sides)
    if tile_count > MAX_TILE_COUNT:
        raise InputError(
            f"An image of {width}×{height} pixels has {tile_count} tiles of {tile_size} pixels, and the maximum is "
            f"{MAX_TILE_COUNT}. Raise tile_size (--tile-size in `ovd predict`), or split the image."
        )
    return sides


def _count_level_tiles(width: int, height: int, sides: list[int]) -> int:
    return sum((_count_strides(width, side) + 1) * (_count_strides(height, side) + 1) for side in sides)


def _count_strides(length: int, side: int) -> int:
    if length <= MIN_TILED_SIDE_RATIO * side:
        return 0
    return math.ceil((length - side) / ((1 - OVERLAP_FRACTION) * side))


def _split_axis(length: int, side: int) -> list[tuple[int, int]]:
    stride_count = _count_strides(length, side)
    if not stride_count:
        return [(0, length)]
    starts = [round(index * (length - side) / stride_count) for index in range(stride_count + 1)]
    return [(start, start + side) for start in starts]
