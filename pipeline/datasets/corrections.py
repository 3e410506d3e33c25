"""Tells which images of an export of pseudo-labels a person has corrected."""

from collections.abc import Sequence
from posixpath import dirname

from ovd.pipeline.datasets.discovery.file_index import FileIndex
from ovd.pipeline.datasets.discovery.paths import iterate_ancestors
from ovd.pipeline.datasets.export_record import MODEL_LABELED, RECORD_NAME, ExportedBox, read_export_record
from ovd.pipeline.datasets.problems import Problems
from ovd.pipeline.datasets.records import AnnotationSource, ImageRecord
from ovd.pipeline.vocabulary.normalization import normalize_class_name

PIXEL_TOLERANCE = 0.51  # a labeling tool may round corners to whole pixels
FRACTION_TOLERANCE = 5e-4  # where the label file states no size


def mark_exported_images(
    index: FileIndex, problems: Problems, sources: list[AnnotationSource]
) -> list[AnnotationSource]:
    """Set `is_correction` on exported sources and `is_model_labeled` on their images.

    Args:
        index: locates the export records. Dropped sources and their images are added to `index.ignored`.
        problems: receives notes and warnings about the exports, and errors from reading their records.
        sources: the annotation sources, which are modified in place.

    Returns:
        `sources` without the exports that nobody has edited. Those stay if there is no other data.
    """
    unedited_sources = []
    for source in (source for source in sources if source.categories):
        exported_boxes = _read_exported_boxes(index, problems, source)
        if exported_boxes is None and not source.credits_model:
            continue
        for image in source.images:
            boxes = None if exported_boxes is None else exported_boxes.get(image.path)
            image.is_model_labeled = exported_boxes is None or (boxes is not None and _has_boxes(image, boxes))
        edited_count = sum(not image.is_model_labeled for image in source.images)
        source.is_correction = exported_boxes is None or edited_count > 0
        if exported_boxes is None:
            problems.notes.append(f"{source.name} says that it is {MODEL_LABELED}, so it trains and never validates.")
        elif edited_count:
            problems.notes.append(
                f"{source.name} is an export in which {edited_count} of {len(source.images)} images were corrected. "
                f"All its boxes train, and only those images may validate."
            )
        else:
            unedited_sources.append(source)
    if len(unedited_sources) == len(sources):
        problems.notes += [f"{source.name} is {MODEL_LABELED}, so it never validates." for source in sources]
        return sources
    for source in unedited_sources:
        reason = f"an export of {MODEL_LABELED} boxes in which nothing is corrected"
        index.ignored |= dict.fromkeys([source.name, *(image.path for image in source.images)], reason)
        problems.warnings.append(f"{source.name} is {reason}, so it is not read.")
    return [source for source in sources if source not in unedited_sources]


def _read_exported_boxes(
    index: FileIndex, problems: Problems, source: AnnotationSource
) -> dict[str, list[ExportedBox]] | None:
    """Return the boxes that were exported for the source's images by path, or None if it is no export of ovd's."""
    for directory in iterate_ancestors(dirname(source.name)):
        prefix = f"{directory}/" * bool(directory)
        if prefix + RECORD_NAME in index.ignored:
            index.parsed_files.add(prefix + RECORD_NAME)
            with problems.collect_errors():
                boxes = {prefix + path: boxes for path, boxes in read_export_record(index.root / directory).items()}
                return boxes if any(image.path in boxes for image in source.images) else None
    return None


def _has_boxes(image: ImageRecord, exported_boxes: Sequence[ExportedBox]) -> bool:
    """Return whether `image` has exactly the exported boxes, in any order."""
    if len(image.boxes) != len(set(exported_boxes)):
        return False
    scales = (1.0,) * 4 if image.relative or not image.size else image.size * 2
    tolerance = FRACTION_TOLERANCE if image.relative else PIXEL_TOLERANCE

    def is_exported(label: str, box: Sequence[float]) -> bool:
        return any(
            normalize_class_name(name) == normalize_class_name(label)
            and all(abs(a - b * scale) <= tolerance for a, b, scale in zip(box, fractions, scales, strict=True))
            for name, fractions in exported_boxes
        )

    return all(is_exported(box.label, box.box) for box in image.boxes)
