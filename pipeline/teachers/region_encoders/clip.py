"""CLIP's embeddings of image regions."""

import json
from collections.abc import Sequence

import numpy as np
import open_clip
import torch
from open_clip.transformer import QuickGELU, VisionTransformer
from PIL import Image
from torch import Tensor

from ovd.pipeline.images.resampling import resize_image
from ovd.pipeline.kernels import pixels
from ovd.pipeline.kernels.transformer import BlockWeights, FusedTransformer
from ovd.pipeline.runtime.hardware import Hardware
from ovd.pipeline.teachers.protocols import InferenceRequest


def crop_region(image: Image.Image, box: Sequence[float], side: int) -> Tensor:
    """Return [side, side, 3] bytes: the center of `box`, after its shorter side is scaled to `side` pixels.

    `box` is (x1, y1, x2, y2) in pixels. What lies outside the image is black.
    """
    x1, y1, x2, y2 = (int(value) for value in box)
    region = image.crop((x1, y1, max(x2, x1 + 1), max(y2, y1 + 1)))
    # Only the center is resampled: a sliver scaled whole would take gigabytes.
    window = []
    for length in region.size:
        scaled = int(side * length / min(region.size))
        start = round((scaled - side) / 2)
        window.append((start * length / scaled, (start + side) * length / scaled))
    (left, right), (top, bottom) = window
    resized = resize_image(region, (side, side), Image.Resampling.BICUBIC, box=(left, top, right, bottom))
    return pixels.to_tensor(resized)


class ClipRegionEncoder:
    """A `Teacher` whose query is a box as JSON, and whose output is its [D] embedding, not normalized."""

    cpu_batch_size = 4

    def __init__(self, clip: open_clip.CLIP, hardware: Hardware) -> None:
        self.image_encoder = clip.visual
        self.hardware = hardware
        self.precision = hardware.precision
        if _is_openais_vit(self.image_encoder):
            layers = self.image_encoder.transformer.resblocks
            blocks = [
                BlockWeights(
                    block.ln_1,
                    block.attn.in_proj_weight,
                    block.attn.in_proj_bias,
                    block.attn.out_proj,
                    block.ln_2,
                    block.mlp.c_fc,
                    block.mlp.c_proj,
                )
                for block in layers
            ]
            encoder = FusedTransformer(blocks, heads=layers[0].attn.num_heads, hardware=hardware, class_token_only=True)
            self.image_encoder.transformer = encoder
            self.precision = encoder.precision
        self.image_encoder.to(hardware.device, hardware.dtype)
        size = self.image_encoder.image_size
        self.side: int = size if isinstance(size, int) else size[0]

    def prepare(self, request: InferenceRequest) -> list[Tensor]:
        """Return a [side, side, 3] uint8 crop for each query of `request`, a JSON (x1, y1, x2, y2) box in pixels."""
        image = request.image_info.open()
        return [crop_region(image, json.loads(query), self.side) for query in request.queries]

    @torch.inference_mode()
    def run_inference(self, requests: Sequence[InferenceRequest], inputs: Sequence[list[Tensor]]) -> list[np.ndarray]:
        """Return an unnormalized [D] float32 embedding for each crop in `inputs`, in order. `requests` is unused."""
        config = self.image_encoder.preprocess_cfg
        crops = [region for regions in inputs for region in regions]
        batch = pixels.normalize_images(crops, config["mean"], config["std"], self.hardware)
        return list(self.image_encoder(batch).float().cpu().numpy())


def _is_openais_vit(image_encoder: torch.nn.Module) -> bool:
    """open_clip's QuickGELU ViTs all have OpenAI's plain blocks. Other image encoders run as open_clip wrote them."""
    return isinstance(image_encoder, VisionTransformer) and isinstance(
        image_encoder.transformer.resblocks[0].mlp.gelu, QuickGELU
    )
