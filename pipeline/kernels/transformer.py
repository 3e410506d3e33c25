"""CLIP's transformer blocks for inference. The image encoders of OWL-ViT and CLIP share them.

Three exact rewrites leave only matrix products and LayerNorms without affine parameters:
- each LayerNorm's scale and shift, and attention's 1/√d, are folded into the next layer;
- QuickGELU(x) = x·σ(1.702x) is SiLU(1.702x)/1.702, with both factors folded in;
- on the int8 path the residual stream is rotated, which spreads its outlier channels over all channels
  (the idea of QuaRot, Ashkboos et al., 2024).

B: images, L: tokens, W: width.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ovd.pipeline.kernels.cpu.int8_linear import Int8LayerNormLinear
from ovd.pipeline.kernels.linear import FusedLayerNormLinear, FusedLinear
from ovd.pipeline.runtime.hardware import Hardware

QUICK_GELU = 1.702
FIRST_INT8_BLOCK = 3  # the first blocks cause most of the quantization error


class BlockWeights(NamedTuple):
    """A pre-norm block with QuickGELU, in fp32 on the CPU."""

    norm1: nn.LayerNorm
    qkv_weight: Tensor  # [3W, W]
    qkv_bias: Tensor
    out: nn.Linear
    norm2: nn.LayerNorm
    fc1: nn.Linear
    fc2: nn.Linear


class FusedTransformer(nn.Module):
    """Maps [B, L, W] to [B, L, W], or to [B, 1, W] with `class_token_only`."""

    @torch.no_grad()
    def __init__(
        self, blocks: Sequence[BlockWeights], *, heads: int, hardware: Hardware, class_token_only: bool = False
    ) -> None:
        super().__init__()
        self.precision = f"{hardware.precision}+int8" if hardware.int8 else hardware.precision
        self.dtype = hardware.dtype
        self.class_token_only = class_token_only
        width = blocks[0].out.in_features
        rotation = _create_rotation(width) if hardware.int8 else None
        self.rotate = None if rotation is None else FusedLinear(rotation, torch.zeros(width), hardware)
        self.unrotate = None if rotation is None else FusedLinear(rotation.T, torch.zeros(width), hardware)
        self.blocks = [
            _FusedBlock(weights, heads, rotation, hardware, int8=hardware.int8 and index >= FIRST_INT8_BLOCK)
            for index, weights in enumerate(blocks)
        ]

    def forward(self, x: Tensor, attn_mask: None = None) -> Tensor:
        """Run all blocks.

        Args:
            x: [B, L, W] tokens.
            attn_mask: Ignored.

        Returns:
            [B, L, W], or the first token as [B, 1, W] with `class_token_only`.
        """
        x = self.rotate(x) if self.rotate else x.to(self.dtype)
        for block in self.blocks:
            x = block(x, output_length=1 if self.class_token_only and block is self.blocks[-1] else x.shape[1])
        return self.unrotate(x) if self.unrotate else x


class _FusedBlock:
    def __init__(
        self, block: BlockWeights, heads: int, rotation: Tensor | None, hardware: Hardware, *, int8: bool
    ) -> None:
        width = block.out.in_features
        query_gain = torch.ones(3 * width)
        query_gain[:width] = (width // heads) ** -0.5
        norm_linear = Int8LayerNormLinear if int8 else FusedLayerNormLinear
        qkv = _fold_input_layer(block.norm1, block.qkv_weight, block.qkv_bias, query_gain, rotation)
        fc1 = _fold_input_layer(block.norm2, block.fc1.weight, block.fc1.bias, QUICK_GELU, rotation)
        self.heads = heads
        self.qkv = norm_linear(*qkv, hardware)
        self.out = FusedLinear(*_fold_output_layer(block.out, 1, rotation), hardware)
        self.fc1 = norm_linear(*fc1, hardware, activation="swish")
        self.fc2 = FusedLinear(*_fold_output_layer(block.fc2, 1 / QUICK_GELU, rotation), hardware)

    def __call__(self, x: Tensor, *, output_length: int) -> Tensor:
        """Return the first `output_length` tokens."""
        query, key, value = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = _compute_attention(query[:, :, :output_length], key, value).transpose(1, 2).flatten(2)
        x = self.out.add_to_residual(x[:, :output_length].contiguous(), attended)
        return self.fc2.add_to_residual(x, self.fc1(x))


def _fold_input_layer(
    norm: nn.LayerNorm, weight: Tensor, bias: Tensor, gain: Tensor | float, rotation: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Return the weight and bias of a layer that reads the residual stream through `norm`."""
    scaled = (weight * norm.weight).T * gain
    rotated = scaled if rotation is None else rotation @ scaled
    return rotated.T.contiguous(), (bias + weight @ norm.bias) * gain


def _fold_output_layer(layer: nn.Linear, gain: float, rotation: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return the weight and bias of a layer that writes to the residual stream."""
    weight = layer.weight * gain
    return (weight, layer.bias) if rotation is None else (rotation @ weight, rotation @ layer.bias)


def _compute_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    if query.device.type == "cpu" and query.dtype == torch.bfloat16:  # PyTorch's fused kernel is half as fast here
        return (query @ key.mT).softmax(dim=-1) @ value
    return F.scaled_dot_product_attention(query, key, value, scale=1.0)


def _create_rotation(width: int) -> Tensor:
    """Return a fixed random orthogonal matrix that keeps the all-ones vector, and so commutes with LayerNorm."""
    columns = torch.randn(2, width, width, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    columns[:, :, 0] = 1
    first, second = torch.linalg.qr(columns).Q  # two bases that begin with the same vector
    return (first @ second.T).float()
