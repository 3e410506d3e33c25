"""Traces a model into an ONNX file."""

import io
import json
import warnings
from collections.abc import Callable
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.runtime.layout import MAX_DETECTIONS
from ovd_model.core.registry import get_architecture
from ovd_model.core.score_thresholds import pack_thresholds, resolve_class_thresholds
from ovd_model.serialization.loading import load_detector
from ovd_model.serialization.model_directory import SavedModel

OPSET = 18  # the first whose Resize has antialiasing
OUTPUT_NAMES = ["boxes", "scores", "labels"]


class _TracedDetector(nn.Module):
    def __init__(self, detector: nn.Module, detect_objects: Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]) -> None:
        super().__init__()
        self.detector = detector  # a submodule, so that its weights become named initializers
        self.detect_objects = detect_objects

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.detect_objects(image)


def export_to_onnx(
    model: SavedModel,
    *,
    score_threshold: float | None,
    max_detections: int = MAX_DETECTIONS,
    tile_size: int | None = None,
) -> bytes:
    """Trace a saved model into an fp32 ONNX graph.

    Args:
        model: the model to load. `InputError` is raised if its architecture has no `trace_detections`.
        score_threshold: the score that a detection must exceed, or None for each class's own threshold.
        max_detections: the maximum number of detections, N.
        tile_size: None or 0. The graph cuts no tiles, so `InputError` is raised for a model with a tile size unless
            this is 0. The metadata key `tile_size` has the model's, in pixels, or 0 if it has none.

    Returns:
        The bytes of an ONNX file that maps an [H, W, 3] RGB uint8 `image` to [N, 4] `boxes` in its pixels, [N] `scores`
        and [N] `labels`. Its metadata key `classes` has the names that `labels` indexes, as JSON. `thresholds` has
        the threshold by class name, as JSON, and `min_score` has the lowest.
    """
    config = model.config
    _validate_tile_size(config.tile_size, tile_size)
    trace_detections = get_architecture(config.architecture_name).trace_detections
    if trace_detections is None:
        raise InputError(f"The architecture {config.architecture_name} cannot be exported to ONNX.")
    detector = load_detector(model).requires_grad_(False)
    thresholds = resolve_class_thresholds(config, score_threshold)
    threshold = pack_thresholds(thresholds, detector.device)
    graph = _TracedDetector(
        detector, lambda image: trace_detections(detector, config.test_size, image, threshold, max_detections)
    )
    example = torch.randint(256, (96, 128, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    options: dict[str, Any] = {
        "input_names": ["image"],
        "output_names": OUTPUT_NAMES,
        "dynamic_axes": {"image": {0: "height", 1: "width"}} | {name: {0: "detections"} for name in OUTPUT_NAMES},
        "opset_version": OPSET,
        "dynamo": False,  # torch.export cannot follow sizes that are computed from the image's
    }
    buffer: Any = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(graph.eval(), (example,), buffer, **options)
    onnx_model = onnx.load_from_string(buffer.getvalue())
    metadata = {"classes": json.dumps(list(config.classes)), "min_score": str(min(thresholds.values()))}
    metadata["thresholds"] = json.dumps(thresholds)
    metadata["tile_size"] = str(config.tile_size or 0)
    onnx.helper.set_model_props(onnx_model, metadata)
    onnx_model.producer_name = "ovd"
    return bytes(onnx_model.SerializeToString())


def _validate_tile_size(model_tile_size: int | None, tile_size: int | None) -> None:
    if tile_size not in (None, 0):
        raise InputError(f"An ONNX graph cuts no tiles, so --tile-size (tile_size) can only be 0, not {tile_size!r}.")
    if model_tile_size and tile_size is None:
        raise InputError(
            f"This model has a tile_size of {model_tile_size} pixels, but an ONNX graph cuts no tiles and would miss "
            f"small objects in larger images. Pass --tile-size 0 (tile_size=0) for a graph that takes one tile or a "
            f"whole image, and cut the tiles yourself; or use `ovd predict`."
        )
