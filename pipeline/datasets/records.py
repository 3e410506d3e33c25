"""What the readers hand to `ingest`: a data set as its files state it, before any image is opened."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ovd.pipeline.datasets.problems import Problems

UNLABELED = "unlabeled images"  # the format of the source that holds the images which no label file lists
UNUSED = "unused"  # the split of a labeled image that the declared splits leave out


class BoxRecord(NamedTuple):
    label: str
    box: tuple[float, float, float, float]  # x1, y1, x2, y2
    area: float | None = None
    crowd: bool = False
    mask: bytes | None = None  # see `images.masks`
    difficult: bool = False  # Pascal VOC's flag


@dataclass(slots=True, eq=False)
class ImageRecord:
    path: str  # relative to the data directory, with forward slashes
    split: str | None = None  # train, val, test or UNUSED, if the source declares one
    id: int | str | None = None
    size: tuple[int, int] | None = None  # the width and height that the label file states
    relative: bool = False  # whether boxes are in fractions of the size
    boxes: list[BoxRecord] = field(default_factory=list)
    captions: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    # In LVIS and Open Images, a class without a box is evaluated only if it was verified as absent or present.
    absent: list[str] | None = None
    present: list[str] = field(default_factory=list)
    partial: Sequence[str] = ()  # classes of which only some objects have a box
    is_background: bool = False  # it has no box because it shows none of its source's classes
    is_model_labeled: bool = False  # its boxes are a teacher's, and are not known to have been corrected

    @property
    def is_annotated(self) -> bool:
        return bool(self.boxes) or self.is_background


@dataclass(eq=False)
class AnnotationSource:
    """One label file, or one directory tree of per-image label files, with the images that it lists."""

    name: str
    format: str
    export: str  # shared by the sources of one export, such as its training and validation files
    images: list[ImageRecord]
    categories: dict[int, str] = field(default_factory=dict)  # by ascending id; empty for captions and tags
    placeholders: set[str] = field(default_factory=set)  # categories that count only if the settings name them
    frequencies: dict[str, str] = field(default_factory=dict)  # LVIS's r, c or f for each class
    codes: dict[str, str] = field(default_factory=dict)  # from Open Images' /m/… to the class
    ancestors: dict[str, set[str]] = field(default_factory=dict)  # of each class
    credits_model: bool = False  # whether its file says that it is model-labelled
    is_correction: bool = False  # whether it is an edited copy of what `ovd export labels` wrote


@dataclass
class Dataset:
    root: Path
    sources: list[AnnotationSource]
    problems: Problems
    ignored: dict[str, str] = field(default_factory=dict)  # the reason for each path; a directory ends with "/"
    dependencies: list[str] = field(default_factory=list)  # the paths whose content decides what is read
