"""Selects the stored proposals that count as pseudo-boxes."""

from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ovd.pipeline.pseudo_labels.annotation_index import AnnotationIndex
from ovd.pipeline.pseudo_labels.thresholds import CONFIDENT_WEIGHT, Thresholds
from ovd.pipeline.runtime import layout
from ovd.pipeline.storage import manifest, shards
from ovd.pipeline.storage.overlaps import (
    find_members_of,
    find_overlapping_boxes,
    find_rows_in,
    find_suppressed_boxes,
    find_unannotated_rows,
)

SYNONYM_IOU_THRESHOLD = 0.5  # above it, the boxes of a class's synonyms are duplicates
CROSS_CLASS_IOU_THRESHOLD = 0.9  # above it, two classes compete for one box
KNOWN_OBJECT_IOU_THRESHOLD = 0.7  # above it, a teacher's box duplicates an object of another class
KEEP_BEST_ONLY = -1  # an IoU threshold that every pair of boxes exceeds
IMAGE_LABEL_WEIGHT_GAIN = 4  # makes the best box for an image-level label as precise as other confident boxes
LABEL = pc.field("label")
SCORE = pc.field("score")


def read_pseudo_boxes(data_directory: Path, thresholds: Thresholds) -> pa.Table:
    """Return the best box for each image-level label, as rows of `tables.PROPOSALS`.

    An image with no caption or tag gets the best box of each class with a confident one. A background image gets no
    box of a class that its source annotates.

    Args:
        data_directory: Holds the outputs of `ingest`, `tag` and `propose`.
        thresholds: The scores from which a box counts.
    """
    manifest_directory = data_directory / layout.MANIFEST.name
    row_filter = (pc.field("rank") == 0) & (thresholds.lowest_score < SCORE)
    boxes = pa.concat_tables(_read_candidates(data_directory, row_filter, KEEP_BEST_ONLY))
    boxes = _drop_background_boxes(boxes, manifest_directory)
    weights = thresholds.compute_weights(boxes)
    if "names" not in shards.read_provenance(
        data_directory / layout.PROPOSALS.name
    ):  # only image-level labels were queried
        return boxes.filter(weights > 0)
    is_image_label = find_rows_in(boxes, shards.read_table(data_directory / layout.TAGS.name), ["image", "label"])
    confident = (weights >= CONFIDENT_WEIGHT) & ~find_members_of(
        boxes["image"], manifest.read_described_images(manifest_directory)
    )
    suppressed = find_suppressed_boxes(
        boxes, ["image"], iou_threshold=CROSS_CLASS_IOU_THRESHOLD, candidate_mask=confident
    )
    return boxes.filter((is_image_label & (weights > 0)) | (confident & ~suppressed))


def read_dense_labels(
    data_directory: Path,
    thresholds: Thresholds,
    *,
    excluded_classes: Collection[str] = (),
    known_objects: pa.Table | None = None,
) -> pa.Table:
    """Return the teacher's boxes of each class in the images where that class is not annotated.

    A class with ground-truth boxes elsewhere gets only confident boxes. A class with no confident box gets none.

    Args:
        data_directory: Holds the outputs of `ingest`, `tag` and `propose`.
        thresholds: The scores from which a box counts.
        excluded_classes: The classes that another model labels. They get no box.
        known_objects: The `image` and `box` of objects of the classes with ground truth. A box of any other class that
            overlaps one by more than `KNOWN_OBJECT_IOU_THRESHOLD` is dropped as a false positive.

    Returns:
        Rows of `tables.PROPOSALS` with a further column, `weight`, in (0, 1].
    """
    manifest_directory = data_directory / layout.MANIFEST.name
    class_names = shards.read_table(manifest_directory / "classes", where=pc.field("role") != "unscored")["label"]
    annotation_index = AnnotationIndex.from_manifest(manifest_directory)
    annotated_classes = annotation_index.annotated_classes
    image_labels = shards.read_table(data_directory / layout.TAGS.name)
    tags = shards.read_table(manifest_directory / "tags")

    def select_boxes(boxes: pa.Table) -> pa.Table:
        boxes = boxes.filter(LABEL.isin(class_names.combine_chunks()))
        weights = _compute_dense_weights(boxes, thresholds, image_labels, tags)
        unannotated = annotation_index.find_unannotated_boxes(boxes)
        has_ground_truth = find_members_of(boxes["label"], annotated_classes)
        keep = np.where(has_ground_truth, unannotated & (weights >= CONFIDENT_WEIGHT), weights > 0)
        keep &= ~find_members_of(boxes["label"], pa.array(list(excluded_classes), pa.string()))
        if known_objects is not None:
            rows = np.flatnonzero(keep & ~has_ground_truth)
            keep[rows] = ~find_overlapping_boxes(
                boxes.take(rows), known_objects, iou_threshold=KNOWN_OBJECT_IOU_THRESHOLD
            )
        return boxes.append_column("weight", pa.array(weights, pa.float32())).filter(keep)

    can_be_confident = thresholds.lowest_confident_score / IMAGE_LABEL_WEIGHT_GAIN < SCORE
    row_filter = (thresholds.lowest_score < SCORE) & (~LABEL.isin(annotated_classes) | can_be_confident)
    labels = pa.concat_tables(map(select_boxes, _read_candidates(data_directory, row_filter, SYNONYM_IOU_THRESHOLD)))
    confident_classes = labels.filter(pc.field("weight") >= CONFIDENT_WEIGHT)["label"].unique()
    return labels.filter(LABEL.isin(confident_classes))


