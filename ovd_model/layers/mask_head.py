"""Mask R-CNN's head, with one mask for all classes: 14×14 bins, four convolutions and a 2× upsampling."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from detectron2.layers import ShapeSpec
from detectron2.modeling.roi_heads import MaskRCNNConvUpsampleHead
from torch import Tensor

from ovd.pipeline.kernels.convolution import FusedConvBatchNorm
from ovd_model.core.structures import Detections
from ovd_model.layers.feature_maps import FeatureMaps, get_image_indices
from ovd_model.layers.roi_align import SparseRoiAlign

POOLED_SIZE = 14
MASK_SIZE = 28
CONV_NAMES = ("mask_fcn1", "mask_fcn2", "mask_fcn3", "mask_fcn4")


class MaskHead(MaskRCNNConvUpsampleHead):
    def __init__(self, *, in_channels: int, channels: int, strides: tuple[int, ...]) -> None:
        shape = ShapeSpec(channels=in_channels, height=POOLED_SIZE, width=POOLED_SIZE)
        super().__init__(shape, num_classes=1, conv_dims=[channels] * (len(CONV_NAMES) + 1))
        self.pooler = SparseRoiAlign(output_size=POOLED_SIZE, strides=strides)

    def forward(self, maps: FeatureMaps, boxes: list[Tensor]) -> Tensor:
        """Predict a class-agnostic mask inside each box.

        Args:
            maps: the batch's feature maps.
            boxes: for each image, [n, 4] (x1, y1, x2, y2) in resized pixels; R boxes in total.

        Returns:
            [R, 28, 28] logits in fp32.
        """
        all_boxes = torch.cat(boxes)
        if len(all_boxes) == 0:
            return torch.zeros(0, MASK_SIZE, MASK_SIZE, device=all_boxes.device)
        x = self.pooler(maps, get_image_indices(boxes), all_boxes)
        for name in CONV_NAMES:
            x = getattr(self, name)(x)
        # The transposed convolution's windows do not overlap, so it is one product for each of 2×2 outputs.
        weight = self.deconv.weight.permute(2, 3, 1, 0).flatten(0, 2).to(x.dtype)
        x = F.linear(x.permute(0, 2, 3, 1), weight, self.deconv.bias.repeat(4).to(x.dtype)).relu_()
        logits = F.linear(x.unflatten(3, (4, -1)).float(), self.predictor.weight.flatten(1), self.predictor.bias)
        return F.pixel_shuffle(logits[..., 0].permute(0, 3, 1, 2), 2)[:, 0]

    def add_masks(self, maps: FeatureMaps, detections: list[Detections]) -> list[Detections]:
        """Predict a mask for each detection. Classes that share a box share one computation.

        Args:
            maps: the batch's feature maps.
            detections: for each image, N detections with boxes in resized pixels.

        Returns:
            Copies of `detections` whose `masks` are [N, 28, 28] probabilities inside each box.
        """
        unique = [image_detections.boxes.unique(dim=0, return_inverse=True) for image_detections in detections]
        masks = self(maps, [boxes for boxes, _ in unique]).sigmoid().split([len(boxes) for boxes, _ in unique])
        return [
            replace(image_detections, masks=image_masks[inverse])
            for image_detections, image_masks, (_, inverse) in zip(detections, masks, unique, strict=True)
        ]


def fuse_mask_head(head: MaskHead, dtype: torch.dtype) -> None:
    """Replace the convolutions of `head` with fused ones for feature maps in `dtype`."""
    for name in CONV_NAMES:
        setattr(head, name, FusedConvBatchNorm(getattr(head, name), dtype))
