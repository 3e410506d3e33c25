"""A large image of rectangles, and an exact detector for any crop of it."""

import numpy as np
import torch
from PIL import Image

from ovd.pipeline.images.decoding import ImageInfo

TILE_SIZE = 128
# A grid of small rectangles, many on a cut or in an overlap, and two that are larger than a tile.
SMALL_BOXES = [(left, top, left + 20, top + 14) for top in (0, 51, 90, 118) for left in range(0, 680, 47)]
BOXES = [*SMALL_BOXES, (10, 150, 160, 290), (170, 160, 700, 300)]


def draw_rectangles(directory):
    """Write the image, in which the rectangle at index i of `BOXES` has the gray level 255 - i."""
    image = Image.new("RGB", (700, 300))
    for index, box in enumerate(BOXES):
        image.paste((255 - index,) * 3, box)
    image.save(directory / "rectangles.png")
    return ImageInfo(directory, "rectangles.png", "", *image.size, True)


def find_rectangles(gray_levels):
    """Return the [N, 4] boxes of the visible parts in [H, W] `gray_levels`, and [N] scores in the order of `BOXES`."""
    levels = [level for level in np.unique(gray_levels)[::-1].tolist() if level]
    coordinates = (np.nonzero(gray_levels == level) for level in levels)
    boxes = [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] for rows, columns in coordinates]
    return torch.tensor(boxes).float().reshape(-1, 4), torch.tensor(levels).float() / 255
