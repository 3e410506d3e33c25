"""OWL-ViT's image encoder and box head, on images up to the 768 px that it was trained on.

A smaller image takes the bottom right corner of the position embedding grid. That is far more accurate than
interpolating the embeddings.

B: images, L: tokens, W: width.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import box_convert

from ovd.pipeline.kernels.pixels import normalize_images
from ovd.pipeline.kernels.transformer import QUICK_GELU
from ovd.pipeline.runtime.hardware import Hardware
from ovd_model.architectures.dense_vit.config import GRID_SIZE, PATCH_SIZE, DenseVitConfig

# CLIP's, for pixels from 0 to 1.
PIXEL_MEAN = (0.48145466, 0.4578275, 0.40821073)
PIXEL_STD = (0.26862954, 0.26130258, 0.27577711)
# The fraction of its gradient that a box's side keeps outside the image, so that it can move back in. With all of it,
# a box that is centered on the image's edge could not grow.
CLIPPED_SIDE_GRADIENT = 0.1


class EncodedImage(NamedTuple):
    features: Tensor  # [rows, columns, W]
    boxes: Tensor  # [rows, columns, 4] in pixels, clipped to the image


class TransformerBlock(nn.Module):
    """A pre-norm block with QuickGELU, from [B, L, W] to [B, L, W]."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1 = nn.LayerNorm(width)
        self.norm2 = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.fc1 = nn.Linear(width, 4 * width)
        self.fc2 = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        """Return the [B, L, W] tokens `x` after self-attention and the MLP, each with a residual connection."""
        query, key, value = self.qkv(self.norm1(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))
        # QuickGELU(h) = SiLU(k·h) / k. The factors scale the weights, which are smaller than a batch's activations.
        hidden = F.silu(F.linear(self.norm2(x), QUICK_GELU * self.fc1.weight, QUICK_GELU * self.fc1.bias))
        return x + F.linear(hidden, self.fc2.weight / QUICK_GELU, self.fc2.bias)


class ImageEncoder(nn.Module):
    """Its parameters are uninitialized until weights are loaded, because drawing random ones takes a second."""

    box_bias: Tensor

    def __init__(self, config: DenseVitConfig) -> None:
        super().__init__()
        width = config.width
        with torch.device("meta"):
            self.patch = nn.Linear(PATCH_SIZE * PATCH_SIZE * 3, width, bias=False)
            self.class_token = nn.Parameter(torch.empty(1, 1, width))
            self.positions = nn.Parameter(torch.empty(GRID_SIZE, GRID_SIZE, width))
            self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
            self.blocks = nn.ModuleList(TransformerBlock(width, config.heads) for _ in range(config.depth))
            self.box_head = nn.ModuleList(nn.Linear(width, out_features) for out_features in (width, width, 4))
        self.to_empty(device="cpu")
        self.register_buffer("box_bias", _compute_box_bias(), persistent=False)

    @property
    def hardware(self) -> Hardware:
        return Hardware(self.positions.device, "fp32")

    def forward(self, images: Sequence[Tensor]) -> list[EncodedImage]:
        """Encode [3, H, W] RGB uint8 images of one size, whose sides are multiples of the patch size."""
        return list(map(EncodedImage, *self.encode_batch(images)))

    def encode_batch(self, images: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the [B, rows, columns, W] features and [B, rows, columns, 4] boxes of `images`."""
        rows, columns = (side // PATCH_SIZE for side in images[0].shape[1:])
        input_norm, output_norm, merged_norm = self.norms
        pixels = normalize_images([image.permute(1, 2, 0) for image in images], PIXEL_MEAN, PIXEL_STD, self.hardware)
        patches = pixels.permute(0, 2, 3, 1).unflatten(1, (rows, PATCH_SIZE)).unflatten(3, (columns, PATCH_SIZE))
        x = self.embed_patches(patches.transpose(2, 3).flatten(3)) + self.positions[-rows:, -columns:]
        x = torch.cat([self.class_token.expand(len(x), -1, -1), x.flatten(1, 2)], dim=1)
        x = output_norm(self.run_blocks(input_norm(x)))
        features = merged_norm(x[:, 1:] * x[:, :1]).unflatten(1, (rows, columns))

        box_logits = self.box_head[-1](self.compute_box_hidden(features)) + self.box_bias[-rows:, -columns:]
        grid_boxes = box_convert(box_logits.sigmoid(), "cxcywh", "xyxy")  # as fractions of the whole grid
        # Stacked, so that a trace does not fix the size.
        size = torch.stack([torch.as_tensor(side) for side in (columns, rows) * 2]).to(grid_boxes) * PATCH_SIZE
        boxes = (grid_boxes - 1) * GRID_SIZE * PATCH_SIZE + size
        clipped = boxes.clamp(min=0).minimum(size)
        excess = boxes - clipped
        return features, clipped + CLIPPED_SIDE_GRADIENT * (excess - excess.detach())

    def embed_patches(self, patches: Tensor) -> Tensor:
        """Project `patches` to [B, rows, columns, W] embeddings.

        `patches` is [B, rows, columns, PATCH_SIZE² · 3]: each patch's normalized pixels in (y, x, channel) order.
        """
        return self.patch(patches)

    def run_blocks(self, x: Tensor) -> Tensor:
        """Return the [B, L, W] output of the transformer blocks for the [B, L, W] tokens `x`."""
        for block in self.blocks:
            x = block(x)
        return x

    def compute_box_hidden(self, features: Tensor) -> Tensor:
        """Map [B, rows, columns, W] `features` to the input of the box head's last layer, of the same shape."""
        return F.gelu(self.box_head[1](F.gelu(self.box_head[0](features))))


def _compute_box_bias() -> Tensor:
    """Return [24, 24, 4] logits of a box of a patch's size, centered on each patch's bottom right corner."""
    y, x = torch.meshgrid(*[torch.arange(1, GRID_SIZE + 1) / GRID_SIZE] * 2, indexing="ij")
    box = F.pad(torch.stack([x, y], dim=2), (0, 2), value=1 / GRID_SIZE)
    return (box + 1e-4).log() - (1e-4 - box).log1p()
