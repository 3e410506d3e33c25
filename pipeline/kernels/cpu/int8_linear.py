"""A LayerNorm and a linear layer in int8, for CPUs with VNNI."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ovd.pipeline.kernels.cpu.onednn import PACKING_BATCH_SIZE
from ovd.pipeline.runtime.hardware import Hardware

INPUT_SCALE = 4.5 / 127  # standardized inputs beyond 4.5 standard deviations are clipped
INPUT_ZERO_POINT = 128


class Int8LayerNormLinear:
    """`FusedLayerNormLinear` at two to four times the speed, for inputs without outlier channels.

    It needs `hardware.int8`. The input scale is constant, because LayerNorm fixes the variance. So no calibration
    data is needed, and a row's output does not depend on the other rows.
    """

    def __init__(self, weight: Tensor, bias: Tensor, hardware: Hardware, *, activation: str = "none") -> None:
        out_features, in_features = weight.shape
        scales = weight.abs().amax(dim=1).clamp(min=1e-12) / 127
        quantized = (weight / scales[:, None]).round().to(torch.int8)
        packed = torch.ops.onednn.qlinear_prepack(quantized, [PACKING_BATCH_SIZE, in_features])
        self.weight_arguments = (packed, scales, torch.zeros(out_features, dtype=torch.long), bias)
        self.output_arguments: tuple[object, ...] = (1.0, 0, hardware.dtype, activation, [], "")
        self.norm_weight = torch.full([in_features], 1 / INPUT_SCALE)
        self.norm_bias = torch.full([in_features], INPUT_ZERO_POINT + 0.5)  # the cast truncates, so 0.5 rounds

    def __call__(self, x: Tensor) -> Tensor:
        """Map [..., in] to [..., out] in the hardware's dtype."""
        scaled = F.layer_norm(x.float(), x.shape[-1:], self.norm_weight, self.norm_bias)
        quantized = scaled.clamp_(0, 255).to(torch.uint8)
        return torch.ops.onednn.qlinear_pointwise(
            quantized, INPUT_SCALE, INPUT_ZERO_POINT, *self.weight_arguments, *self.output_arguments
        )
