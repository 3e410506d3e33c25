"""Recognizes what `ovd predict` of version 0.3.0 wrote, which left no index of its files."""

import io
import json
import os
import shutil
from itertools import count
from pathlib import Path
from typing import Any

from PIL import Image, JpegImagePlugin

from ovd.pipeline.images.decoding import DECODING_ERRORS
from ovd.pipeline.images.drawing import get_drawing_name
from ovd.pipeline.reporting.prediction_files import DRAWINGS_DIRECTORY, MARKER_NAME, PREDICTIONS_NAME
from ovd.pipeline.runtime.checksums import compute_sha256
from ovd.pipeline.storage.output_directory import INDEX_NAME

# The values of 0.3.0, which must not follow later changes to the writers.
RECORD_KEYS = ["image", "width", "height", "detections"]
DETECTION_KEYS = (["label", "score", "box"], ["label", "score", "box", "mask"])
JPEG_QUALITY = 88
MIN_LONG_SIDE = 512
MAX_LONG_SIDE = 2048


def find_legacy_outputs(directory: Path) -> dict[str, str]:
    """Return the SHA-256 of each file that 0.3.0 wrote into `directory`, by relative path.

    `predictions.json` must have exactly that version's keys and formatting. A drawing must be named after one of its
    images, and have that version's size and JPEG encoding. The result is empty for a directory with an index.
    """
    if (directory / INDEX_NAME).exists():
        return {}
    records = _read_records(directory / PREDICTIONS_NAME)
    if not records:
        return {}
    names = [PREDICTIONS_NAME]
    marker = directory / MARKER_NAME
    if marker.is_file() and not marker.stat().st_size:
        names.append(MARKER_NAME)
        for record in records:
            names += [name for name in _list_drawing_names(record["image"]) if _is_drawing(directory / name, record)]
    return {name: compute_sha256(directory / name) for name in names}


def back_up_predictions(directory: Path) -> Path:
    """Copy `predictions.json` to an unused name in `directory`, and return the copy's path.

    The backup is needed because an edit that kept the formatting is undetectable.
    """
    candidates = (directory / f"predictions.backup-{index}.json" for index in count(1))
    backup = next(path for path in candidates if not os.path.lexists(path))
    shutil.copy2(directory / PREDICTIONS_NAME, backup)
    return backup


def _read_records(path: Path) -> list[dict[str, Any]]:
    try:
        text = path.read_text(encoding="utf-8")
        records: list[dict[str, Any]] = json.loads(text)
        is_legacy = text == json.dumps(records, indent=1) + "\n" and all(map(_is_record, records))
    except (OSError, ValueError, TypeError, RecursionError):
        return []
    return records if is_legacy else []


def _is_record(record: dict[str, Any]) -> bool:
    if list(record) != RECORD_KEYS or not isinstance(record["image"], str):
        return False
    has_size = record["width"] > 0 and record["height"] > 0
    return has_size and all(list(detection) in DETECTION_KEYS for detection in record["detections"])


def _list_drawing_names(image_path: str) -> list[str]:
    """The name was relative to the inputs' common directory, which was not recorded."""
    components = Path(os.path.abspath(image_path)).parts  # noqa: PTH100 (symbolic links stay unresolved)
    return [
        get_drawing_name("/".join([DRAWINGS_DIRECTORY, *components[start:]])) for start in range(1, len(components))
    ]


def _is_drawing(path: Path, record: dict[str, Any]) -> bool:
    long_side = max(record["width"], record["height"])
    scale = min(max(long_side, MIN_LONG_SIDE), MAX_LONG_SIDE) / long_side
    expected_size = tuple(max(round(record[side] * scale), 1) for side in ("width", "height"))
    try:
        with Image.open(path) as drawing:
            if drawing.size != expected_size:
                return False
            encoding = _get_encoding(drawing)
    except DECODING_ERRORS:
        return False
    buffer = io.BytesIO()
    Image.new("RGB", (1, 1)).save(buffer, "JPEG", quality=JPEG_QUALITY)
    return encoding == _get_encoding(Image.open(buffer))


def _get_encoding(image: Image.Image) -> tuple[object, ...]:
    """Pillow copied a source image's comment into its drawing, so the comment is no evidence."""
    metadata = {key: value for key, value in image.info.items() if key != "comment"}
    return getattr(image, "quantization", None), JpegImagePlugin.get_sampling(image), metadata
