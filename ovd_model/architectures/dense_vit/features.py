"""A batch's patches as one padded feature map, with the box that each patch predicts.

B: images, S: patches of the padded grid, W: width.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ovd_model.architectures.dense_vit.config import PATCH_SIZE
from ovd_model.architectures.dense_vit.encoder import EncodedImage
from ovd_model.layers.feature_maps import FeatureMaps, get_image_indices


class PatchFeatures(FeatureMaps):
    """In fp32, because the heads that read it are small."""

    def __init__(self, images: list[EncodedImage]) -> None:
        grids = [image.boxes.shape[:2] for image in images]
        features = _stack_padded([image.features for image in images]).float()
        boxes = _stack_padded([image.boxes for image in images])
        image_sizes = [(PATCH_SIZE * rows, PATCH_SIZE * columns) for rows, columns in grids]
        super().__init__({"patches": features.permute(0, 3, 1, 2)}, image_sizes)
        self.unpadded_features = [image.features for image in images]  # [rows, columns, W] each
        self.tokens = features.flatten(1, 2)  # [B, S, W]
        self.boxes = boxes.flatten(1, 2)  # [B, S, 4]
        # [B, S], false for padding and for boxes that lie outside the image.
        self.is_valid = (self.boxes[..., 2:] > self.boxes[..., :2]).all(dim=2)

    def gather_tokens(self, patch_indices: list[Tensor]) -> Tensor:
        """Return the [N, W] features of the patches at `patch_indices`, which has a tensor for each image."""
        return self.tokens[get_image_indices(patch_indices), torch.cat(patch_indices)]

    def gather_classifier_inputs(self, patch_indices: list[Tensor]) -> Tensor:
        """Return the [N, W] features that classify the boxes of the patches at `patch_indices`.

        `patch_indices` has a tensor of indices into S for each image. The result equals that of `gather_tokens`, except
        for boxes that cover the whole image; see `merge_whole_image_patches`.
        """
        pairs = zip(self.find_classifying_patches(), patch_indices, strict=True)
        return self.gather_tokens([sources[indices] for sources, indices in pairs])

    def find_classifying_patches(self) -> Tensor:
        """Return the [B, S] index of the patch whose features classify each patch's box."""
        sizes = torch.tensor(self.image_sizes).to(self.boxes.device, non_blocking=True)
        return merge_whole_image_patches(self.boxes.detach(), sizes)

    def compute_patch_extents(self) -> Tensor:
        """Return the [S, 4] squares of pixels that the patches cover."""
        [(rows, columns)] = self.shapes
        corners = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1).to(self.boxes)
        return PATCH_SIZE * torch.cat([corners, corners + 1], dim=1)


def _stack_padded(grids: list[Tensor]) -> Tensor:
    """Stack [rows, columns, channels] `grids`, with zeros below and to the right of the smaller ones."""
    rows, columns, _ = map(max, zip(*(grid.shape for grid in grids), strict=True))
    return torch.stack([F.pad(grid, (0, 0, 0, columns - grid.shape[1], 0, rows - grid.shape[0])) for grid in grids])


def merge_whole_image_patches(boxes: Tensor, image_sizes: Tensor) -> Tensor:
    """Return, for [B, S, 4] `boxes`, the [B, S] index of the patch whose features classify each.

    That is the box's own patch. But several boxes can be clipped to the whole of their image, whose (height, width) is
    in the [B, 2] `image_sizes`. They are then one region, which the first of them classifies. Stored models were
    trained and scored that way.
    """
    whole_image = torch.cat([torch.zeros_like(image_sizes), image_sizes.flip(1)], dim=1).to(boxes.dtype)
    is_whole_image = (boxes - whole_image[:, None]).abs().sum(dim=2) == 0
    first_index = is_whole_image.int().argmax(dim=1, keepdim=True)
    return torch.where(is_whole_image, first_index, torch.arange(boxes.shape[1], device=boxes.device))
