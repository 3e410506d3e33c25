"""Where the classes that have ground truth are annotated in the training set, and where they are not."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ovd.pipeline.storage import shards
from ovd.pipeline.storage.overlaps import find_members_of, find_unannotated_rows


@dataclass(frozen=True)
class AnnotationIndex:
    """An image of `annotated_images` is annotated for `annotated_classes`, except for its pairs in `unboxed`."""

    annotated_classes: pa.Array  # the names of the classes that have a ground-truth box
    annotated_images: pa.Array  # the paths of the images that have a ground-truth box or are declared background
    unboxed: pa.Table  # the manifest's `train_unboxed`

    @classmethod
    def from_manifest(cls, manifest_directory: Path) -> Self:
        """Return the index of the training split of the manifest in `manifest_directory`."""
        gt_boxes = shards.read_table(manifest_directory / "train_boxes")
        background_images = shards.read_table(manifest_directory / "train_background")["image"].unique()
        return cls(
            gt_boxes["label"].unique(),
            pa.concat_arrays([gt_boxes["image"].unique(), background_images]),
            shards.read_table(manifest_directory / "train_unboxed"),
        )

    def find_unannotated_boxes(self, boxes: pa.Table) -> np.ndarray:
        """Return an [N] mask of the `boxes` whose `label` has ground truth, but is not annotated in their `image`."""
        in_unlabeled_image = ~find_members_of(boxes["image"], self.annotated_images)
        has_ground_truth = find_members_of(boxes["label"], self.annotated_classes)
        return has_ground_truth & (in_unlabeled_image | find_unannotated_rows(boxes, self.unboxed))

    def find_unannotated_images(self, image_paths: pa.ChunkedArray) -> np.ndarray:
        """Return an [N] mask of the `image_paths` in which at least one class with ground truth is not annotated."""
        if not len(self.annotated_classes):
            return np.zeros(len(image_paths), bool)
        annotated_classes = set(self.annotated_classes.to_pylist())
        is_incomplete = [not annotated_classes.isdisjoint(labels) for labels in self.unboxed["labels"].to_pylist()]
        incomplete_images = pc.list_flatten(self.unboxed["images"].filter(pa.array(is_incomplete, pa.bool_())))
        return ~find_members_of(image_paths, self.annotated_images) | find_members_of(image_paths, incomplete_images)


def find_unannotated_images(manifest_directory: Path) -> np.ndarray:
    """Return the indices of the training images in which at least one class with ground truth is not annotated.

    They index the table `train_images` of the manifest in `manifest_directory`.
    """
    image_paths = shards.read_table(manifest_directory / "train_images")["image"]
    return np.flatnonzero(AnnotationIndex.from_manifest(manifest_directory).find_unannotated_images(image_paths))
