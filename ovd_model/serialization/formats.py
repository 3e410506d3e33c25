"""Converts between a model in memory and the stored formats 1 to 4.

Format 1 has Faster R-CNN, 2 adds the dense ViT, 3 adds masks, and 4 adds tiles. They store weights under detectron2's
module names, and recognize those two architectures by their fields. Any other architecture stores its name and its own
weight names. `thresholds` is optional in every format.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter
from torch import Tensor

from ovd.pipeline.config.value_types import Count, Score
from ovd_model.core.config import CakeConfig, ModelConfig
from ovd_model.core.registry import get_architecture

LATEST_FORMAT_VERSION = 4
TILES_FORMAT_VERSION = 4
MASKS_FORMAT_VERSION = 3
NAMED_ARCHITECTURE_FORMAT_VERSION = 3


@dataclass(frozen=True, kw_only=True)
class _StoredLayout:
    format_version: int  # the first that has the architecture
    identifying_field: str  # of `architecture` in model.json
    stored_prefixes: Mapping[str, str]  # by the prefix of the name in memory
    fp16_prefixes: tuple[str, ...] = ()  # of the names in memory of the tensors that are stored in fp16


_SHARED_PREFIXES = {
    "classifier.": "roi_heads.box_predictor.cls_score.",
    "mask_head.": "roi_heads.mask_head.",
    "objectness_guide.": "proposal_generator.guide.",
}
_LAYOUTS = {
    "faster_rcnn": _StoredLayout(
        format_version=1,
        identifying_field="convention",
        stored_prefixes={
            **_SHARED_PREFIXES,
            "rpn.rpn_head.": "proposal_generator.rpn_head.",
            "box_head.": "roi_heads.box_head.",
            "box_regressor.": "roi_heads.box_predictor.bbox_pred.",
        },
    ),
    "dense_vit": _StoredLayout(
        format_version=2,
        identifying_field="heads",
        stored_prefixes={
            **_SHARED_PREFIXES,
            "encoder.": "backbone.",
            "objectness_head.": "proposal_generator.rpn_head.",
        },
        fp16_prefixes=("encoder.",),
    ),
}


def get_format_version(config: ModelConfig) -> int:
    """Return the oldest format version that can hold `config`, so that as many releases as possible can read it."""
    if config.tile_size:
        return TILES_FORMAT_VERSION
    layout = _LAYOUTS.get(config.architecture_name)
    if layout is None:
        return NAMED_ARCHITECTURE_FORMAT_VERSION
    return MASKS_FORMAT_VERSION if config.architecture.mask_channels else layout.format_version


def encode_config(config: ModelConfig) -> dict[str, Any]:
    """Return `config` as the JSON-serializable content of `model.json`, including `format_version`."""
    document: dict[str, Any] = {"format_version": get_format_version(config)}
    document |= {name: TypeAdapter(Any).dump_python(value, mode="json") for name, value in vars(config).items()}
    if config.architecture_name in _LAYOUTS:
        del document["architecture_name"]
    return document


def decode_config(document: Mapping[str, Any]) -> ModelConfig:
    """Validate `document`, the parsed content of `model.json`, and return it as a `ModelConfig`.

    Raises:
        ValueError, KeyError, TypeError: if `document` is malformed.
    """
    name = document.get("architecture_name") or _infer_architecture_name(document["architecture"])
    architecture = get_architecture(name)
    return ModelConfig(
        architecture_name=name,
        architecture=TypeAdapter(architecture.config_type).validate_python(document["architecture"]),
        transfer=TypeAdapter(bool).validate_python(document["transfer"]),
        cake=TypeAdapter(CakeConfig | None).validate_python(document.get("cake")),
        test_size=TypeAdapter(architecture.resizer_type).validate_python(document["test_size"]),
        tile_size=TypeAdapter(Count | None).validate_python(document.get("tile_size")),
        classes=TypeAdapter(dict[str, str]).validate_python(document["classes"]),
        text=TypeAdapter(dict[str, Any]).validate_python(document["text"]),
        proposer=TypeAdapter(str | None).validate_python(document["proposer"]),
        thresholds=TypeAdapter(dict[str, Score]).validate_python(document.get("thresholds", {})),
    )


def encode_weights(weights: Mapping[str, Tensor], architecture_name: str) -> dict[str, Tensor]:
    """Return the state dict `weights` under the stored names and in the stored precisions of `architecture_name`."""
    layout = _LAYOUTS.get(architecture_name)
    if layout is None:
        return dict(weights)
    return _replace_prefixes(_round_weights(weights, layout), layout.stored_prefixes)


def decode_weights(stored_weights: Mapping[str, Tensor], architecture_name: str) -> dict[str, Tensor]:
    """Return `stored_weights` under the in-memory names of `architecture_name`, inverting `encode_weights`.

    Tensors that are stored in fp16 stay in fp16.
    """
    layout = _LAYOUTS.get(architecture_name)
    if layout is None:
        return dict(stored_weights)
    prefixes = {stored_prefix: prefix for prefix, stored_prefix in layout.stored_prefixes.items()}
    return _round_weights(_replace_prefixes(stored_weights, prefixes), layout)


def _infer_architecture_name(fields: Mapping[str, Any]) -> str:
    [name] = (name for name, layout in _LAYOUTS.items() if layout.identifying_field in fields)
    return name


def _round_weights(weights: Mapping[str, Tensor], layout: _StoredLayout) -> dict[str, Tensor]:
    return {name: x.half() if name.startswith(layout.fp16_prefixes) else x for name, x in weights.items()}


def _replace_prefixes(weights: Mapping[str, Tensor], new_prefixes: Mapping[str, str]) -> dict[str, Tensor]:
    def replace_prefix(name: str) -> str:
        prefix = next(filter(name.startswith, new_prefixes), None)
        return name if prefix is None else new_prefixes[prefix] + name.removeprefix(prefix)

    return {replace_prefix(name): tensor for name, tensor in weights.items()}
