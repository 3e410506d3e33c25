"""Resizes an image to a whole number of patches."""

import math
from dataclasses import dataclass

from PIL import Image
from torch import Tensor

from ovd.pipeline.images.resampling import resize_image
from ovd_model.architectures.dense_vit.config import GRID_SIZE, PATCH_SIZE
from ovd_model.core.resizing import convert_to_tensor


@dataclass(frozen=True)
class PatchGridResizer:
    """Resizes to at most `patches` patches, near the image's aspect ratio, so all images cost about the same."""

    patches: int

    def __call__(self, image: Image.Image, *, flip: bool = False) -> Tensor:
        aspect_ratio = min(image.size) / max(image.size)
        short_patches = max(round(min(math.sqrt(self.patches * aspect_ratio), GRID_SIZE * aspect_ratio)), 1)
        short_side = PATCH_SIZE * short_patches
        long_side = PATCH_SIZE * min(self.patches // short_patches, GRID_SIZE)
        size = (long_side, short_side) if image.width > image.height else (short_side, long_side)
        return convert_to_tensor(resize_image(image, size, Image.Resampling.BICUBIC), flip=flip)


def create_resizer(short_side: int, long_side: int) -> PatchGridResizer:
    """Return the resizer whose patches cover the area of `short_side` × `long_side` pixels."""
    return PatchGridResizer(short_side * long_side // PATCH_SIZE**2)
