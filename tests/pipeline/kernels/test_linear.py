import pytest
import torch
import torch.nn.functional as F

from ovd.pipeline.kernels.cpu.int8_linear import Int8LayerNormLinear
from ovd.pipeline.kernels.linear import ACTIVATIONS, FusedLayerNormLinear, FusedLinear
from ovd.pipeline.runtime.hardware import CPU, Hardware


@pytest.fixture
def layer():
    torch.manual_seed(0)
    return torch.nn.Linear(64, 48).requires_grad_(False)


def compute_relative_error(actual, expected):
    return (actual.cpu().float() - expected).norm() / expected.norm()


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_fused_linear_matches_reference(layer, activation, hardware):
    x = torch.randn(2, 9, 64)
    fused = FusedLinear(layer.weight, layer.bias, hardware, activation=activation)
    assert compute_relative_error(fused(x.to(hardware.device)), ACTIVATIONS[activation](layer(x))) < 0.01


def test_add_to_residual_matches_reference(layer, hardware):
    x = torch.randn(2, 9, 64)
    residual = torch.randn(2, 9, 48)
    inputs = (tensor.to(hardware.device, hardware.dtype) for tensor in (residual, x))
    actual = FusedLinear(layer.weight, layer.bias, hardware).add_to_residual(*inputs)
    assert compute_relative_error(actual, residual + layer(x)) < 0.01


@pytest.mark.parametrize(("kernel", "tolerance"), [(FusedLayerNormLinear, 1e-6), (Int8LayerNormLinear, 0.02)])
def test_layer_norm_linear_matches_reference(layer, kernel, tolerance):
    if kernel is Int8LayerNormLinear and not torch.cpu._is_vnni_supported():
        pytest.skip("needs a CPU with VNNI")
    x = 3 * torch.randn(2, 9, 64) + 1
    fused = kernel(layer.weight, layer.bias, Hardware(CPU, "fp32", int8=True), activation="swish")
    assert compute_relative_error(fused(x), F.silu(layer(F.layer_norm(x, [64])))) < tolerance
