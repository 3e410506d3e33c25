"""Fused replacements for the convolutional modules of a `FasterRcnn`. They share its parameters and their names."""

from dataclasses import replace
from itertools import islice
from typing import Any, cast

import torch
import torch.nn.functional as F
from detectron2.modeling import FPN, ResNet
from torch import Tensor, nn

from ovd.pipeline.kernels.convolution import FusedConvBatchNorm
from ovd.pipeline.runtime.hardware import Hardware
from ovd_model.architectures.faster_rcnn.box_heads import Res5Head
from ovd_model.architectures.faster_rcnn.model import FasterRcnn
from ovd_model.layers.feature_maps import FeatureMaps, flatten_levels
from ovd_model.layers.mask_head import fuse_mask_head
from ovd_model.layers.sparse_matrix import SparseMatrix


def apply_kernels(detector: FasterRcnn, hardware: Hardware) -> None:
    """Fuse every convolution of `detector` in place, and run the feature maps in the hardware's precision."""
    dtype = hardware.dtype
    detector.compute_dtype = dtype
    if detector.config.fpn:
        detector.backbone = FusedFpn(detector.backbone, dtype)
    else:
        _fuse_resnet(detector.backbone, dtype)
        detector.box_head = FusedRes5Head(detector.box_head, dtype)
    detector.rpn.rpn_head.conv = FusedConvBatchNorm(detector.rpn.rpn_head.conv, dtype)
    if detector.mask_head:
        fuse_mask_head(detector.mask_head, dtype)


def _fuse_resnet(resnet: ResNet, dtype: torch.dtype) -> None:
    resnet.stem = FusedStem(resnet.stem, dtype)
    for stage in resnet.stages:
        for index, block in enumerate(stage):
            stage[index] = FusedBlock(block, dtype)


