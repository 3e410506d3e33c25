"""oneDNN's convolution and linear operators, which apply a residual and an activation in the same pass."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

PACKING_BATCH_SIZE = 1024  # the row count for which oneDNN chooses the weight layout
NO_DILATION = (1, 1)


@cache
def supports_convolution(dtype: torch.dtype) -> bool:
    """Return whether `convolve` runs in `dtype` on this CPU."""
    if not torch.backends.mkldnn.is_available():
        return False
    if dtype == torch.float16:
        return torch.ops.mkldnn._is_mkldnn_fp16_supported()
    return dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    *,
    stride: Sequence[int],
    padding: Sequence[int],
    relu: bool,
) -> Tensor:
    """Return the [B, out, H', W'] `conv2d(x) + residual`, followed by a ReLU if `relu`.

    Args:
        x: Non-empty [B, C, H, W].
        weight: [out, C, kernel height, kernel width].
        bias: [out], or None.
        residual: [B, out, H', W'], or None.
        stride, padding: (vertical, horizontal), in locations of `x`.
    """
    operator = torch.ops.mkldnn._convolution_pointwise
    layer = (weight, bias, padding, stride, NO_DILATION, 1)
    if residual is None:
        return operator(x, *layer, "relu" if relu else "none", [], "")
    return operator.binary(x, residual, *layer, "add", None, "relu" if relu else None, [], None)


def pack_linear_weight(weight: Tensor) -> Tensor:
    """Return an [out, in] `weight` in the layout that `apply_linear` and `add_linear` read."""
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), PACKING_BATCH_SIZE)


def apply_linear(x: Tensor, packed_weight: Tensor, bias: Tensor, activation: str) -> Tensor:
    """Return the [..., out] `activation(linear(x))`.

    Args:
        x: [..., in].
        packed_weight: An [out, in] weight from `pack_linear_weight`.
        bias: [out].
        activation: "none", "swish" or "gelu".
    """
    algorithm = "none" if activation == "gelu" else ""
    return torch.ops.mkldnn._linear_pointwise(x, packed_weight, bias, activation, [], algorithm)


def add_linear(residual: Tensor, x: Tensor, packed_weight: Tensor, bias: Tensor) -> Tensor:
    """Return the [..., out] `residual + linear(x)`.

    Args:
        residual: [..., out].
        x: [..., in].
        packed_weight: An [out, in] weight from `pack_linear_weight`.
        bias: [out].
    """
    return torch.ops.mkldnn._linear_pointwise.binary(x, residual, packed_weight, bias, "add")
