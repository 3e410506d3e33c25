"""LVIS v1's classes. In OV-LVIS the rare ones are novel."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

RARE = "r"


class LvisClass(NamedTuple):
    name: str
    frequency: str  # r, c or f
    wnid: str  # which names its directory in ImageNet


@cache
def read_classes() -> list[LvisClass]:
    """By ascending id."""
    _, *lines = Path(__file__).with_name("lvis_classes.txt").read_text(encoding="utf-8").splitlines()
    return [LvisClass(*line.split("\t")) for line in lines]


def list_novel_classes() -> list[str]:
    """Return the names of the rare LVIS classes, by ascending id."""
    return [lvis_class.name for lvis_class in read_classes() if lvis_class.frequency == RARE]
