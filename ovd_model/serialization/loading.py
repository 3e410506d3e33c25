"""Builds any detector that a `ModelConfig` can describe, including weight transfer and CAKE's layers."""

from torch import Tensor

from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.runtime.hardware import Hardware
from ovd_model.cake.layers import add_cake_layers
from ovd_model.core.config import ModelConfig
from ovd_model.core.detector import Detector
from ovd_model.layers.text_classifier import TextClassifier
from ovd_model.layers.weight_transfer import TransferClassifier
from ovd_model.serialization.building import build_detector, optimize_for_hardware
from ovd_model.serialization.model_directory import CONFIG_FILE, WEIGHTS_FILE, SavedModel


def build_detector_variant(config: ModelConfig, text_embeddings: Tensor) -> Detector:
    """Return a plain fp32 detector with random weights, for the classes of the [C, D] `text_embeddings`.

    `config` gives the architecture, and whether the detector has weight transfer and CAKE's layers.
    """
    detector = build_detector(config, text_embeddings, TransferClassifier if config.transfer else TextClassifier)
    if config.cake:
        add_cake_layers(detector, config.cake)
    return detector


def load_detector(model: SavedModel, hardware: Hardware | None = None) -> Detector:
    """Return `model` in evaluation mode: with kernels on `hardware`, or else as plain fp32 modules on the CPU."""
    detector = build_detector_variant(model.config, model.text_embeddings)
    expected_shapes = {name: tensor.shape for name, tensor in detector.state_dict().items()}
    stored_shapes = {name: tensor.shape for name, tensor in model.weights.items()}
    mismatches = sorted(expected_shapes.items() ^ stored_shapes.items())
    if mismatches:
        raise InputError(
            f"{CONFIG_FILE} describes another model than {WEIGHTS_FILE}: they differ in {mismatches[0][0]}."
        )
    detector.load_state_dict(model.weights)
    return (optimize_for_hardware(detector, model.config, hardware) if hardware else detector).eval()
