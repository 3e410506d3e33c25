import pytest
import torch
from detectron2.layers import Conv2d, FrozenBatchNorm2d

from ovd.pipeline.kernels.convolution import FusedConvBatchNorm


def build_conv(device):
    torch.manual_seed(0)
    conv = Conv2d(8, 16, 3, padding=1, bias=False, norm=FrozenBatchNorm2d(16))
    for buffer in conv.buffers():
        if buffer.is_floating_point():
            buffer.uniform_(0.5, 1.5)
    return conv.to(device, memory_format=torch.channels_last)


def create_maps(channels, device):
    return torch.randn(2, channels, 5, 7).to(device, memory_format=torch.channels_last).requires_grad_()


@pytest.mark.parametrize("large_map", [0, 999])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_fused_conv_batch_norm_matches_reference(dtype, large_map, hardware, monkeypatch):
    monkeypatch.setattr("ovd.pipeline.kernels.convolution.CHANNELS_FIRST_MIN_LOCATIONS", large_map)
    conv = build_conv(hardware.device)
    x = create_maps(8, hardware.device)
    residual = create_maps(16, hardware.device)
    outputs = FusedConvBatchNorm(conv, dtype, relu=True)(x.to(dtype), residual.to(dtype)), (conv(x) + residual).relu()
    fused, reference = (
        [y, *torch.autograd.grad(y.float().square().sum(), [x, residual, conv.weight])] for y in outputs
    )
    for actual, expected in zip(fused, reference, strict=True):
        assert (actual - expected).norm() < 0.02 * expected.norm()


def test_refresh_cache_matches_folding_again(hardware):
    conv = build_conv(hardware.device)
    fused = FusedConvBatchNorm(conv, torch.bfloat16)
    fused.get_folded_weights()
    conv.weight.data.mul_(1.7)
    fused.refresh_cache()
    expected = FusedConvBatchNorm(conv, torch.bfloat16).get_folded_weights()
    assert torch.equal(fused.get_folded_weights().weight, expected.weight)
