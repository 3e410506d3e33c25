"""The training boxes with which detections are compared, and the classes that are evaluated in each image."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ovd.pipeline.pseudo_labels.thresholds import CONFIDENT_WEIGHT
from ovd_model.data.exhaustive_annotations import ExhaustiveAnnotationMask
from ovd_model.data.training_set import BoxSet, TrainingSet


@dataclass(frozen=True)
class ReferenceLabels:
    """For each class its ground truth, or else its confident dense pseudo-labels, or else its pseudo-boxes."""

    boxes: BoxSet  # with class indices, only where their class is evaluated
    # [images] into [G, C], true where a class is evaluated even without a box. That never holds for pseudo-boxes.
    group_indices: np.ndarray
    group_masks: np.ndarray

    @classmethod
    def from_dataset(cls, dataset: TrainingSet, class_count: int) -> Self:
        """Return the labels of `dataset`, whose class indices are below `class_count`."""
        mask = dataset.exhaustive_mask or ExhaustiveAnnotationMask(
            np.zeros(len(dataset.images), np.int32), np.ones((1, class_count + 1), bool)
        )
        boxes = _add_missing_classes(dataset.ground_truth, _select_confident_labels(dataset.dense))
        group_masks = mask.group_masks[:, :-1] & np.isin(np.arange(class_count), boxes.labels)
        boxes = _select_rows(boxes, group_masks[mask.group_indices[boxes.image_indices], boxes.labels])
        return cls(_add_missing_classes(boxes, dataset.pseudo), mask.group_indices, group_masks)

    def find_evaluated_images(self) -> np.ndarray:
        """Return the ascending indices of the images in which any class is evaluated."""
        exhaustive_images = np.flatnonzero(self.group_masks.any(axis=1)[self.group_indices])
        return np.union1d(exhaustive_images, self.boxes.image_indices)

    def find_evaluated_classes(self, image_index: int) -> np.ndarray:
        """Return a [C] mask of the classes whose detections count in the image at `image_index`."""
        is_evaluated = self.group_masks[self.group_indices[image_index]].copy()
        _, class_indices = self.boxes[image_index]
        is_evaluated[class_indices] = True
        return is_evaluated


def _select_confident_labels(dense: BoxSet) -> BoxSet:
    class_indices, weights = dense.labels.reshape(-1, 2).T
    return _select_rows(
        BoxSet(dense.image_indices, dense.boxes, class_indices.astype(np.int64)), weights >= CONFIDENT_WEIGHT
    )


def _add_missing_classes(boxes: BoxSet, fallback: BoxSet) -> BoxSet:
    """Return `boxes` and the rows of `fallback` whose class has no row in `boxes`, sorted by image."""
    added = _select_rows(fallback, ~np.isin(fallback.labels, boxes.labels))
    merged = BoxSet(
        np.concatenate([boxes.image_indices, added.image_indices]),
        np.concatenate([boxes.boxes, added.boxes]),
        np.concatenate([boxes.labels, added.labels]),
    )
    return _select_rows(merged, np.argsort(merged.image_indices, kind="stable"))


def _select_rows(boxes: BoxSet, rows: np.ndarray) -> BoxSet:
    return BoxSet(boxes.image_indices[rows], boxes.boxes[rows], boxes.labels[rows])
