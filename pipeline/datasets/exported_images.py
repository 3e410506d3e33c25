"""What the label writers take: images with their model-labelled boxes, and the copying of those images."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ovd.pipeline.datasets.export_record import MODEL_LABELED
from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.images.detection import Detection

JPEG_QUALITY = 95


class ExportedImage(NamedTuple):
    info: ImageInfo
    file_name: str  # of its copy, relative to the format's image directory
    id: int | str  # as in the user's label file
    detections: list[Detection]


def copy_image(image: ImageInfo, target: Path) -> None:
    """Copy the file of `image` to `target`, creating parents."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if image.upright:
        shutil.copyfile(image.root / image.image, target)
    else:  # without the EXIF orientation that its labels ignore, and that other tools would apply
        image.open().save(target, quality=JPEG_QUALITY, exif=b"")


def format_credit(teacher: str) -> str:
    """Return one line that credits the labels to the model named `teacher`."""
    return f"Pseudo-labels, {MODEL_LABELED} by {' '.join(teacher.split())} and not checked by a person"


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """Write `lines` to `path` in UTF-8, creating parents."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
