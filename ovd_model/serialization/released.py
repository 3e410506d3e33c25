"""Converts a checkpoint that OC-OVD's authors released into a model."""

import re
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from ovd.pipeline.config.model_kinds import MODEL_KINDS
from ovd.pipeline.config.schema import Settings
from ovd.pipeline.imports.released import CLIP
from ovd.pipeline.runtime.errors import InputError, format_bullets
from ovd.pipeline.storage.safe_pickle import load_checkpoint
from ovd.pipeline.vocabulary import ov_coco, ov_lvis
from ovd_model.architectures.faster_rcnn.config import MSRA, FasterRcnnConfig, FpnConfig, create_config
from ovd_model.core.config import ModelConfig
from ovd_model.core.resizing import ShortestEdgeResizer
from ovd_model.serialization.formats import decode_weights, encode_weights
from ovd_model.serialization.loading import build_detector_variant
from ovd_model.serialization.model_directory import SavedModel

ARCHITECTURE_NAME = "faster_rcnn"
C4 = FasterRcnnConfig(
    depth=50,
    convention=MSRA,
    fpn=None,
    anchor_sizes=(32, 64, 128, 256, 512),
    rpn_train=(12000, 2000),
    rpn_test=(6000, 1000),
    rois=512,
)
LVIS_BIAS = -4.6
PREDICTOR = "roi_heads.box_predictor."
TEXT_KEY = f"{PREDICTOR}cls_score.zs_weight"
# Buffers that follow from the architecture or from the data.
DERIVED_KEYS = re.compile(
    rf"pixel_(mean|std)|proposal_generator\.anchor_generator\.cell_anchors\.\d|{PREDICTOR}freq_weight"
)
MAX_LISTED_PROBLEMS = 20


def convert_checkpoint(path: Path) -> SavedModel:
    """Read the checkpoint at `path`, and infer its variant from its keys. Raise `InputError` for any other layout."""
    state = {name: value for name, value in load_checkpoint(path).items() if not DERIVED_KEYS.fullmatch(str(name))}
    text_columns = state.get(TEXT_KEY)
    if not isinstance(text_columns, Tensor) or text_columns.dim() != 2:
        raise InputError(f"{path} is not one of OC-OVD's checkpoints. It lacks {TEXT_KEY}.")
    architecture_config = _infer_architecture_config(state)
    config = ModelConfig(
        architecture_name=ARCHITECTURE_NAME,
        architecture=architecture_config,
        transfer=any(re.match(rf"{PREDICTOR}cls_score\.fc\d", str(name)) for name in state),
        test_size=ShortestEdgeResizer(800, 1333),
        classes=_infer_classes(path, text_columns.shape[1] - 1),
        text=CLIP | {"recipe": {"prompt": "a photo of a {name}", "ensemble": False}},
        proposer=None if path.stem.endswith("_base") else "MAVL (OC-OVD's released checkpoint)",
    )
    expected = encode_weights(build_detector_variant(config, text_columns.T[:-1]).state_dict(), ARCHITECTURE_NAME)
    box_head = "roi_heads.box_head." if architecture_config.fpn else "roi_heads.res5."
    checkpoint_keys = {name: name.replace("roi_heads.box_head.", box_head) for name in expected}
    _validate_keys(path, state, {key: expected[name].shape for name, key in checkpoint_keys.items()})
    weights = {name: state[key].float() for name, key in checkpoint_keys.items()}
    [stem] = (name for name in weights if name.endswith("stem.conv1.weight"))
    weights[stem] = weights[stem].flip(1)  # the checkpoint expects BGR
    return SavedModel(config, decode_weights(weights, ARCHITECTURE_NAME))


def matches_settings(config: ModelConfig, settings: Settings) -> bool:
    """Return whether a converted checkpoint's `config` has the layers and text encoder that `settings` would train."""

    def describe_layers(rcnn: FasterRcnnConfig) -> tuple[object, ...]:
        return rcnn.depth, rcnn.fpn, rcnn.mask_channels, len(rcnn.anchor_sizes), rcnn.logit_bias is None

    text = {"model": settings.clip.model, "revision": settings.clip.weights}
    return (
        settings.embed_text.encoder == "clip"
        and text.items() <= config.text.items()
        and MODEL_KINDS[settings.model.kind].architecture == config.architecture_name
        and describe_layers(create_config(settings.model)) == describe_layers(config.architecture)
    )


def _infer_architecture_config(state: dict[str, Tensor]) -> FasterRcnnConfig:
    def get_width(layer_name: str, default: int) -> int:
        weight = state.get(f"{layer_name}.weight")
        return len(weight) if isinstance(weight, Tensor) and weight.dim() else default

    def has_prefix(prefix: str) -> bool:
        return any(str(name).startswith(prefix) for name in state)

    is_lvis = state[TEXT_KEY].shape[1] - 1 == len(ov_lvis.read_classes())
    config = replace(C4, logit_bias=LVIS_BIAS if is_lvis or has_prefix(f"{PREDICTOR}cls_score.cls_bias") else None)
    if not has_prefix("backbone.bottom_up."):
        return config
    fpn = FpnConfig(
        first_level=2,
        channels=get_width("backbone.fpn_output2", 256),
        head_width=get_width("roi_heads.box_head.fc1", 1024),
    )
    has_masks = is_lvis or has_prefix("roi_heads.mask_head.")
    mask_channels = get_width("roi_heads.mask_head.mask_fcn1", 256) if has_masks else 0
    return replace(config, fpn=fpn, rpn_train=(2000, 1000), rpn_test=(1000, 1000), mask_channels=mask_channels)


def _infer_classes(path: Path, class_count: int) -> dict[str, str]:
    lvis_roles = {
        category.name: "novel" if category.frequency == ov_lvis.RARE else "base" for category in ov_lvis.read_classes()
    }
    for roles in (ov_coco.ROLES, lvis_roles):
        if len(roles) == class_count:
            return dict(roles)
    raise InputError(f"{path} has {class_count} classes in {TEXT_KEY}, where COCO has 80 and LVIS 1203.")


def _validate_keys(path: Path, state: dict[str, Tensor], expected_shapes: dict[str, torch.Size]) -> None:
    problems = [f"missing: {name}" for name in expected_shapes if name not in state]
    problems += [f"unexpected: {name}" for name in state if name not in expected_shapes]
    problems += [
        f"{name} should have the shape {list(shape)}"
        for name, shape in expected_shapes.items()
        if name in state and getattr(state[name], "shape", None) != shape
    ]
    if problems:
        title = f"{path} is not in the layout of OC-OVD's checkpoints. {len(problems)} keys differ:"
        raise InputError(format_bullets(title, problems[:MAX_LISTED_PROBLEMS]))
