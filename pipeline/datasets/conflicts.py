"""Compares the sources that annotate the same images."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import combinations

from ovd.pipeline.datasets.class_list import Vocabulary
from ovd.pipeline.datasets.merging import ImageLabels, MergedImage
from ovd.pipeline.datasets.problems import Problems
from ovd.pipeline.datasets.records import AnnotationSource, BoxRecord

CORNER_TOLERANCE = 2.0  # pixels by which the corners of one box may differ between two exports

type SharedImages = dict[tuple[AnnotationSource, AnnotationSource], list[tuple[ImageLabels, ImageLabels]]]


def pair_shared_images(images: Sequence[MergedImage]) -> SharedImages:
    """Return, for each two sources, their labels of the images that people have annotated in both."""
    shared: SharedImages = defaultdict(list)
    for image in (image for image in images if len(image.labels) > 1):
        annotations = [labels for labels in image.annotations if not labels.record.is_model_labeled]
        for first, second in combinations(sorted(annotations, key=lambda labels: labels.source.name), 2):
            shared[first.source, second.source].append((first, second))
    return shared


def mark_corrected_copies(shared: SharedImages, vocabulary: Vocabulary) -> None:
    """Set `is_correction` on exports that came back from a labeling tool without ovd's record.

    Such a source has copies of images that another annotates, with boxes of novel classes and none of the base classes,
    since an export leaves the user's boxes out.

    Args:
        shared: the result of `pair_shared_images`, whose sources are modified in place.
        vocabulary: gives the role of each box's class.
    """
    for sources, pairs in shared.items():
        if any(first.file.path == second.file.path for first, second in pairs):
            continue
        roles = [{vocabulary[box.label].role for pair in pairs for box in pair[side].boxes} for side in (0, 1)]
        for side, source in enumerate(sources):
            if roles[side] == {"novel"} and "base" in roles[1 - side]:
                source.is_correction = True


def report_conflicts(shared: SharedImages, vocabulary: Vocabulary, problems: Problems) -> None:
    """Add an error for each two sources that disagree. A correction of a novel class overrides, and is no conflict.

    Args:
        shared: the result of `pair_shared_images`.
        vocabulary: gives the classes and their roles.
        problems: receives the errors.
    """
    novel_classes = {class_info.label for class_info in vocabulary.classes if class_info.role != "base"}
    for (first, second), pairs in shared.items():
        has_correction = first.is_correction or second.is_correction
        skipped_classes = novel_classes if first.is_correction != second.is_correction else set()
        listed_classes = _get_listed_classes(first, vocabulary) & _get_listed_classes(second, vocabulary)
        # Without a correction, a class that both sources annotate must also be absent from the same images.
        exhaustive_classes = set() if has_correction else _get_common_classes(pairs)
        paths = [
            pair[0].file.path
            for pair in pairs
            if _have_other_boxes(*pair, (exhaustive_classes | _get_common_classes([pair])) - skipped_classes)
            or _have_other_classes(*pair, listed_classes - skipped_classes)
        ]
        all_classes = set(vocabulary.labels) - skipped_classes
        renamed_paths = [pair[0].file.path for pair in pairs if _have_other_classes(*pair, all_classes)]
        if not paths and 2 * len(renamed_paths) > len(pairs):  # one file is the other with a class renamed
            paths = renamed_paths
        if paths:
            problems.errors.append(
                f"{first.name} and {second.name} label {len(paths)} images differently, such as {paths[0]}. Leave the "
                f"outdated file out with --exclude, or make the two agree."
            )


def _get_listed_classes(source: AnnotationSource, vocabulary: Vocabulary) -> set[str]:
    return {vocabulary[name].label for name in source.categories.values() if name in vocabulary}


def _get_common_classes(pairs: Sequence[tuple[ImageLabels, ImageLabels]]) -> set[str]:
    first_classes, second_classes = ({box.label for pair in pairs for box in pair[side].boxes} for side in (0, 1))
    return first_classes & second_classes


def _have_other_boxes(first: ImageLabels, second: ImageLabels, classes: Collection[str]) -> bool:
    if first.file.upright != second.file.upright:
        return bool(first.boxes and second.boxes)
    first_boxes, second_boxes = ([box for box in labels.boxes if box.label in classes] for labels in (first, second))
    if len(first_boxes) != len(second_boxes):
        return True
    unmatched_boxes = set(second_boxes).difference(first_boxes)
    return not all(any(a.label == b.label and _is_same_box(a, b) for a in first_boxes) for b in unmatched_boxes)


def _have_other_classes(first: ImageLabels, second: ImageLabels, classes: Collection[str]) -> bool:
    """Return whether one object has two names among `classes`."""
    first_classes, second_classes = ({box.label for box in labels.boxes} for labels in (first, second))
    first_boxes = [box for box in first.boxes if box.label in classes and box.label not in second_classes]
    second_boxes = [box for box in second.boxes if box.label in classes and box.label not in first_classes]
    return any(_is_same_box(a, b) for a in first_boxes for b in second_boxes)


def _is_same_box(first: BoxRecord, second: BoxRecord) -> bool:
    return all(abs(a - b) <= CORNER_TOLERANCE for a, b in zip(first.box, second.box, strict=True))
