"""The names and contents of the files that `ovd predict` writes."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.images.detection import Detection
from ovd.pipeline.images.drawing import get_drawing_name
from ovd.pipeline.storage.output_directory import INDEX_NAME, OutputDirectory

PREDICTIONS_NAME = "predictions.json"
DRAWINGS_DIRECTORY = "drawn"
MARKER_NAME = f"{DRAWINGS_DIRECTORY}/.nomedia"  # image searches skip a directory that holds it


def format_predictions(images: Sequence[ImageInfo], detections: Mapping[ImageInfo, list[Detection]]) -> str:
    """Return the text of `predictions.json`, with a record for each of `images` in their order.

    `detections` must have a list for every image. Box coordinates are rounded to 2 decimals, and scores to 4.
    """
    records = [
        {
            "image": image.image,
            "width": image.width,
            "height": image.height,
            "detections": list(map(_format_detection, detections[image])),
        }
        for image in images
    ]
    return json.dumps(records, indent=1) + "\n"


def assign_drawing_names(images: Sequence[ImageInfo]) -> dict[ImageInfo, str]:
    """Return a distinct path in the output directory for each drawing, which mirrors the images' directories."""
    paths = [Path(os.path.abspath(image.image)) for image in images]  # noqa: PTH100 (symbolic links stay unresolved)
    common_directory = os.path.commonpath([path.parent for path in paths])
    names = {}
    casefolded_names = set()  # the file system may ignore case
    for image, path in zip(images, paths, strict=True):
        name = get_drawing_name(f"{DRAWINGS_DIRECTORY}/{path.relative_to(common_directory).as_posix()}")
        while name.casefold() in casefolded_names:
            name += ".jpg"
        casefolded_names.add(name.casefold())
        names[image] = name
    return names


def exclude_drawings(paths: Iterable[Path], output: OutputDirectory) -> list[Path]:
    """Return `paths` without the unchanged drawings of `output` and of every other indexed output directory."""

    @cache
    def open_directory(directory: Path) -> OutputDirectory | None:
        if directory == output.path.resolve():
            return output
        return OutputDirectory(directory) if (directory / INDEX_NAME).is_file() else None

    def is_drawing(path: Path) -> bool:
        for directory in (parent.parent for parent in path.parents if parent.name == DRAWINGS_DIRECTORY):
            owner = open_directory(directory)
            if owner and owner.is_generated(path.relative_to(directory).as_posix()):
                return True
        return False

    return [path for path in paths if not is_drawing(Path(os.path.realpath(path)))]


def stage_marker(output: OutputDirectory, staging_directory: Path) -> None:
    """Add the marker file to `staging_directory` if the drawings' directory of `output` will hold any other file."""
    has_marker = (output.path / MARKER_NAME).exists()
    if has_marker and not output.is_generated(MARKER_NAME):
        return
    paths = (path for path in (output.path / DRAWINGS_DIRECTORY).rglob("*") if not path.is_dir())
    user_files = (path for path in paths if not output.is_generated(path.relative_to(output.path).as_posix()))
    if (staging_directory / DRAWINGS_DIRECTORY).exists() or (has_marker and any(user_files)):
        (staging_directory / DRAWINGS_DIRECTORY).mkdir(exist_ok=True)
        (staging_directory / MARKER_NAME).touch()


def _format_detection(detection: Detection) -> dict[str, Any]:
    box = [round(coordinate, 2) for coordinate in detection.box]
    record = {"label": detection.label, "score": round(detection.score, 4), "box": box}
    return record | ({"mask": detection.mask} if detection.mask else {})
