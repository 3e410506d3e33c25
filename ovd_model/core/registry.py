"""What an architecture provides besides its `Detector`. An architecture is imported when it is first requested."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor

from ovd.pipeline.config.model_kinds import MODEL_KINDS
from ovd.pipeline.config.schema import Model, Settings
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.runtime.hardware import Hardware
from ovd_model.core.detector import ClassifierFactory
from ovd_model.core.resizing import Resizer, ShortestEdgeResizer
from ovd_model.core.score_thresholds import ScoreThreshold

ARCHITECTURES_PACKAGE = f"{__name__.rsplit('.', 2)[0]}.architectures"

type WeightLoader = Callable[[Any], None]  # copies pretrained weights into a detector


class FeatureStore(Protocol):
    """Stores a frozen encoder's output tensors by name, keyed by the [3, H, W] uint8 input image."""

    def get(self, image: Tensor) -> dict[str, Tensor] | None:
        """Return the tensors stored for the [3, H, W] uint8 `image` by name, or None on a cache miss."""
        ...

    def put(self, image: Tensor, tensors: dict[str, Tensor]) -> None:
        """Store `tensors`, the encoder's outputs by name, for the [3, H, W] uint8 `image`."""
        ...


type FeatureStoreFactory = Callable[[list[Any]], FeatureStore]  # from all that determines the encoder's output


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """The value of `ARCHITECTURE` in a subpackage of `ovd_model.architectures`. The first three fields are required.

    Attributes:
        config_type: a frozen dataclass of JSON values, which `model.json` stores as `architecture`.
        create_config: returns a config from the `model` block of the settings and, if training continues from
            `paths.start`, the config of that model; otherwise the second argument is None.
        build_detector: returns a `Detector` with random weights from a config and a `ClassifierFactory`.
        load_pretrained: given the settings and the config, returns the config that the pretrained weights need and
            a function that copies them into a detector. None trains from random weights.
        resizer_type: the class of the resizer.
        create_resizer: returns one from a batch's `short_side` and `long_side`, in pixels.
        get_score_threshold: returns, for a config, the `min_score` with which `ovd evaluate` scores it by default.
        apply_kernels: replaces modules of a built detector, in place, with faster ones for the hardware.
        attach_feature_store: makes a detector with kernels cache the output of its frozen encoder.
        trace_detections: for ONNX export, maps a detector, its resizer, an [H, W, 3] uint8 image, the score
            threshold and the maximum count to boxes, scores and class indices. None cannot be exported.
    """

    config_type: type
    create_config: Callable[[Model, Any], Any]
    build_detector: Callable[[Any, ClassifierFactory], Any]
    load_pretrained: Callable[[Settings, Any], tuple[Any, WeightLoader]] | None = None
    resizer_type: type = ShortestEdgeResizer
    create_resizer: Callable[[int, int], Resizer] = ShortestEdgeResizer
    get_score_threshold: Callable[[Any], float] = lambda config: 0.001
    apply_kernels: Callable[[Any, Hardware], None] | None = None
    attach_feature_store: Callable[[Any, FeatureStoreFactory], None] | None = None
    trace_detections: Callable[[Any, Any, Tensor, ScoreThreshold, int], tuple[Tensor, Tensor, Tensor]] | None = None


def get_architecture(name: str) -> Architecture:
    """Import and return the architecture `name`, which an entry of `MODEL_KINDS` must list."""
    names = sorted({kind.architecture for kind in MODEL_KINDS.values()})
    if name not in names:
        raise InputError(f"The architecture '{name}' is not registered. This ovd has {', '.join(names)}.")
    return importlib.import_module(f"{ARCHITECTURES_PACKAGE}.{name}").ARCHITECTURE
