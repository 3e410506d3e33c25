"""Builds the architecture that a `ModelConfig` names, without the layers that only `train_final` adds."""

from functools import partial

from torch import Tensor

from ovd.pipeline.runtime.hardware import Hardware
from ovd_model.core.config import ModelConfig
from ovd_model.core.detector import Detector
from ovd_model.core.registry import get_architecture
from ovd_model.layers.text_classifier import TextClassifier


def build_detector(
    config: ModelConfig, text_embeddings: Tensor, classifier_type: type[TextClassifier] = TextClassifier
) -> Detector:
    """Return a plain fp32 detector with random weights.

    Args:
        config: names and configures the architecture.
        text_embeddings: [C, D], one row per class.
        classifier_type: the classifier's class, which receives `text_embeddings` as its first argument.
    """
    architecture = get_architecture(config.architecture_name)
    return architecture.build_detector(config.architecture, partial(classifier_type, text_embeddings))


def optimize_for_hardware(detector: Detector, config: ModelConfig, hardware: Hardware) -> Detector:
    """Apply the kernels of the architecture in `config`, if it has any, and move `detector` to `hardware.device`.

    Both are in place, and `detector` is returned.
    """
    apply_kernels = get_architecture(config.architecture_name).apply_kernels
    if apply_kernels:
        apply_kernels(detector, hardware)
    return detector.to(hardware.device)
