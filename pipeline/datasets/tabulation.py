"""Turns a data set's records into the manifest's tables, and applies the base/novel split."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from ovd.pipeline.config.schema import Ingest
from ovd.pipeline.datasets import conflicts, manifest_tables, tagging
from ovd.pipeline.datasets.class_list import Vocabulary
from ovd.pipeline.datasets.merging import BoxFilter, MergedImage, merge_images
from ovd.pipeline.datasets.problems import Problems, format_examples
from ovd.pipeline.datasets.records import UNUSED, AnnotationSource, Dataset
from ovd.pipeline.datasets.splitting import SplitSummary, assign_splits
from ovd.pipeline.storage import tables
from ovd.pipeline.storage.columns import build_table
from ovd.pipeline.vocabulary import ov_coco
from ovd.pipeline.vocabulary.normalization import normalize_class_name

COUNTED_TABLES = (
    "classes",
    "train_images",
    "train_boxes",
    "held_out_boxes",
    "captions",
    "tags",
    "val_images",
    "val_boxes",
)
MAX_SOURCE_NOTES = 10


class Manifest(NamedTuple):
    tables: dict[str, pa.Table]
    counts: dict[str, int]
    split: SplitSummary


def build_manifest(dataset: Dataset, config: Ingest, *, novel_tags: bool = True) -> Manifest:
    """Open every image of `dataset`, and return the tables, their counts and the split's summary.

    `config` gives the class roles, the synonyms and the split settings. What is wrong with the data goes into
    `dataset.problems`. Training boxes of non-base classes go to the `held_out` tables and leave no trace in any other.
    Without `novel_tags`, tags of those classes are dropped too.
    """
    problems = dataset.problems
    vocabulary = Vocabulary(dataset.sources, novel=config.novel, unscored=config.unscored, synonyms=config.synonyms)
    tagging.resolve_tags(dataset, vocabulary, novel=novel_tags, random_synsets=config.random_synsets)
    if _follows_paper_protocol(dataset.sources, vocabulary):
        for source in dataset.sources:
            for record in source.images:
                record.is_background = False
    images = merge_images(dataset, vocabulary)
    shared_images = conflicts.pair_shared_images(images)
    conflicts.mark_corrected_copies(shared_images, vocabulary)
    conflicts.report_conflicts(shared_images, vocabulary, problems)
    split = assign_splits(images, vocabulary, config, problems)
    train_images = [image for image in images if image.split == "train"]
    val_images = [image for image in images if image.split == "val"]
    corrected_classes = _promote_corrected_classes(train_images, vocabulary, config, problems)

    def is_trained(source: AnnotationSource, name: str) -> bool:
        return vocabulary[name].role == "base" and (source.is_correction or name not in corrected_classes)

    filters: dict[str, tuple[list[MergedImage], BoxFilter]] = {
        "train": (train_images, is_trained),
        "held_out": (
            [image for image in train_images if image.is_ground_truth],
            lambda source, name: not is_trained(source, name) and not source.is_correction,
        ),
        "val": (val_images, lambda source, name: vocabulary[name].role != "unscored"),
    }
    annotated_classes = manifest_tables.get_annotated_classes(dataset.sources, vocabulary)
    _note_unannotated_classes(annotated_classes, problems)
    has_background = not _follows_paper_protocol(dataset.sources, vocabulary)
    changes = manifest_tables.BoxChanges()
    result: dict[str, pa.Table] = {}
    background: dict[str, list[MergedImage]] = {}
    annotated: dict[str, list[MergedImage]] = {}
    for name, (split_images, is_counted) in filters.items():
        result[f"{name}_boxes"], result[f"{name}_masks"] = manifest_tables.build_box_tables(
            split_images, is_counted, changes
        )
        annotated_paths = set(result[f"{name}_boxes"]["image"].unique().to_pylist())
        keeps_empty = has_background or name == "held_out"
        annotated[name] = [
            image
            for image in split_images
            if image.file.path in annotated_paths or (keeps_empty and image.is_ground_truth)
        ]
        background[name] = [image for image in annotated[name] if image.file.path not in annotated_paths]
        result[f"{name}_unboxed"] = manifest_tables.build_unboxed_table(annotated[name], is_counted, annotated_classes)
    del result["held_out_masks"]
    # LVIS keeps images without a box, since it says which classes they lack.
    annotated_val_images = set(annotated["val"]) if len(result["val_boxes"]) else set()
    scored_images = [image for image in val_images if image in annotated_val_images or image.record.absent is not None]

    result |= _build_class_tables(dataset.sources, vocabulary, train_images, val_images)
    result |= _build_image_label_tables(train_images)
    result["train_images"] = manifest_tables.build_image_table(train_images)
    result["train_background"] = build_table(((image.file.path,) for image in background["train"]), tables.BACKGROUND)
    result["val_images"] = manifest_tables.build_image_table(scored_images)
    result["val_verified"] = manifest_tables.build_verified_table(scored_images, vocabulary)

    split_counts = Counter(image.split for image in images)
    counts = {name: len(result[name]) for name in COUNTED_TABLES} | {
        "boxes_clipped": len(changes.clipped),
        "boxes_dropped": len(changes.dropped),
        "train_masks": len(result["train_masks"]) - result["train_masks"]["mask"].null_count,
        "train_background_images": len(background["train"]),
        "val_background_images": len(background["val"]),
        "train_images_also_in_val": split.leaked_count,
        "val_images_without_boxes": len(val_images) - len(scored_images),
        "test_images": split_counts["test"],
        "images_in_no_split": split_counts[UNUSED],
    }
    problems.add_warning("Boxes clipped to their image", changes.clipped)
    problems.add_warning("Boxes dropped as outside their image, or at most a pixel wide or high", changes.dropped)
    return Manifest(result, counts, split)


def _follows_paper_protocol(sources: Sequence[AnnotationSource], vocabulary: Vocabulary) -> bool:
    """OV-COCO and OV-LVIS leave an image without a box out of the box losses, and OV-COCO out of the scores."""
    roles = {normalize_class_name(class_info.label): class_info.role for class_info in vocabulary.classes}
    return roles == ov_coco.ROLES or any(source.frequencies or source.codes for source in sources)


def _promote_corrected_classes(
    train_images: Sequence[MergedImage], vocabulary: Vocabulary, config: Ingest, problems: Problems
) -> set[str]:
    """Make base classes of the novel ones that have corrected boxes. Return those whose other boxes stay held out."""
    novel_classes = {class_info.label for class_info in vocabulary.classes if class_info.role == "novel"}
    if not config.train_corrections or not novel_classes:
        return set()
    unannotated_classes = {vocabulary[name].label for name in config.unannotated if name in vocabulary}
    promoted_classes = set()
    for labels in (labels for image in train_images for labels in image.labels):
        eligible_classes = novel_classes if labels.source.is_correction else novel_classes & unannotated_classes
        if eligible_classes:
            promoted_classes |= eligible_classes.intersection(box.label for box in labels.boxes)
    for name in promoted_classes:
        vocabulary[name].role = "base"
    if promoted_classes:
        names = format_examples(sorted(promoted_classes))
        problems.notes.append(
            f"These novel classes now have corrected boxes, which train, so they count as base: {names}."
        )
    return promoted_classes - unannotated_classes


def _note_unannotated_classes(annotated_classes: dict[AnnotationSource, set[str]], problems: Problems) -> None:
    all_classes = set().union(*annotated_classes.values())
    sources_by_export = {source.export: source for source in reversed(annotated_classes) if annotated_classes[source]}
    partial_sources = [
        source for source in reversed(sources_by_export.values()) if annotated_classes[source] != all_classes
    ]
    for source in partial_sources[:MAX_SOURCE_NOTES]:
        names = format_examples(sorted(all_classes - annotated_classes[source]))
        problems.notes.append(f"{source.name} has no box of {names}, so these are no negatives in its images.")
    if len(partial_sources) > MAX_SOURCE_NOTES:
        problems.notes.append(f"{len(partial_sources) - MAX_SOURCE_NOTES} further sources lack some classes too.")


def _build_class_tables(
    sources: Sequence[AnnotationSource], vocabulary: Vocabulary, *splits: Sequence[MergedImage]
) -> dict[str, pa.Table]:
    """`splits` are the training and the validation images, whose sources give the classes' ids."""
    ids = [vocabulary.get_category_ids(dict.fromkeys(image.labels[0].source for image in images)) for images in splits]
    roles = [class_info.role for class_info in vocabulary.classes]
    synonyms = ((class_info.label, synonym) for class_info in vocabulary.classes for synonym in class_info.synonyms)
    return {
        "classes": pa.table([vocabulary.labels, roles, *ids], schema=tables.CLASSES),
        "synonyms": build_table(synonyms, tables.SYNONYMS),
        "frequencies": manifest_tables.build_frequency_table(sources, vocabulary),
    }


def _build_image_label_tables(images: Sequence[MergedImage]) -> dict[str, pa.Table]:
    captions = (
        (image.file.path, text) for image in images for labels in image.labels for text in labels.record.captions
    )
    tags = (
        (image.file.path, tag)
        for image in images
        for tag in sorted({tag for labels in image.labels for tag in labels.record.tags})
    )
    return {"captions": build_table(captions, tables.CAPTIONS), "tags": build_table(tags, tables.TAGS)}
