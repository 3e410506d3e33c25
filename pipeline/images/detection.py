"""What users get for each object."""

from typing import Any, NamedTuple


class Detection(NamedTuple):
    label: str
    score: float
    box: tuple[float, float, float, float]  # x1, y1, x2, y2
    mask: dict[str, Any] | None = None  # COCO's run lengths, if the model has masks