def find_boxes_excluded_by_tags(boxes: pa.Table, image_labels: pa.Table, tags: pa.Table) -> np.ndarray:
    """Return an [N] mask of the boxes whose class the tags of their image rule out.

    Tags, unlike captions, are exhaustive for the classes that they use.

    Args:
        boxes: N rows with `image` and `label`.
        image_labels: The output of `tag`, from captions and tags.
        tags: The manifest's `tags`, which the user gave.
    """
    covered_by_tags = find_members_of(boxes["image"], tags["image"]) & find_members_of(boxes["label"], tags["label"])
    if not covered_by_tags.any():
        return covered_by_tags
    return covered_by_tags & ~find_rows_in(boxes, image_labels, ["image", "label"])


def _compute_dense_weights(
    boxes: pa.Table, thresholds: Thresholds, image_labels: pa.Table, tags: pa.Table
) -> np.ndarray:
    """Return [N] weights. `image_labels` come from captions and tags, and `tags` are the user's own."""
    weights = thresholds.compute_weights(boxes)
    is_image_label = find_rows_in(boxes, image_labels, ["image", "label"])
    weights[find_boxes_excluded_by_tags(boxes, image_labels, tags)] = 0
    suppressed = find_suppressed_boxes(
        boxes, ["image"], iou_threshold=CROSS_CLASS_IOU_THRESHOLD, candidate_mask=weights >= CONFIDENT_WEIGHT
    )
    weights[suppressed & ~is_image_label] = 0
    is_best = is_image_label & ~find_suppressed_boxes(
        boxes, ["image", "label"], iou_threshold=KEEP_BEST_ONLY, candidate_mask=is_image_label
    )
    weights[is_best] = np.minimum(IMAGE_LABEL_WEIGHT_GAIN * weights[is_best], 1)
    return weights


def _drop_background_boxes(boxes: pa.Table, manifest_directory: Path) -> pa.Table:
    """Drop the boxes in background images whose class the image's source annotates."""
    in_background = find_members_of(boxes["image"], shards.read_table(manifest_directory / "train_background")["image"])
    if not in_background.any():
        return boxes
    has_ground_truth = find_members_of(boxes["label"], shards.read_table(manifest_directory / "train_boxes")["label"])
    unannotated = find_unannotated_rows(boxes, shards.read_table(manifest_directory / "train_unboxed"))
    return boxes.filter(~in_background | ~has_ground_truth | unannotated)


def _read_candidates(data_directory: Path, row_filter: pc.Expression, synonym_iou: float) -> Iterator[pa.Table]:
    """Yield each shard's class-specific proposals, with synonyms renamed to their class and duplicates dropped."""
    synonyms = shards.read_table(data_directory / layout.MANIFEST.name / "synonyms")
    for boxes in shards.iterate_shards(data_directory / layout.PROPOSALS.name, where=LABEL.is_valid() & row_filter):
        if len(synonyms):
            class_names = synonyms["label"].take(pc.index_in(boxes["label"], synonyms["synonym"].combine_chunks()))
            labels = pc.coalesce(class_names, boxes["label"])
            boxes = boxes.set_column(boxes.column_names.index("label"), "label", labels)
            has_synonyms = find_members_of(labels, synonyms["label"])
            duplicates = find_suppressed_boxes(
                boxes, ["image", "label"], iou_threshold=synonym_iou, candidate_mask=has_synonyms
            )
            boxes = boxes.filter(~duplicates)
        yield boxes
