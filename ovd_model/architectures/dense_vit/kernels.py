"""Faster replacements for an `ImageEncoder`.

A fine-tuned one runs in mixed precision. A frozen one gets folded layers in bf16 or int8, and a store for its output.
"""

import hashlib
from collections.abc import Sequence
from copy import deepcopy
from threading import Lock
from typing import Any

import torch
from torch import Tensor, nn

from ovd.pipeline.kernels.linear import FusedLinear
from ovd.pipeline.kernels.transformer import BlockWeights, FusedTransformer
from ovd.pipeline.runtime.hardware import Hardware
from ovd_model.architectures.dense_vit.encoder import EncodedImage, ImageEncoder
from ovd_model.architectures.dense_vit.model import DenseVit
from ovd_model.core.registry import FeatureStore, FeatureStoreFactory
from ovd_model.layers.mask_head import fuse_mask_head

_FOLDING_LOCK = Lock()  # so that threads which start together fold the weights once


def apply_kernels(detector: DenseVit, hardware: Hardware) -> None:
    """Replace the encoder of `detector` with one for `hardware`, and fuse its mask head, in place."""
    if detector.encoder_learning_rate_scale:
        detector.encoder = MixedPrecisionImageEncoder(detector.encoder, hardware.dtype)
        detector.compute_dtype = hardware.dtype
    else:
        detector.encoder = FusedImageEncoder(detector.encoder, hardware)
    if detector.mask_head:
        fuse_mask_head(detector.mask_head, torch.float32)


def attach_feature_store(detector: DenseVit, create_store: FeatureStoreFactory) -> None:
    """Make the encoder of `detector` cache its output, if it is fused and on a CPU.

    `create_store` receives the encoder's weight hash, precision and int8 flag, and returns the store. A GPU computes
    features faster than it would read them.
    """
    encoder = detector.encoder
    if isinstance(encoder, FusedImageEncoder) and detector.device.type == "cpu":
        digest = hashlib.sha256()
        for parameter in encoder.parameters():
            digest.update(parameter.half().contiguous().numpy())
        encoder.feature_store = create_store([digest.hexdigest(), encoder.precision, encoder.int8])


class _SharedImageEncoder(ImageEncoder):
    """Holds the parameters of `encoder` under the same names, without copying them."""

    def __init__(self, encoder: ImageEncoder) -> None:
        nn.Module.__init__(self)
        self.class_token = encoder.class_token
        self.positions = encoder.positions
        for name, child in encoder.named_children():
            self.add_module(name, child)
        self.register_buffer("box_bias", encoder.box_bias, persistent=False)


class MixedPrecisionImageEncoder(_SharedImageEncoder):
    """Trains with matrix products in `dtype`. The weights, the residual stream and the boxes stay in fp32."""

    def __init__(self, encoder: ImageEncoder, dtype: torch.dtype) -> None:
        super().__init__(encoder)
        self.dtype = dtype

    def embed_patches(self, patches: Tensor) -> Tensor:
        with self._autocast():
            return super().embed_patches(patches).float()

    def run_blocks(self, x: Tensor) -> Tensor:
        with self._autocast():
            return super().run_blocks(x)

    def compute_box_hidden(self, features: Tensor) -> Tensor:
        with self._autocast():
            return super().compute_box_hidden(features).float()

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.positions.device.type, self.dtype, enabled=self.dtype != torch.float32)


class FusedImageEncoder(_SharedImageEncoder):
    """Shares and freezes the parameters of `encoder`, and folds them on first use.

    Its features are rounded to fp16, so they are the same whether or not they come from the store.
    """

    def __init__(self, encoder: ImageEncoder, hardware: Hardware) -> None:
        super().__init__(encoder)
        self.requires_grad_(False)
        self.precision = "bf16" if hardware.precision == "bf16" else "fp32"
        self.int8 = hardware.int8
        self.feature_store: FeatureStore | None = None
        self._folded: _FoldedLayers | None = None
        self.register_load_state_dict_post_hook(FusedImageEncoder.invalidate_cache)

    @property
    def hardware(self) -> Hardware:
        return Hardware(self.positions.device, self.precision, self.int8)

    def invalidate_cache(self, _: object = None) -> None:
        """Discard the folded layers, so that the next use folds the current weights. Runs after `load_state_dict`."""
        self._folded = None

    @torch.no_grad()
    def forward(self, images: Sequence[Tensor]) -> list[EncodedImage]:
        """Encode `images` without gradients, reading from and writing to `feature_store` if there is one.

        Args:
            images: [3, H, W] RGB uint8 images of one size, whose sides are multiples of the patch size.

        Returns:
            Each image's fp16 patch features, and its (x1, y1, x2, y2) boxes in pixels.
        """
        store = self.feature_store
        stored = [store.get(image) if store else None for image in images]
        encoded = {index: EncodedImage(**tensors) for index, tensors in enumerate(stored) if tensors}
        missing = [index for index in range(len(images)) if index not in encoded]
        if missing:
            features, boxes = self.encode_batch([images[index] for index in missing])
            encoded.update(zip(missing, map(EncodedImage, features.half(), boxes), strict=True))
        if store:
            for index in missing:
                store.put(images[index], encoded[index]._asdict())
        return [encoded[index] for index in range(len(images))]

    def embed_patches(self, patches: Tensor) -> Tensor:
        return self._get_folded_layers().patch(patches).float()

    def run_blocks(self, x: Tensor) -> Tensor:
        return self._get_folded_layers().transformer(x).float()

    def compute_box_hidden(self, features: Tensor) -> Tensor:
        """Map [B, rows, columns, W] `features` to the fp32 input of the box head's last layer, of the same shape.

        That layer stays in fp32, because bf16 would move boxes by pixels.
        """
        first, second = self._get_folded_layers().box_hidden
        return second(first(features)).float()

    def _get_folded_layers(self) -> "_FoldedLayers":
        with _FOLDING_LOCK:
            if self._folded is None or self._folded.device != self.positions.device:
                self._folded = _FoldedLayers(self)
            return self._folded


class _FoldedLayers:
    def __init__(self, encoder: Any) -> None:
        hardware = encoder.hardware
        cpu_blocks = encoder.blocks if hardware.device.type == "cpu" else deepcopy(encoder.blocks).cpu()
        weights = [
            BlockWeights(block.norm1, block.qkv.weight, block.qkv.bias, block.out, block.norm2, block.fc1, block.fc2)
            for block in cpu_blocks
        ]
        self.device = hardware.device
        self.transformer = FusedTransformer(weights, heads=encoder.blocks[0].heads, hardware=hardware)
        self.patch = FusedLinear(encoder.patch.weight, torch.zeros(encoder.patch.out_features), hardware)
        self.box_hidden = [
            FusedLinear(layer.weight, layer.bias, hardware, activation="gelu") for layer in encoder.box_head[:-1]
        ]
