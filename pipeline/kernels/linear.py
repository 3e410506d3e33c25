"""Linear layers for inference: oneDNN with packed weights on a CPU with bf16, and plain PyTorch elsewhere."""

import torch.nn.functional as F
from torch import Tensor

from ovd.pipeline.kernels.cpu import onednn
from ovd.pipeline.runtime.hardware import Hardware, has_bf16

ACTIVATIONS = {"none": lambda x: x, "swish": F.silu, "gelu": F.gelu}


class FusedLinear:
    """A linear layer and its activation, on a detached copy of an [out, in] `weight` and an [out] `bias`."""

    def __init__(self, weight: Tensor, bias: Tensor, hardware: Hardware, *, activation: str = "none") -> None:
        self.weight = weight.detach().to(hardware.device, hardware.dtype)
        self.bias = bias.detach().to(hardware.device, hardware.dtype)
        self.activation = activation
        self.is_packed = hardware.device.type == "cpu" and hardware.precision == "bf16" and has_bf16(hardware.device)
        if self.is_packed:
            self.weight = onednn.pack_linear_weight(self.weight)

    def __call__(self, x: Tensor) -> Tensor:
        """Map [..., in] to [..., out] in the hardware's dtype."""
        x = x.to(self.bias.dtype)
        if self.is_packed:
            return onednn.apply_linear(x, self.weight, self.bias, self.activation)
        return ACTIVATIONS[self.activation](F.linear(x, self.weight, self.bias))

    def add_to_residual(self, residual: Tensor, x: Tensor) -> Tensor:
        """Return `residual + linear(x)`, without the activation."""
        if self.is_packed:
            return onednn.add_linear(residual, x, self.weight, self.bias)
        return F.linear(x, self.weight, self.bias).add_(residual)


class FusedLayerNormLinear(FusedLinear):
    """A LayerNorm without affine parameters, then a linear layer."""

    def __call__(self, x: Tensor) -> Tensor:
        return super().__call__(F.layer_norm(x, x.shape[-1:]))
