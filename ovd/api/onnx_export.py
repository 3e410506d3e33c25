"""`ovd export onnx`."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.errors import InputError
from ovd.project import context

logger = logging.getLogger(__name__)


def export_onnx(
    output_path: str | Path = "exports/model.onnx",
    *,
    model: str | Path = layout.MODELS / "final",
    classes: Sequence[str] | Mapping[str, Sequence[str] | None] | None = None,
    min_score: float | None = None,
    tile_size: int | None = None,
) -> Path:
    """Write a model with its classes as one file that onnxruntime runs, and return that file's path.

    Args:
        output_path: The file to write, which must end in `.onnx`.
        model: A model's directory.
        classes: Names that replace the model's classes, as a list, or as a mapping from each to its synonyms.
        min_score: A detection must score above this, from 0 to 1. By default, above its class's threshold.
        tile_size: 0 confirms, for a model with a tile size, that the graph takes one tile or a whole image.

    Raises:
        InputError: If the model cannot be read or needs `tile_size=0`, or `output_path` is inside the project's data.
    """
    output_path = Path(output_path)
    context.validate_output_path(output_path)
    if output_path.suffix != ".onnx":
        raise InputError(f"--out should be a file that ends in .onnx, not {output_path}.")
    model_directory = context.require_model_directory(Path(model))
    from ovd_model.export.onnx_export import export_to_onnx  # imports torch, which takes seconds
    from ovd_model.inference.vocabulary import replace_vocabulary
    from ovd_model.serialization.model_directory import read_model

    saved_model = replace_vocabulary(read_model(model_directory), classes, context.get_path_setting("clip"))
    model_bytes = export_to_onnx(saved_model, score_threshold=min_score, tile_size=tile_size)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    output_path.write_bytes(model_bytes)
    logger.info(
        "Wrote %s (%.0f MB), which finds %d classes.",
        output_path,
        len(model_bytes) / 1e6,
        len(saved_model.config.classes),
    )
    if saved_model.has_masks:
        logger.info("It gives boxes only: the mask head is not exported.")
    return output_path
