"""The size at which a detector sees an image, in training and in prediction."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from detectron2.data.transforms import ResizeShortestEdge
from PIL import Image, ImageOps
from torch import Tensor

from ovd.pipeline.images.resampling import resize_image


class Resizer(Protocol):
    """A frozen dataclass, which `model.json` stores as `test_size`."""

    def __call__(self, image: Image.Image, *, flip: bool = False) -> Tensor:
        """Return the resized, and with `flip` mirrored, RGB image as [3, H, W] uint8."""


@dataclass(frozen=True)
class ShortestEdgeResizer:
    """Scales the shorter side to `short_side` pixels, unless the longer one would exceed `long_side`."""

    short_side: int
    long_side: int

    def __call__(self, image: Image.Image, *, flip: bool = False) -> Tensor:
        height, width = ResizeShortestEdge.get_output_shape(image.height, image.width, self.short_side, self.long_side)
        return convert_to_tensor(
            resize_image(image, (max(width, 1), max(height, 1)), Image.Resampling.BILINEAR), flip=flip
        )


def convert_to_tensor(image: Image.Image, *, flip: bool) -> Tensor:
    """Return an RGB image as [3, H, W] uint8, mirrored if `flip`."""
    return torch.from_numpy(np.array(ImageOps.mirror(image) if flip else image)).permute(2, 0, 1)
