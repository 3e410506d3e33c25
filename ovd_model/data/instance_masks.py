"""The ground-truth masks of an image in a batch, and the mask targets of its RoIs."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from detectron2.structures.masks import rasterize_polygons_within_box
from torch import Tensor
from torchvision.ops import roi_align
from torchvision.transforms.v2.functional import crop

from ovd.pipeline.images import masks
from ovd_model.data.cropping import Window

type Shape = list[np.ndarray] | Tensor | None  # polygons, a bitmap at the image's original scale, or no mask


@dataclass(frozen=True)
class InstanceMasks:
    shapes: list[Shape]  # for each ground-truth box
    image_size: tuple[int, int]  # (height, width) after resizing, to which polygons are scaled

    @classmethod
    def from_stored(cls, stored_masks: list[str | None], window: Window, size: tuple[int, int], flip: bool) -> Self:
        """Parse the manifest's masks for one resized image.

        Args:
            stored_masks: for each ground-truth box, its serialized mask in original-image pixels, or None.
            window: the region of the image that was resized.
            size: its (height, width) after resizing.
            flip: whether the image was flipped horizontally, in which case the masks are too.

        Returns:
            The masks, with polygons scaled to `size` and bitmaps at the size of `window`.
        """
        scale = np.array([size[1] / window.width * (-1 if flip else 1), size[0] / window.height])
        origin = (window.left, window.top)

        def transform_mask(stored_mask: str | None) -> Shape:
            parsed = masks.parse_mask(stored_mask) if stored_mask else None
            if isinstance(parsed, dict):
                bitmap = torch.from_numpy(masks.decode_mask(parsed))
                bitmap = crop(bitmap[None], window.top, window.left, window.height, window.width)[0]  # pads with zeros
                return bitmap.flip(1) if flip else bitmap
            if not parsed:
                return None
            return [((polygon.reshape(-1, 2) - origin) * scale + (size[1] * flip, 0)).ravel() for polygon in parsed]

        return cls(list(map(transform_mask, stored_masks)), size)

    def crop_and_resize(self, gt_index: int, box: np.ndarray, side: int) -> Tensor | None:
        """Crop an object's mask to a box and resize it to a square.

        Args:
            gt_index: the object's index in `shapes`.
            box: [4] (x1, y1, x2, y2) in the pixels of the resized image.
            side: the height and width of the result.

        Returns:
            A [side, side] boolean mask, or None if the object has no mask or `gt_index` is negative or out of range.
        """
        shape = self.shapes[gt_index] if 0 <= gt_index < len(self.shapes) else None
        if isinstance(shape, Tensor):
            scale = np.tile(np.divide(shape.shape, self.image_size)[::-1], 2)
            window = torch.tensor(box * scale, dtype=torch.float32)[None]
            return roi_align(shape[None, None].float(), [window], side, aligned=True)[0, 0] >= 0.5
        return None if shape is None else rasterize_polygons_within_box(shape, box, side)
