"""A convolution, its frozen BatchNorm, a residual and a ReLU as one channels-last operation.

The norm's scale is folded into the weight, which gives the same function and the same gradients. Parameters and
their gradients stay in fp32, whatever the precision of the feature maps.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ovd.pipeline.kernels.cpu import onednn

UNIT_STRIDE = (1, 1)
# With AVX2 alone, a 3×3 weight's gradient over more locations than this is up to 4 times as fast channels-first.
CHANNELS_FIRST_MIN_LOCATIONS = 2500 if torch.backends.cpu.get_cpu_capability() == "AVX2" else math.inf


class FoldedWeights(NamedTuple):
    """In the precision of the feature maps."""

    weight: Tensor
    bias: Tensor | None
    scale: Tensor  # [out, 1, 1, 1]


class _Operation(NamedTuple):
    folded: FoldedWeights
    stride: Sequence[int]
    padding: Sequence[int]
    relu: bool


class FusedConvBatchNorm(nn.Module):
    """Replaces a convolution that has a bias or a frozen `norm`, and keeps its parameters under the same names.

    It caches the folded weights. Loading a state dict or switching mode invalidates them; after any other change to
    the parameters, such as an optimizer step, call `refresh_cache`.

    Args:
        conv: a convolution with the attributes `norm` and `activation`, each of which may be None.
        dtype: the precision of the input and the output.
        relu: whether to end with a ReLU even if `conv` has no activation.
    """

    def __init__(self, conv: Any, dtype: torch.dtype, *, relu: bool = False) -> None:
        super().__init__()
        self.weight = conv.weight
        self.bias = conv.bias
        self.norm = conv.norm
        self.stride = conv.stride
        self.padding = conv.padding
        self.relu = relu or conv.activation is not None
        self.dtype = dtype
        self._folded: FoldedWeights | None = None
        self.register_load_state_dict_post_hook(FusedConvBatchNorm.invalidate_cache)

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """Return `activation(norm(conv(x)) + residual)` for a [B, C, H, W] `x`."""
        return self._run_operation(
            x, residual, _Operation(self.get_folded_weights(), self.stride, self.padding, self.relu)
        )

    def convolve_densely(self, x: Tensor, *, with_bias: bool) -> Tensor:
        """Return the convolution with stride 1 and no activation.

        Args:
            x: [B, C, H, W].
            with_bias: Whether to add the folded bias. The norm's scale is always applied.

        Returns:
            [B, out, H', W'], where the kernel size and the layer's padding determine H' and W'.
        """
        folded = self.get_folded_weights()
        folded = folded if with_bias else folded._replace(bias=None)
        return self._run_operation(x, None, _Operation(folded, UNIT_STRIDE, self.padding, False))

    def get_folded_weights(self) -> FoldedWeights:
        """Return the cached folded weights, computing them if the cache is empty or on another device."""
        if self._folded is None or self._folded.weight.device != self.weight.device:
            self._folded = self._fold_weights()
        return self._folded

    def invalidate_cache(self, _: object = None) -> None:
        """Discard the folded weights. The ignored argument lets this serve as a `load_state_dict` post-hook."""
        self._folded = None

    @torch.no_grad()
    def refresh_cache(self) -> None:
        """Update the folded weights in place after the trainable parameters have changed."""
        if self._folded is None or not self.weight.requires_grad:
            return
        self._folded.weight.copy_(self.weight).mul_(self._folded.scale)
        if self.bias is not None and self._folded.bias is not None:
            self._folded.bias.copy_(self.bias)

    def train(self, mode: bool = True) -> Self:
        """Discard the folded weights, set training mode to `mode`, and return this module."""
        self.invalidate_cache()
        return super().train(mode)

    @torch.inference_mode(False)
    @torch.no_grad()
    def _fold_weights(self) -> FoldedWeights:
        if self.norm is None:
            scale = self.weight.new_ones(len(self.weight))
            bias = self.bias
        else:
            scale = self.norm.weight * (self.norm.running_var + self.norm.eps).rsqrt()
            bias = self.norm.bias - self.norm.running_mean * scale
        scale = scale.view(-1, 1, 1, 1).to(self.dtype)
        return FoldedWeights(self.weight.to(self.dtype) * scale, bias.to(self.dtype, copy=True), scale)

    def _run_operation(self, x: Tensor, residual: Tensor | None, operation: _Operation) -> Tensor:
        if torch.is_grad_enabled() and (x.requires_grad or self.weight.requires_grad):
            return _FusedConvolution.apply(x, self.weight, self.bias, residual, operation)
        return _convolve(x, residual, operation)


def _convolve(x: Tensor, residual: Tensor | None, operation: _Operation) -> Tensor:
    (weight, bias, _), stride, padding, relu = operation
    if x.is_cpu and len(x) and onednn.supports_convolution(x.dtype):
        return onednn.convolve(x, weight, bias, residual, stride=stride, padding=padding, relu=relu)
    y = F.conv2d(x, weight, bias, stride, padding)
    y = y if residual is None else y.add_(residual)
    return y.relu_() if relu else y


class _FusedConvolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None, operation: _Operation
    ) -> Tensor:
        y = _convolve(x, residual, operation)
        ctx.operation = operation
        ctx.save_for_backward(x, y if operation.relu else None)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, y = ctx.saved_tensors
        (weight, _, scale), stride, padding, relu = ctx.operation
        needs_grad = ctx.needs_input_grad
        if relu:
            grad = torch.ops.aten.threshold_backward.default(grad, y, 0)
        backward = torch.ops.aten.convolution_backward.default
        geometry = ([len(weight)], stride, padding, (1, 1), False, (0, 0), 1)
        if x.is_cpu and weight.shape[2] > 1 and x.shape[2:].numel() > CHANNELS_FIRST_MIN_LOCATIONS:
            grad_x, _, _ = backward(grad, x, weight, *geometry, (needs_grad[0], False, False))
            channels_first = (tensor.contiguous() for tensor in (grad, x, weight))
            _, grad_weight, grad_bias = backward(*channels_first, *geometry, (False, *needs_grad[1:3]))
        else:
            grad_x, grad_weight, grad_bias = backward(grad, x, weight, *geometry, needs_grad[:3])
        return (
            grad_x,
            grad_weight.float().mul_(scale) if needs_grad[1] else None,
            grad_bias,
            grad if needs_grad[3] else None,
            None,
        )
