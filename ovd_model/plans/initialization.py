"""The model from which `train_base` starts: pretrained weights, or a model of an earlier run."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ovd.pipeline.config.model_kinds import MODEL_KINDS
from ovd.pipeline.config.schema import Settings
from ovd.pipeline.config.value_types import AUTO
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.storage import shards
from ovd.pipeline.storage.resolution import resolve_patch_count, resolve_tile_size
from ovd.pipeline.teachers.weight_settings import get_start_weights
from ovd_model.core.config import ModelConfig
from ovd_model.core.registry import get_architecture
from ovd_model.core.resizing import Resizer
from ovd_model.serialization.building import build_detector
from ovd_model.serialization.model_directory import TEXT_WEIGHT, SavedModel, read_model

logger = logging.getLogger(__name__)

FINAL_STAGE_PREFIXES = ("classifier.fc", "bank.", "objectness_guide.")  # of the layers that `train_final` adds
MISMATCH_REMEDY = "Give `model` in params.yaml the values of its model.json."


def create_initial_model(settings: Settings) -> SavedModel:
    """Return the untrained model for the project's classes, with the weights that the settings name."""
    name = MODEL_KINDS[settings.model.kind].architecture
    architecture = get_architecture(name)
    start_file = get_start_weights(settings).verify_file()
    start_model = read_model(start_file.parent) if start_file else None
    is_same_architecture = start_model and start_model.config.architecture_name == name
    start_config = start_model.config.architecture if start_model and is_same_architecture else None
    architecture_config = architecture.create_config(settings.model, start_config)
    load_weights = None
    if architecture.load_pretrained and not start_model:
        architecture_config, load_weights = architecture.load_pretrained(settings, architecture_config)

    config = ModelConfig(
        architecture_name=name,
        architecture=architecture_config,
        test_size=create_test_resizer(settings),
        tile_size=resolve_tile_size(settings),
        classes={row["label"]: row["role"] for row in shards.read_table(layout.MANIFEST / "classes").to_pylist()},
        text=shards.read_provenance(layout.TEXT),
    )
    torch.manual_seed(settings.seed)
    detector = build_detector(config, torch.tensor(shards.read_table(layout.TEXT)["embedding"].to_pylist()))
    if load_weights:
        load_weights(detector)
    model = SavedModel(config, detector.state_dict())
    return copy_start_weights(model, start_model, start_file.parent) if start_model and start_file else model


def create_test_resizer(settings: Settings) -> Resizer:
    """Return the resizer for `settings.batches.patches` where it applies, or else for `settings.batches.box`.

    The sides of the latter also limit the patch count that `auto` chooses.
    """
    kind = MODEL_KINDS[settings.model.kind]
    architecture = get_architecture(kind.architecture)
    resizer: Any = architecture.create_resizer(settings.batches.box.short_side, settings.batches.box.long_side)
    patch_count = resolve_patch_count(settings) if kind.supports_patches else None
    if patch_count is None:
        return resizer
    return replace(
        resizer, patches=min(patch_count, resizer.patches) if settings.batches.patches == AUTO else patch_count
    )


def copy_start_weights(model: SavedModel, start_model: SavedModel, start_directory: Path) -> SavedModel:
    """Return `model` with all weights of `start_model` except its text embeddings, so their classes may differ.

    Raises:
        InputError: if the text encoders or the layers differ. The message names `start_directory`.
    """
    text = model.config.text
    start_text = start_model.config.text
    if any(text[key] != start_text[key] for key in ("model", "revision")):
        raise InputError(
            f"paths.start: {start_directory} reads names with {start_text['model']} ({start_text['revision']}), and "
            f"this project with {text['model']} ({text['revision']}). Change embed_text.encoder or clip to match."
        )
    weights = start_model.weights | {TEXT_WEIGHT: model.weights[TEXT_WEIGHT]}
    for name, tensor in model.weights.items():
        if name not in weights or weights[name].shape != tensor.shape:
            raise InputError(
                f"paths.start: {start_directory} has no {name} of shape {list(tensor.shape)}. {MISMATCH_REMEDY}"
            )
    unexpected = [name for name in weights if name not in model.weights and not name.startswith(FINAL_STAGE_PREFIXES)]
    if unexpected:
        raise InputError(
            f"paths.start: {start_directory} has {unexpected[0]}, which this project's detector lacks. "
            f"{MISMATCH_REMEDY}"
        )
    thresholds = start_model.replace_classes(model.config.classes, model.text_embeddings).config.thresholds
    if start_model.config.transfer or start_model.config.cake:
        thresholds = {}  # the scores change without those layers
        logger.info(
            "  The layers that weight transfer or CAKE added to %s are left out; train_final adds its own",
            start_directory,
        )
    config = replace(model.config, proposer=start_model.config.proposer, thresholds=thresholds)
    return SavedModel(config, {name: weights[name] for name in model.weights})
