"""A model on disk: `weights.safetensors` and `model.json`, which are enough to predict, and `losses.json`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
import torch.nn.functional as F
from pydantic_core import to_json
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.vocabulary.normalization import normalize_class_name
from ovd_model.core.config import ModelConfig
from ovd_model.serialization import formats

WEIGHTS_FILE = "weights.safetensors"
CONFIG_FILE = "model.json"
LOSSES_FILE = "losses.json"
TEXT_WEIGHT = "classifier.zs_weight"
EMBEDDING_TOLERANCE = 1e-3  # per component; a name that is embedded again differs by rounding


@dataclass(frozen=True)
class SavedModel:
    config: ModelConfig
    weights: dict[str, Tensor]  # a detector's state dict

    @property
    def text_embeddings(self) -> Tensor:
        """[C, D], unit rows."""
        return self.weights[TEXT_WEIGHT].T[:-1]

    @property
    def has_masks(self) -> bool:
        return any(name.startswith("mask_head.") for name in self.weights)

    def replace_classes(self, classes: dict[str, str], text_embeddings: Tensor) -> "SavedModel":
        """Return the model with other `classes`, by role, and their [C, D] unit `text_embeddings`.

        A class keeps its threshold if it keeps its embedding and its name, in any spelling.
        """
        weights = self.weights | {TEXT_WEIGHT: F.pad(text_embeddings.T, (0, 1))}
        previous = {
            normalize_class_name(name): (embedding, self.config.thresholds[name])
            for name, embedding in zip(self.config.classes, self.text_embeddings, strict=True)
            if name in self.config.thresholds
        }
        thresholds = {}
        for name, embedding in zip(classes, text_embeddings, strict=True):
            if normalize_class_name(name) in previous:
                previous_embedding, threshold = previous[normalize_class_name(name)]
                if torch.allclose(embedding, previous_embedding, atol=EMBEDDING_TOLERANCE):
                    thresholds[name] = threshold
        return SavedModel(replace(self.config, classes=classes, thresholds=thresholds), weights)


def write_model(directory: Path, model: SavedModel, loss_history: Sequence[Mapping[str, float | None]]) -> None:
    """Write the weights and config of `model`, and the rows of `loss_history`, as three files in `directory`.

    `directory` is created if needed.
    """
    directory.mkdir(parents=True, exist_ok=True)
    weights = formats.encode_weights(model.weights, model.config.architecture_name)
    (directory / WEIGHTS_FILE).write_bytes(save({name: tensor.cpu().contiguous() for name, tensor in weights.items()}))
    (directory / LOSSES_FILE).write_text(json.dumps(loss_history) + "\n")
    (directory / CONFIG_FILE).write_bytes(to_json(formats.encode_config(model.config), indent=1) + b"\n")


def read_config(directory: Path) -> ModelConfig:
    """Return the config in `model.json` of the model `directory`.

    Raises:
        InputError: if the file is missing, malformed or of a newer format.
    """
    path = directory / CONFIG_FILE
    try:
        document = json.loads(path.read_bytes())
        if document["format_version"] > formats.LATEST_FORMAT_VERSION:
            raise InputError(f"{path} has format {document['format_version']}, which needs a newer ovd.")
        return formats.decode_config(document)
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(f"{path} is missing or damaged.") from None


def read_model(directory: Path) -> SavedModel:
    """Return the config and the weights that `directory` holds.

    Raises:
        InputError: if either is unusable, or their class counts differ.
    """
    config = read_config(directory)
    try:
        weights = formats.decode_weights(load_file(directory / WEIGHTS_FILE), config.architecture_name)
    except (OSError, SafetensorError):
        raise InputError(f"{directory / WEIGHTS_FILE} is missing or damaged.") from None
    if TEXT_WEIGHT not in weights or weights[TEXT_WEIGHT].shape[1:] != (len(config.classes) + 1,):
        raise InputError(
            f"{directory / CONFIG_FILE} describes another model than {WEIGHTS_FILE}: their classes differ."
        )
    return SavedModel(config, weights)
