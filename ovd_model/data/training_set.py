"""The training images and their boxes, in a few flat arrays however many images there are."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.storage.columns import convert_to_matrix
from ovd.pipeline.storage.region_reader import RegionReader
from ovd_model.data.exhaustive_annotations import ExhaustiveAnnotationMask


@dataclass(frozen=True)
class BoxSet:
    """N boxes in original pixels, sorted by image. Indexing by an image returns its boxes and their labels."""

    image_indices: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # [N]
    boxes: np.ndarray = field(default_factory=lambda: np.empty((0, 4), np.float32))
    labels: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # [N] class indices, or [N, D] vectors

    @classmethod
    def from_table(cls, table: pa.Table, images: Sequence[ImageInfo], class_names: Sequence[str]) -> Self:
        """Convert a table of boxes to flat arrays.

        Args:
            table: the columns `image`, `box` in original-image pixels and `label`, sorted as `images` are.
            images: the images that the result's `image_indices` index.
            class_names: the names that the result's `labels` index.

        Raises:
            InputError: if a row's image is not in `images`, or its label is not in `class_names`.
        """
        image_indices = _find_indices(table["image"], [image.image for image in images])
        return cls(
            image_indices,
            convert_to_matrix(table["box"], 4).astype(np.float32),
            _find_indices(table["label"], class_names),
        )

    def get_annotated_images(self) -> np.ndarray:
        """Return the indices of the images that have at least one box."""
        return np.unique(self.image_indices)

    def get_rows(self, image_index: int) -> slice:
        """Return the slice of `boxes` and `labels` for the image at `image_index`, empty if it has no box."""
        return slice(*np.searchsorted(self.image_indices, [image_index, image_index + 1]).tolist())

    def __getitem__(self, image_index: int) -> tuple[np.ndarray, np.ndarray]:
        rows = self.get_rows(image_index)
        return self.boxes[rows], self.labels[rows]


@dataclass(frozen=True)
class StoredRegions:
    """Indexed like a `BoxSet` of embeddings, but read from disk."""

    reader: RegionReader
    images: Sequence[ImageInfo]

    def __getitem__(self, image_index: int) -> tuple[np.ndarray, np.ndarray]:
        return self.reader[self.images[image_index].image]


@dataclass(frozen=True)
class TrainingSet:
    images: Sequence[ImageInfo]
    ground_truth: BoxSet  # base-class boxes, without crowds
    teacher: BoxSet | StoredRegions = field(default_factory=BoxSet)  # class-agnostic boxes with CLIP's embeddings
    pseudo: BoxSet = field(default_factory=BoxSet)  # a box for each image-level label
    dense: BoxSet = field(default_factory=BoxSet)  # the dense pseudo-labels, with labels of (class, weight)
    masks: pa.ChunkedArray | None = None  # for each box of `ground_truth`
    exhaustive_mask: ExhaustiveAnnotationMask | None = None  # None if every class is annotated in every image


def _find_indices(column: pa.ChunkedArray, choices: Sequence[str]) -> np.ndarray:
    indices = pc.index_in(column, pa.array(choices, pa.string()))
    if indices.null_count:
        unknown = column.filter(indices.is_null())[0]
        raise InputError(f"A table has rows for '{unknown}', which the manifest lacks. Run `dvc repro`.")
    return indices.to_numpy().astype(np.int64)
