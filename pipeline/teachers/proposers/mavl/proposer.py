"""MAVL run as OC-OVD runs it, but with one pass over each image and each query encoded once."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval
from torchvision.ops import FrozenBatchNorm2d, box_convert

from ovd.pipeline.images.resampling import resize_image
from ovd.pipeline.kernels import pixels
from ovd.pipeline.runtime.hardware import Hardware
from ovd.pipeline.teachers.proposer import Candidates, Proposals
from ovd.pipeline.teachers.proposers.mavl.network import MavlNetwork

GENERIC_QUERIES = (
    "all objects",
    "all entities",
    "all visible objects and entities",
    "all obscure objects and entities",
)
BOXES_PER_GENERIC_QUERY = 50
SHORT_SIDE = 800
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)


class Mavl:
    def __init__(self, network: MavlNetwork, tokenize: Callable[[str], list[int]], hardware: Hardware) -> None:
        self.network = network.eval().to(hardware.device)
        self.hardware = hardware
        self.precision = hardware.precision
        _fold_batch_norms(network.resnet)
        network.resnet.to(hardware.dtype).to(memory_format=torch.channels_last)
        self.text = cache(lambda query: network.encode_text(torch.tensor(tokenize(query), device=hardware.device)))

    def prepare(self, image: Image.Image) -> Tensor:
        """Return the RGB `image` as [H, W, 3] uint8, scaled so that its shorter side is `SHORT_SIDE` pixels."""
        width, height = (SHORT_SIDE * side // min(image.size) for side in image.size)
        return pixels.to_tensor(resize_image(image, (width, height), Image.Resampling.BILINEAR))

    @torch.inference_mode()
    def propose(self, inputs: Sequence[Tensor], labels: Sequence[Sequence[str]]) -> list[Proposals]:
        """Query each image with `GENERIC_QUERIES` and with "every <label>" for each of its labels.

        Args:
            inputs: [H, W, 3] uint8 images from `prepare`.
            labels: the class names to query in each image.

        Returns:
            For each image, the `BOXES_PER_GENERIC_QUERY` highest-scoring boxes of each generic query, concatenated,
            and 300 boxes for each label. Boxes are (x1, y1, x2, y2), where the image spans 0 to 1.
        """
        # One image at a time: padding would change its GroupNorm statistics.
        return [self._propose_for_image(image, names) for image, names in zip(inputs, labels, strict=True)]

    def _propose_for_image(self, image: Tensor, names: Sequence[str]) -> Proposals:
        texts = [self.text(query) for query in (*GENERIC_QUERIES, *(f"every {name}" for name in names))]
        with torch.autocast(self.hardware.device.type, self.hardware.dtype, enabled=self.precision != "fp32"):
            objects = self.network.encode_image(pixels.normalize_images([image], MEAN, STD, self.hardware))
            fused = self.network.fuse(objects, texts)
        centers, scores = (tensor.cpu() for tensor in self.network.predict(fused.float()))
        boxes = box_convert(centers, "cxcywh", "xyxy")

        generic = len(GENERIC_QUERIES)
        best, rows = scores[:generic].topk(BOXES_PER_GENERIC_QUERY, dim=1)
        pooled = Candidates(boxes[:generic].take_along_dim(rows[..., None], dim=1).flatten(0, 1), best.flatten())
        return Proposals(pooled, dict(zip(names, map(Candidates, boxes[generic:], scores[generic:]), strict=True)))


def _fold_batch_norms(resnet: nn.Module) -> None:
    """In torchvision's ResNet each BatchNorm is listed straight after its convolution."""
    for parent in list(resnet.modules()):
        children = list(parent.named_children())
        for (conv_name, conv), (norm_name, norm) in pairwise(children):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, FrozenBatchNorm2d):
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
