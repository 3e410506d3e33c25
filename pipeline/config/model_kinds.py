"""The registry of `model.kind` values. An entry names its architecture, and holds what settings validation needs.

This module imports no model code, so settings are validated before torch loads.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class ModelKind:
    architecture: str  # a subpackage of `ovd_model.architectures` that defines `ARCHITECTURE`
    supports_jitter: bool = True
    supports_logit_bias: bool = True
    supports_patches: bool = False  # whether its resizer has a field `patches`, which `batches.patches` sets
    pretrained_text_encoder: str | None = None  # the `embed_text.encoder` with which it detects any class untrained
    uses_backbone_weights: bool = False  # whether it reads `model.weights` and `paths.backbone`
    validate: Callable[[Any], None] = lambda model_settings: None  # raises ValueError for a bad `model` block


def _validate_fpn_anchors(model_settings: Any) -> None:
    first_level = model_settings.fpn.first_level
    level_count = 7 - first_level
    if len(model_settings.anchor_sizes) != level_count:
        raise ValueError(f"model.anchor_sizes needs {level_count} sizes, one for each of p{first_level} to p6")


MODEL_KINDS = {
    "c4": ModelKind(architecture="faster_rcnn", uses_backbone_weights=True),
    "fpn": ModelKind(architecture="faster_rcnn", uses_backbone_weights=True, validate=_validate_fpn_anchors),
    "owlvit": ModelKind(
        architecture="dense_vit",
        supports_jitter=False,
        supports_logit_bias=False,
        supports_patches=True,
        pretrained_text_encoder="owlvit",
    ),
}
