"""Pixels are copied to the device as uint8 and converted to floats there."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ovd.pipeline.runtime.hardware import Hardware


def to_tensor(image: Image.Image) -> Tensor:
    """Return the [H, W, 3] uint8 pixels of an RGB image."""
    return torch.from_numpy(np.array(image))


def normalize_images(
    images: Sequence[Tensor], mean: Sequence[float], std: Sequence[float], hardware: Hardware
) -> Tensor:
    """Stack B [H, W, 3] uint8 images into a channels-last [B, 3, H, W] input in the hardware's dtype.

    `mean` and `std` have a value for each channel, on a scale from 0 to 1.
    """
    batch = torch.stack([image.to(hardware.device) for image in images]).float()
    # Whole rows of constants, because broadcasting over an axis of 3 is not vectorized.
    mean_row = 255 * batch.new_tensor(mean).repeat(batch.shape[2], 1)
    std_row = 255 * batch.new_tensor(std).repeat(batch.shape[2], 1)
    return batch.sub_(mean_row).div_(std_row).to(hardware.dtype).permute(0, 3, 1, 2)
