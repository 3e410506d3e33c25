"""The lines of YOLO label files: a class, then a box with any further columns, or a polygon."""

import json
import re
from collections.abc import Sequence
from math import isfinite
from typing import NamedTuple

from ovd.pipeline.datasets.records import BoxRecord
from ovd.pipeline.runtime.errors import InputError

MAX_FRACTION = 2  # a larger coordinate is in pixels
MIN_BOX_FRACTION = 0.3  # of a source's long lines, which must be boxes beyond doubt
_LINE_START = re.compile(r"\s*\d+(\.0*)?([\s,;]+[-+\d.,eE]+){4}")


class LabelLine(NamedTuple):
    line_number: int
    class_id: int
    values: tuple[float, ...]


def is_label_text(head: str, *, needs_fractions: bool) -> bool:
    """Return whether a file that starts with `head` has a class and four numbers on its first line.

    With `needs_fractions`, none of the four may exceed `MAX_FRACTION`.
    """
    if not _LINE_START.match(head):
        return False
    try:
        return not needs_fractions or max(parse_lines(head.strip().splitlines()[0], "")[0].values[:4]) <= MAX_FRACTION
    except InputError:
        return False


def parse_lines(text: str, file: str) -> list[LabelLine]:
    """Parse the `text` of a YOLO label file into a `LabelLine` for each line that is neither blank nor a comment.

    A line without an integer class and at least four finite numbers raises an `InputError` that names `file`.
    """
    lines = []
    for line_number, line in enumerate(text.splitlines(), start=1):
        fields = re.split(r"[,;]?\s+|;", line.strip(" \t,;"))
        if not fields[0] or fields[0].startswith("#"):
            continue
        try:
            class_id, *values = (
                float(field.replace(",", ".")) for field in (fields if fields[1:] else fields[0].split(","))
            )
            if not class_id.is_integer():
                raise ValueError
        except ValueError:
            raise InputError(
                f"{file}, line {line_number} should hold only numbers: a class, then a box or a polygon."
            ) from None
        if len(values) < 4 or not isfinite(sum(values)):
            raise InputError(f"{file}, line {line_number} is cut off: a box needs four finite numbers after its class.")
        lines.append(LabelLine(line_number, int(class_id), tuple(values)))
    return lines


def has_extra_columns(lines: Sequence[LabelLine]) -> bool:
    """Return whether the long lines of a source are boxes followed by keypoints or scores, and not polygons.

    A polygon's second point is near its first. Read as a box's width and height, it is often far from the box.
    """
    rows = [line.values for line in lines if len(line.values) > 5]
    if not rows:
        return False
    if all(len(row) % 3 == 1 and set(row[6::3]) <= {0, 1, 2} for row in rows):  # visibility flags
        return True
    if all(len(row) == 6 for row in rows):  # two scores, or a score and a track id
        if any(max(row[4:]) > MAX_FRACTION for row in rows):
            return max(value for row in rows for value in row[:4]) <= MAX_FRACTION
        box_count = sum(_is_box_and_no_polygon(row) for row in rows)
    else:
        box_count = sum(_is_box_and_no_polygon(row) and _has_keypoints_in_box(row) for row in rows)
    return box_count >= MIN_BOX_FRACTION * len(rows)


def build_box(line: LabelLine, label: str, file: str, *, extra_columns: bool, with_masks: bool) -> BoxRecord:
    """Convert a label line to a box.

    Args:
        line: A box (center x, center y, width, height) or a polygon (x1, y1, x2, y2, ...), in fractions of the image
            size. A polygon may be followed by a confidence.
        label: The class name.
        file: The path of the label file, for the error message.
        extra_columns: Whether six or more values are a box followed by keypoints or scores, and not a polygon.
        with_masks: Whether a polygon is kept as the mask, in JSON.

    Returns:
        The record, with its box as (x1, y1, x2, y2) in fractions of the image size.

    Raises:
        InputError: If a coordinate exceeds `MAX_FRACTION`.
    """
    values = line.values
    mask = None
    if len(values) < 6 or extra_columns:
        x, y, width, height = values = values[:4]
        box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    else:
        values = values[: len(values) // 2 * 2]
        box = (min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]))
        mask = json.dumps([values]).encode() if with_masks else None
    if max(values) > MAX_FRACTION:
        raise InputError(
            f"{file}, line {line.line_number} has {max(values):g}, but YOLO's coordinates are fractions of the "
            f"image's size."
        )
    return BoxRecord(label, box, mask=mask)


def _is_in_box(point: Sequence[float], row: Sequence[float]) -> bool:
    x, y, width, height = row[:4]
    return abs(point[0] - x) <= 0.55 * width and abs(point[1] - y) <= 0.55 * height


def _is_box_and_no_polygon(row: Sequence[float]) -> bool:
    x, y, width, height = row[:4]
    fits_image = abs(x - 0.5) <= 0.51 - width / 2 and abs(y - 0.5) <= 0.51 - height / 2
    return fits_image and not _is_in_box((width, height), row)


def _has_keypoints_in_box(row: Sequence[float]) -> bool:
    """A keypoint has two or three columns, which are 0 or negative if it is absent."""
    for stride in (stride for stride in (2, 3) if (len(row) - 4) % stride == 0):
        points = [point for point in zip(row[4::stride], row[5::stride], strict=True) if max(point) > 0]
        if sum(_is_in_box(point, row) for point in points) >= 0.8 * len(points):
            return True
    return False


def has_confidences(lines: Sequence[LabelLine]) -> bool:
    """Return whether `lines` is non-empty and each is a box and a score in (0, 1), as a detector writes them."""
    return bool(lines) and all(len(line.values) == 5 and 0 < line.values[4] < 1 for line in lines)
