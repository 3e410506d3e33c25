"""Converts OWL-ViT's released weights, as `transformers` names them, to those of a `DenseVit`."""

import torch
from torch import Tensor

from ovd.pipeline.config.schema import Settings
from ovd.pipeline.teachers.proposers.owlvit import load_owlvit
from ovd_model.architectures.dense_vit.config import GRID_SIZE, DenseVitConfig
from ovd_model.architectures.dense_vit.model import DenseVit
from ovd_model.core.registry import WeightLoader

VISION = "owlvit.vision_model"
NORM_NAMES = (f"{VISION}.pre_layernorm", f"{VISION}.post_layernorm", "layer_norm")
BLOCK_NAMES = {
    "norm1": "layer_norm1",
    "out": "self_attn.out_proj",
    "norm2": "layer_norm2",
    "fc1": "mlp.fc1",
    "fc2": "mlp.fc2",
}
CLASSIFIER_NAMES = {
    "linear": "class_head.dense0",
    "calibration.shift": "class_head.logit_shift",
    "calibration.scale": "class_head.logit_scale",
}


def load_pretrained(settings: Settings, config: DenseVitConfig) -> tuple[DenseVitConfig, WeightLoader]:
    """Return `config` unchanged, and a loader that downloads OWL-ViT B/32. `settings` is ignored."""
    return config, load_owlvit_weights


def load_owlvit_weights(detector: DenseVit, state: dict[str, Tensor] | None = None) -> None:
    """Load an `OwlViTForObjectDetection`'s `state`, by default the released one, into `detector`.

    Layers that `state` lacks keep their weights.
    """
    state = state or load_owlvit().state_dict()
    # Rounded to the precision in which a model directory stores them, so that every stage sees the same encoder.
    detector.encoder.load_state_dict({name: tensor.half() for name, tensor in _convert_encoder_weights(state).items()})
    detector.classifier.load_state_dict(detector.classifier.state_dict() | _rename_layers(state, CLASSIFIER_NAMES))


def _convert_encoder_weights(state: dict[str, Tensor]) -> dict[str, Tensor]:
    positions = state[f"{VISION}.embeddings.position_embedding.weight"]
    weights = {
        "patch.weight": state[f"{VISION}.embeddings.patch_embedding.weight"].permute(0, 2, 3, 1).flatten(1),
        "class_token": (state[f"{VISION}.embeddings.class_embedding"] + positions[0])[None, None],
        "positions": positions[1:].unflatten(0, (GRID_SIZE, GRID_SIZE)),
    }
    layer_names = {f"norms.{index}": name for index, name in enumerate(NORM_NAMES)}
    layer_names |= {f"box_head.{index}": f"box_head.dense{index}" for index in range(3)}
    depth = sum(name.startswith(VISION) and name.endswith("fc1.bias") for name in state)
    for index in range(depth):
        block = f"{VISION}.encoder.layers.{index}"
        layer_names |= {f"blocks.{index}.{target}": f"{block}.{source}" for target, source in BLOCK_NAMES.items()}
        for kind in ("weight", "bias"):
            projections = [state[f"{block}.self_attn.{letter}_proj.{kind}"] for letter in "qkv"]
            weights[f"blocks.{index}.qkv.{kind}"] = torch.cat(projections)
    return weights | _rename_layers(state, layer_names)


def _rename_layers(state: dict[str, Tensor], source_names: dict[str, str]) -> dict[str, Tensor]:
    return {
        f"{target}.{kind}": state[f"{source}.{kind}"]
        for target, source in source_names.items()
        for kind in ("weight", "bias")
    }
