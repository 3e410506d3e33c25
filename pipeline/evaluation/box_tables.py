"""Detections and ground-truth boxes as named columns. Images and classes are indices from 0."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import pyarrow as pa

from ovd.pipeline.storage.overlaps import find_row_pairs


@dataclass(frozen=True)
class BoxTable:
    """N boxes, each of one class in one image."""

    image_indices: np.ndarray  # [N] int64
    class_indices: np.ndarray  # [N] int64
    boxes: np.ndarray  # [N, 4] float64: (x, y, width, height), in pixels

    def __len__(self) -> int:
        return len(self.boxes)

    @property
    def corners(self) -> np.ndarray:
        """[N, 4]: (x1, y1, x2, y2)."""
        return np.hstack([self.boxes[:, :2], self.boxes[:, :2] + self.boxes[:, 2:]])

    def select_rows(self, rows: np.ndarray) -> Self:
        """Return the rows that an [N] boolean mask or an array of indices selects."""
        return type(self)(*(getattr(self, column.name)[rows] for column in fields(self)))


@dataclass(frozen=True)
class DetectionTable(BoxTable):
    scores: np.ndarray  # [N] float64

    @classmethod
    def from_corners(cls, image_index: int, corners: np.ndarray, scores: np.ndarray, class_indices: np.ndarray) -> Self:
        """Return the table of one image's N detections.

        Args:
            image_index: The image's index, for every row.
            corners: [N, 4] (x1, y1, x2, y2), in pixels.
            scores: [N].
            class_indices: [N].
        """
        return cls(
            image_indices=np.full(len(scores), image_index, np.int64),
            class_indices=class_indices.astype(np.int64),
            boxes=convert_corners_to_xywh(corners.astype(np.float64)),
            scores=scores.astype(np.float64),
        )

    @classmethod
    def from_array(cls, rows: np.ndarray | Sequence[Sequence[float]]) -> Self:
        """Build a table from [N, 7] `rows` of (image, x, y, width, height, score, class), inverting `to_array`."""
        array = np.asarray(rows, np.float64).reshape(-1, 7)
        return cls(array[:, 0].astype(np.int64), array[:, 6].astype(np.int64), array[:, 1:5], array[:, 5])

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        """Return the rows of one or more `tables`, in order."""
        return cls(*(np.concatenate([getattr(table, column.name) for table in tables]) for column in fields(cls)))

    def to_array(self) -> np.ndarray:
        """Return [N, 7] rows of (image, x, y, width, height, score, class), as COCO's API and stored files have."""
        return np.column_stack([self.image_indices, self.boxes, self.scores, self.class_indices])


@dataclass(frozen=True)
class GroundTruthTable(BoxTable):
    areas: np.ndarray  # [N] float64, in square pixels
    is_crowd: np.ndarray  # [N] bool: COCO's iscrowd, or Open Images' IsGroupOf
    is_difficult: np.ndarray  # [N] bool: Pascal VOC's difficult

    @classmethod
    def from_array(cls, rows: np.ndarray | Sequence[Sequence[float]]) -> Self:
        """Build a table from [N, 8] rows of (image, x, y, width, height, area, class, crowd). No box is difficult."""
        array = np.asarray(rows, np.float64).reshape(-1, 8)
        return cls(
            image_indices=array[:, 0].astype(np.int64),
            class_indices=array[:, 6].astype(np.int64),
            boxes=array[:, 1:5],
            areas=array[:, 5],
            is_crowd=array[:, 7] > 0,
            is_difficult=np.zeros(len(array), bool),
        )


def convert_corners_to_xywh(corners: np.ndarray) -> np.ndarray:
    """Return [N, 4] (x1, y1, x2, y2) `corners` as [N, 4] (x, y, width, height), in the same units."""
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])


def pair_boxes(left: BoxTable, right: BoxTable) -> tuple[np.ndarray, np.ndarray]:
    """Return the row indices in `left` and in `right` of every two boxes with the same image and class."""
    left_keys = pa.table({"image": left.image_indices, "label": left.class_indices})
    right_keys = pa.table({"image": right.image_indices, "label": right.class_indices})
    return find_row_pairs(left_keys, right_keys, ["image", "label"])
