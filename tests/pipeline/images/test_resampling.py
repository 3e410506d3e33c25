import hashlib

import numpy as np
import pytest
from PIL import Image

from ovd.pipeline.images.resampling import resize_image

# The SHA-256 prefixes of `Image.resize` in Pillow 12.3.
PILLOW_12_OUTPUTS = [
    ((70, 150), (60, 128), None, "7799c19e2a2b1b9e"),
    ((64, 48), (96, 96), None, "79b2807d65769b0c"),
    ((9, 33), (32, 32), (0, 12.2, 9, 21.2), "bf4affe9cc72a1b6"),
    ((2, 300), (32, 32), None, "2dcfd87e438ec9f7"),
]


@pytest.mark.parametrize(("input_size", "output_size", "box", "expected_digest"), PILLOW_12_OUTPUTS)
def test_resize_image_matches_pillow_12(input_size, output_size, box, expected_digest):
    width, height = input_size
    pixels = np.frombuffer(hashlib.shake_128(b"").digest(height * width * 3), np.uint8).reshape(height, width, 3)
    resized = resize_image(Image.fromarray(pixels), output_size, Image.Resampling.BICUBIC, box)
    assert hashlib.sha256(resized.tobytes()).hexdigest()[:16] == expected_digest