class FusedStem(nn.Module):
    def __init__(self, stem: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.conv1 = FusedConvBatchNorm(stem.conv1, dtype, relu=True)

    def forward(self, x: Tensor) -> Tensor:
        """Map the [B, 3, H, W] normalized images `x` to a [B, channels, H/4, W/4] feature map."""
        return F.max_pool2d(self.conv1(x), kernel_size=3, stride=2, padding=1)


class FusedBlock(nn.Module):
    """A basic or bottleneck residual block. Its last convolution adds the shortcut before its ReLU."""

    def __init__(self, block: Any, dtype: torch.dtype) -> None:
        super().__init__()
        self.shortcut = None if block.shortcut is None else FusedConvBatchNorm(block.shortcut, dtype)
        self.conv1 = FusedConvBatchNorm(block.conv1, dtype, relu=True)
        self.conv2 = FusedConvBatchNorm(block.conv2, dtype, relu=True)
        self.conv3 = FusedConvBatchNorm(block.conv3, dtype, relu=True) if hasattr(block, "conv3") else None

    def forward(self, x: Tensor) -> Tensor:
        """Map the [B, in_channels, H, W] feature map `x` to [B, out_channels, H/stride, W/stride]."""
        shortcut = x if self.shortcut is None else self.shortcut(x)
        return self.run_after_conv1(self.conv1(x), shortcut)

    def run_after_conv1(self, hidden: Tensor, shortcut: Tensor) -> Tensor:
        """Run the convolutions that follow `conv1`.

        Args:
            hidden: [B, channels, H, W], the output of `conv1` after its ReLU.
            shortcut: [B, out_channels, H', W'], added before the last ReLU.

        Returns:
            The block's output, with the shape of `shortcut`.
        """
        if self.conv3 is None:
            return self.conv2(hidden, shortcut)
        return self.conv3(self.conv2(hidden), shortcut)


class FusedFpn(nn.Module):
    """An FPN whose lateral convolutions add the upsampled coarser level themselves."""

    def __init__(self, fpn: FPN, dtype: torch.dtype) -> None:
        super().__init__()
        _fuse_resnet(fpn.bottom_up, dtype)
        for name, child in fpn.named_children():
            self.add_module(name, FusedConvBatchNorm(child, dtype) if name.startswith("fpn_") else child)
        self.level_names = list(fpn.output_shape())

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        """Map [B, 3, H, W] normalized `pixels` to [B, channels, H/stride, W/stride] levels by name, finest first."""
        merged: Tensor | None = None
        levels = []
        for stage_name, x in reversed(self.get_submodule("bottom_up")(pixels).items()):
            level = stage_name.removeprefix("res")
            upsampled = None if merged is None else F.interpolate(merged, scale_factor=2)
            merged = self.get_submodule(f"fpn_lateral{level}")(x, upsampled)
            levels.append(self.get_submodule(f"fpn_output{level}")(merged))
        extra_levels = self.get_submodule("top_block")(levels[0])
        return dict(zip(self.level_names, [*reversed(levels), *extra_levels], strict=True))


class FusedRes5Head(Res5Head):
    """In MSRA's ResNet, res5 begins with 1×1 convolutions of stride 2, which allows two exact savings.

    They read a quarter of the bins, so only those are pooled. And they commute with pooling, so they run on the
    feature map if it has fewer locations than the boxes have bins.
    """

    def __init__(self, head: Any, dtype: torch.dtype) -> None:
        blocks: list[nn.Module] = [FusedBlock(block, dtype) for block in head]
        super().__init__(blocks, out_features=head.out_features, stride=head.pooler.strides[0])
        first_conv = head[0].conv1
        if first_conv.kernel_size == (1, 1):
            self.pooler = replace(self.pooler, bin_step=first_conv.stride[0])

    def forward(self, maps: FeatureMaps, image_indices: Tensor, boxes: Tensor) -> Tensor:
        """Pool R boxes, run res5 on their bins, and average over the locations.

        Args:
            maps: the batch's feature maps, with a single level.
            image_indices: [R], the index of each box's image in the batch.
            boxes: [R, 4] (x1, y1, x2, y2) in the pixels of the resized images.

        Returns:
            [R, out_features] region features in fp32.
        """
        first_block: Any = self[0]
        if self.pooler.bin_step == 1:
            x = first_block(self.pooler(maps, image_indices, boxes))
        else:
            pooling = self.pooler.build_matrix(maps, image_indices, boxes)
            hidden, shortcut = self._pool_and_convolve(maps, pooling, [first_block.conv1, first_block.shortcut])
            x = first_block.run_after_conv1(hidden.relu(), shortcut)
        for block in islice(self, 1, None):
            x = block(x)
        return _SpatialMean.apply(x)

    def _pool_and_convolve(
        self, maps: FeatureMaps, pooling: SparseMatrix, convs: list[FusedConvBatchNorm]
    ) -> list[Tensor]:
        if len(pooling.row_offsets) <= 2 * len(maps.flattened):
            bins = self.pooler.unflatten_bins(pooling @ maps.flattened)
            return [conv.convolve_densely(bins, with_bias=True) for conv in convs]
        [level] = maps.levels.values()
        outputs = []
        for conv in convs:  # the bias comes after pooling, where samples outside the map count as zeros
            bins = pooling @ flatten_levels([conv.convolve_densely(level, with_bias=False)])
            outputs.append(self.pooler.unflatten_bins(bins.add_(cast(Tensor, conv.get_folded_weights().bias))))
        return outputs


class _SpatialMean(torch.autograd.Function):
    """PyTorch's own backward writes the whole map in fp32, and channels-first."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.shape = x.shape
        ctx.dtype = x.dtype
        return F.avg_pool2d(x, x.shape[2:]).flatten(1).float()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        grad = (grad / ctx.shape[2:].numel()).to(ctx.dtype)
        return grad[..., None, None].expand(ctx.shape).contiguous(memory_format=torch.channels_last)
