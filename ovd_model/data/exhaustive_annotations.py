"""Where the absence of a box means that there is no such object."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from ovd.pipeline.images.decoding import ImageInfo


@dataclass(frozen=True)
class ExhaustiveAnnotationMask:
    """For each image and class, and last for objects of any class, whether a region without a box is a negative."""

    group_indices: np.ndarray  # [images], indexes `group_masks`
    group_masks: np.ndarray  # [G, C + 1]

    @classmethod
    def from_annotations(
        cls,
        images: Sequence[ImageInfo],
        class_names: Sequence[str],
        annotated_images: np.ndarray,
        is_class_annotated: np.ndarray,
        unannotated_table: pa.Table,
    ) -> Self:
        """Build the mask. A class that has no box anywhere is left to the teacher in every image.

        Args:
            images: the training images, in the order in which the mask is indexed.
            class_names: the C class names, in the order of the mask's columns.
            annotated_images: the indices of the images that have a ground-truth box or are declared background.
            is_class_annotated: [C], true for the classes that have a ground-truth box.
            unannotated_table: rows of `images` and the `labels` that their source does not annotate.
        """
        group_indices = np.zeros(len(images), np.int32)
        group_indices[annotated_images] = 1
        masks = [np.append(~is_class_annotated, not is_class_annotated.any()), np.ones(len(class_names) + 1, bool)]
        image_indices = {image.image: index for index, image in enumerate(images)} if len(unannotated_table) else {}
        for row in unannotated_table.to_pylist():
            group_indices[[image_indices[path] for path in row["images"]]] = len(masks)
            masks.append(np.append(~np.isin(class_names, row["labels"]), True))
        return cls(group_indices, np.array(masks))

    def add_exhaustive_classes(self, is_exhaustive: np.ndarray) -> Self:
        """Return the mask in which every image is exhaustive for the classes of the [C] `is_exhaustive`.

        An image that is then exhaustive for all classes is so for objects of any class too.
        """
        class_masks = self.group_masks[:, :-1] | is_exhaustive
        object_masks = self.group_masks[:, -1] | class_masks.all(axis=1)
        return replace(self, group_masks=np.column_stack([class_masks, object_masks]))

    def __getitem__(self, image_indices: list[int]) -> np.ndarray | None:
        """Return [B, C + 1], or None if it is all true."""
        mask = self.group_masks[self.group_indices[image_indices]]
        return None if mask.all() else mask
