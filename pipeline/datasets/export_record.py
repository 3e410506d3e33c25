"""The record that `ovd export labels` leaves in an export, by which `ingest` tells which images were corrected."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from ovd.pipeline.datasets.label_files import parse_json, read_bytes

MODEL_LABELED = "model-labelled"  # in the credit line of an export's label file
RECORD_NAME = ".ovd-export.json"  # hidden, so that no labeling tool takes it for a label file

type ExportedBox = tuple[str, tuple[float, float, float, float]]  # class name; (x1, y1, x2, y2) as image fractions


def write_export_record(export_directory: Path, boxes: Mapping[str, Sequence[ExportedBox]]) -> None:
    """Record the exported `boxes` of every image, keyed by the path of its copy relative to `export_directory`."""
    (export_directory / RECORD_NAME).write_bytes(msgspec.json.encode(boxes))


def read_export_record(export_directory: Path) -> dict[str, list[ExportedBox]]:
    """Return what `write_export_record` stored in `export_directory`."""
    path = export_directory / RECORD_NAME
    return parse_json(path, read_bytes(path), dict[str, list[ExportedBox]])
