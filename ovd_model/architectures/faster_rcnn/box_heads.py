"""The two box heads. Each maps R boxes, with the index of each one's image, to [R, out_features] in fp32."""

import torch.nn.functional as F
from detectron2.layers import ShapeSpec
from detectron2.modeling.roi_heads import FastRCNNConvFCHead
from torch import Tensor, nn

from ovd_model.layers.feature_maps import FeatureMaps
from ovd_model.layers.roi_align import SparseRoiAlign


class _PoolingHead(nn.Module):
    """A subclass sets `pooler` and implements `transform_bins`."""

    pooler: SparseRoiAlign

    def forward(self, maps: FeatureMaps, image_indices: Tensor, boxes: Tensor) -> Tensor:
        """Pool and transform the features of R boxes.

        Args:
            maps: The batch's feature maps.
            image_indices: [R], the index in the batch of each box's image.
            boxes: [R, 4] (x1, y1, x2, y2) in the pixels of the input images.

        Returns:
            [R, out_features] region features.
        """
        return self.transform_bins(self.pooler(maps, image_indices, boxes))

    def transform_bins(self, x: Tensor) -> Tensor:
        """Map the pooled [R, C, side, side] bins `x` to [R, out_features]."""
        raise NotImplementedError


class FcHead(_PoolingHead, FastRCNNConvFCHead):
    """FPN's head: 7×7 bins and two fully connected layers, in the precision of the feature maps."""

    fcs: list[nn.Linear]

    def __init__(self, *, in_channels: int, out_features: int, strides: tuple[int, ...]) -> None:
        super().__init__(ShapeSpec(channels=in_channels, height=7, width=7), conv_dims=[], fc_dims=[out_features] * 2)
        self.out_features = out_features
        self.pooler = SparseRoiAlign(output_size=7, strides=strides)

    def transform_bins(self, x: Tensor) -> Tensor:
        """Map the pooled [R, C, 7, 7] bins `x` to [R, out_features] in fp32."""
        x = x.flatten(1)
        for layer in self.fcs:
            x = F.linear(x, layer.weight.to(x.dtype), layer.bias.to(x.dtype)).relu_()
        return x.float()


class Res5Head(_PoolingHead, nn.ModuleList):
    """C4's head: 14×14 bins, the ResNet's last stage and a spatial mean."""

    def __init__(self, blocks: list[nn.Module], *, out_features: int, stride: int) -> None:
        super().__init__(blocks)
        self.out_features = out_features
        self.pooler = SparseRoiAlign(output_size=14, strides=(stride,))

    def transform_bins(self, x: Tensor) -> Tensor:
        """Map the pooled [R, C, 14, 14] bins `x` to [R, out_features]."""
        for block in self:
            x = block(x)
        return x.mean(dim=(2, 3))
