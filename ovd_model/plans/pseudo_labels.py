"""Pseudo-boxes as training labels: one for each image-level label, or all of them, weighted by score."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ovd.pipeline.config.schema import Settings
from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.pseudo_labels.annotation_index import find_unannotated_images
from ovd.pipeline.pseudo_labels.selection import (
    IS_RELABELED,
    resolve_base_thresholds,
    resolve_thresholds,
    select_dense_labels,
    select_image_label_boxes,
)
from ovd.pipeline.pseudo_labels.truncation import count_truncated_labels, describe_truncation
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.errors import InputError
from ovd_model.data.sampling import BatchSource
from ovd_model.data.training_set import BoxSet, TrainingSet
from ovd_model.plans.annotations import Annotations

logger = logging.getLogger(__name__)

MIN_ANNOTATED_FRACTION = 0.5  # of the sampled images, with `train_final.labeler: base`


@dataclass(frozen=True, kw_only=True)
class DenseLabels:
    boxes: BoxSet  # N boxes whose `labels` are [N, 2] float32: class index and weight
    has_teacher_boxes: bool = False
    relabeled_images: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # the indices that `base` saw
    is_class_relabeled: np.ndarray  # [C]

    def get_labeled_images(self) -> np.ndarray:
        """Return the indices of the images with a box, and of the relabeled ones, which give negatives without one."""
        return np.union1d(self.boxes.get_annotated_images(), self.relabeled_images)

    def add_to_dataset(self, dataset: TrainingSet) -> TrainingSet:
        """Return `dataset` with these boxes, and exhaustively annotated for the relabeled classes."""
        exhaustive_mask = dataset.exhaustive_mask
        if exhaustive_mask and self.is_class_relabeled.any():
            exhaustive_mask = exhaustive_mask.add_exhaustive_classes(self.is_class_relabeled)
        return replace(dataset, dense=self.boxes, exhaustive_mask=exhaustive_mask)


def read_pseudo_boxes(settings: Settings, images: Sequence[ImageInfo], class_names: Sequence[str]) -> BoxSet:
    """Return a pseudo-box for each image-level label, or an empty set without PIS.

    Args:
        settings: enables PIS and gives the score thresholds.
        images: the training images, by whose indices the boxes are grouped.
        class_names: the class names in the order of their indices.

    Raises:
        InputError: if PIS is enabled and no box passes its threshold.
    """
    if not settings.uses_pseudo_boxes:
        return BoxSet()
    table = select_image_label_boxes(settings)
    if len(table) == 0:
        raise InputError(
            "No pseudo-box passed the score threshold for any image-level label. "
            "Lower train_final.min_score and train_final.full_score, or set train_final.pis to false."
        )
    boxes = BoxSet.from_table(table, images, class_names)
    logger.info("  %d pseudo-boxes on %d images", len(table), len(boxes.get_annotated_images()))
    return boxes


def read_dense_labels(settings: Settings, images: Sequence[ImageInfo], class_names: Sequence[str]) -> DenseLabels:
    """Return the dense pseudo-labels, which are empty if they are disabled.

    Args:
        settings: enables dense labels, and gives their labeler and the score thresholds.
        images: the manifest's training images, by whose indices the boxes are grouped.
        class_names: the C class names in the order of their indices.
    """
    if not settings.uses_dense_labels:
        no_boxes = BoxSet(labels=np.empty((0, 2), np.float32))
        return DenseLabels(boxes=no_boxes, is_class_relabeled=np.zeros(len(class_names), bool))
    table = select_dense_labels(settings)
    boxes = BoxSet.from_table(table, images, class_names)
    weights = table["weight"].to_numpy()
    image_count = len(boxes.get_annotated_images())
    logger.info("  %d dense pseudo-boxes on %d images, of total weight %.0f", len(table), image_count, weights.sum())
    teacher_boxes = table.filter(~IS_RELABELED)
    relabeled_classes = resolve_base_thresholds(settings).keys()
    relabeled_images = np.empty(0, np.int64)
    if relabeled_classes:
        relabeled_images = find_unannotated_images(layout.MANIFEST)
        relabeled_count = len(table) - len(teacher_boxes)
        logger.info("  %d of them are by base, which labeled %d images", relabeled_count, len(relabeled_images))
    thresholds = resolve_thresholds(settings)
    truncated_count = count_truncated_labels(layout.DATA, thresholds, among_boxes=teacher_boxes)
    if truncated_count:
        logger.info("  %s", describe_truncation(truncated_count, layout.DATA, thresholds))
    return DenseLabels(
        boxes=replace(boxes, labels=np.column_stack([boxes.labels, weights]).astype(np.float32)),
        has_teacher_boxes=len(teacher_boxes) > 0,
        relabeled_images=relabeled_images,
        is_class_relabeled=np.array([name in relabeled_classes for name in class_names]),
    )


def repeat_annotated_images(source: BatchSource, annotations: Annotations) -> BatchSource:
    """Return `source` with the annotated images repeated, so that they are at least `MIN_ANNOTATED_FRACTION` of it.

    Args:
        source: the source of box batches. Its repeat factors are multiplied, so their ratios within each group stay.
        annotations: gives the annotated images, which have ground truth or are declared background. Without any
            ground truth, no image is repeated.
    """
    gt_images = annotations.boxes_with_crowds.get_annotated_images()
    is_annotated = np.zeros(len(annotations.dataset.images), bool)
    is_annotated[np.union1d(gt_images, annotations.background_images)] = True
    repeat_factors = np.ones(len(is_annotated))
    if source.repeat_factors is not None:
        repeat_factors *= source.repeat_factors
    sample_counts = repeat_factors[source.image_indices]
    annotated_count = float(sample_counts[is_annotated[source.image_indices]].sum())
    unlabeled_count = float(sample_counts[~is_annotated[source.image_indices]].sum())
    required_count = unlabeled_count * MIN_ANNOTATED_FRACTION / (1 - MIN_ANNOTATED_FRACTION)
    if not len(gt_images) or not 0 < annotated_count < required_count:
        return source
    repeat_factors[is_annotated] *= required_count / annotated_count
    return replace(source, repeat_factors=repeat_factors)
