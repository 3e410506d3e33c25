"""Random windows of training images: crops, zoom-outs, and tiles of large images."""

import math
from collections.abc import Sequence
from statistics import median_low
from typing import NamedTuple

import numpy as np
from PIL import Image

from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.images.tiling import compute_tiles

ASPECT_RATIO_STEP = 4 / 3  # a window's aspect ratio is a power of this, so that inputs have few shapes
MIN_VISIBLE_FRACTION = 0.25  # of a box's area
OBJECT_WINDOW_PROBABILITY = 0.5  # that a tile is placed over an object, because most of a large image may be empty
MAX_OBJECT_OFFSET = 0.4  # of that object from the window's center, as a fraction of the window's side
PADDING_COLOR = (124, 116, 104)  # ImageNet's mean


class Window(NamedTuple):
    """A region in an image's pixels. It may extend beyond the image."""

    left: int
    top: int
    width: int
    height: int

    def crop_image(self, image: Image.Image) -> Image.Image:
        """Return the window's pixels of the RGB `image`, with `PADDING_COLOR` outside it."""
        if self == (0, 0, *image.size):
            return image
        cropped = Image.new("RGB", (self.width, self.height), PADDING_COLOR)
        cropped.paste(image, (-self.left, -self.top))
        return cropped

    def find_visible_boxes(self, corners: np.ndarray) -> np.ndarray:
        """Return an [N] mask of the [N, 4] (x1, y1, x2, y2) `corners` with `MIN_VISIBLE_FRACTION` in the window."""
        clipped = (corners - (self.left, self.top) * 2).clip(0, (self.width, self.height) * 2)
        visible_areas = (clipped[:, 2:] - clipped[:, :2]).prod(axis=1)
        return visible_areas > MIN_VISIBLE_FRACTION * (corners[:, 2:] - corners[:, :2]).prod(axis=1)


def sample_windows(
    images: Sequence[ImageInfo],
    object_boxes: Sequence[np.ndarray],
    *,
    zoom: tuple[float, float],
    tile_size: int | None,
    rng: np.random.Generator,
) -> list[Window]:
    """Return a random window of each image. All have one aspect ratio, so they resize to one shape.

    Args:
        images: the images of a micro-batch.
        object_boxes: for each image, the [N, 4] (x1, y1, x2, y2) boxes of its objects.
        zoom: the range of a log-uniform magnification. At 1, a window has the area of one of the image's tiles.
        tile_size: the argument of `compute_tiles`; with None, the only tile is the whole image.
        rng: draws the tiles, the magnifications and the positions.
    """
    tile_sizes = [[tile.size for tile in compute_tiles(image.width, image.height, tile_size)] for image in images]
    median_ratio = median_low(sizes[0][0] / sizes[0][1] for sizes in tile_sizes)
    aspect_ratio = ASPECT_RATIO_STEP ** round(math.log(median_ratio, ASPECT_RATIO_STEP))

    windows = []
    for image, boxes, sizes in zip(images, object_boxes, tile_sizes, strict=True):
        area = math.prod(sizes[rng.integers(len(sizes))]) / math.exp(rng.uniform(*np.log(zoom))) ** 2
        size = np.sqrt([area * aspect_ratio, area / aspect_ratio]).round().clip(min=1)
        image_size = np.array([image.width, image.height])
        margin = image_size - size
        if len(sizes) == 1:
            origin = rng.random(2) * margin
        else:
            origin = _sample_tile_center(image_size, size, boxes, rng) - size / 2
            origin = origin.clip(np.minimum(margin, 0), np.maximum(margin, 0))
        windows.append(Window(*origin.round().astype(int).tolist(), *size.astype(int).tolist()))
    return windows


def _sample_tile_center(
    image_size: np.ndarray, window_size: np.ndarray, boxes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    if len(boxes) and rng.random() < OBJECT_WINDOW_PROBABILITY:
        object_center = boxes[rng.integers(len(boxes))].reshape(2, 2).mean(axis=0)
        return object_center + rng.uniform(-MAX_OBJECT_OFFSET, MAX_OBJECT_OFFSET, 2) * window_size
    return rng.random(2) * image_size
