"""ONNX's own operators. Tracing runs `forward` once, and writes `symbolic` into the graph."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import Function
from torchvision.ops import nms, roi_align


class Resize(Function):
    """Resizes [1, 3, H, W] uint8 to `shape`, with Pillow's bicubic or bilinear filter."""

    @staticmethod
    def forward(ctx: Any, image: Tensor, shape: Tensor, bicubic: bool) -> Tensor:
        """Return `image` resized to `shape` with antialiasing, as uint8.

        Args:
            ctx: the autograd context, unused.
            image: [1, 3, H, W] uint8.
            shape: [4], the output's (1, 3, height, width).
            bicubic: whether the filter is bicubic instead of bilinear.
        """
        return F.interpolate(image, shape[2:].tolist(), mode="bicubic" if bicubic else "bilinear", antialias=True)

    @staticmethod
    def symbolic(graph: Any, image: Any, shape: Any, bicubic: bool) -> Any:
        """Add a `Resize` node to `graph` and return its output. `image`, `shape` and `bicubic` are as in `forward`."""
        absent = graph.op("prim::Constant").setType(torch._C.OptionalType.ofTensor())
        options = {"mode_s": "cubic" if bicubic else "linear", "cubic_coeff_a_f": -0.5, "exclude_outside_i": 1}
        resized = graph.op("Resize", image, absent, absent, shape, antialias_i=1, **options)
        return resized.setType(image.type().with_sizes([1, 3, None, None]))


class NonMaxSuppression(Function):
    """Maps [1, N, 4] boxes and [1, C, N] scores to rows of (0, class, box), at most `k` for each class."""

    @staticmethod
    def forward(ctx: Any, boxes: Tensor, scores: Tensor, k: int, iou: float, score_threshold: float) -> Tensor:
        """Apply NMS to each class separately.

        Args:
            ctx: the autograd context, unused.
            boxes: [1, N, 4] (x1, y1, x2, y2).
            scores: [1, C, N].
            k: the maximum number of boxes per class.
            iou: the IoU above which the lower-scoring box is suppressed.
            score_threshold: the score that a selected box must exceed.

        Returns:
            [K, 3] int64 rows of (0, class index, box index).
        """
        rows = [
            (0, class_index, row)
            for class_index, class_scores in enumerate(scores[0])
            for row in nms(boxes[0], class_scores, iou)[:k].tolist()
            if class_scores[row] > score_threshold
        ]
        return torch.tensor(rows).view(-1, 3).long()

    @staticmethod
    def symbolic(graph: Any, boxes: Any, scores: Any, k: int, iou: float, score_threshold: float) -> Any:
        """Add a `NonMaxSuppression` node to `graph` and return its output.

        `boxes` and `scores` are as in `forward`; `k`, `iou` and `score_threshold` become constants.
        """
        arguments = (k, float(iou), float(score_threshold))
        constants = (graph.op("Constant", value_t=torch.tensor([value])) for value in arguments)
        return graph.op("NonMaxSuppression", boxes, scores, *constants)


class RoiAlign(Function):
    """Aligned RoIAlign of [R, 4] boxes in one image. `image_indices` is R zeros."""

    @staticmethod
    def forward(ctx: Any, level: Tensor, boxes: Tensor, image_indices: Tensor, size: int, stride: int) -> Tensor:
        """Pool each box from one feature map.

        Args:
            ctx: the autograd context, unused.
            level: the [1, C, H, W] feature map.
            boxes: [R, 4] (x1, y1, x2, y2) in resized pixels.
            image_indices: [R] zeros, which only `symbolic` uses.
            size: the number of bins along a side.
            stride: the pixels per cell of `level`.

        Returns:
            [R, C, size, size] features.
        """
        return roi_align(level, [boxes], size, 1 / stride, aligned=True)

    @staticmethod
    def symbolic(graph: Any, level: Any, boxes: Any, image_indices: Any, size: int, stride: int) -> Any:
        """Add a `RoiAlign` node to `graph` and return its output.

        `level`, `boxes` and `image_indices` are as in `forward`; `size` and `stride` set the node's attributes.
        """
        options = {"output_height_i": size, "output_width_i": size, "spatial_scale_f": 1 / stride}
        return graph.op(
            "RoiAlign", level, boxes, image_indices, coordinate_transformation_mode_s="half_pixel", **options
        )
