"""Decides what a listed image without a box is: background, or not labeled yet."""

from collections import Counter
from collections.abc import Sequence

from ovd.pipeline.datasets.discovery.paths import clean_path, is_selected
from ovd.pipeline.datasets.formats import open_images
from ovd.pipeline.datasets.problems import Problems
from ovd.pipeline.datasets.protocols import is_benchmark
from ovd.pipeline.datasets.records import UNUSED, AnnotationSource, ImageRecord


def mark_background_images(
    sources: Sequence[AnnotationSource], problems: Problems, *, background: Sequence[str], unfinished: Sequence[str]
) -> None:
    """Set `is_background` on the images without a box.

    If both `background` and `unfinished` match a source, the longer pattern decides.

    Args:
        sources: The sources, whose image records are modified in place.
        problems: Receives a note for each unfinished source, and an error for a source that mostly has images without
            a box, unless a pattern matches it or it is a benchmark.
        background: Path patterns of the sources whose images without a box are background.
        unfinished: Path patterns of the sources whose images without a box are not labeled yet.
    """
    has_validation = any(image.split == "val" and image.boxes for source in sources for image in source.images)
    unused_splits = {UNUSED, "test"} if has_validation else {UNUSED}
    for source in sources:
        if not source.categories or source.format == open_images.FORMAT:
            continue
        images = [image for image in source.images if image.split not in unused_splits and not image.is_model_labeled]
        empty_images = [image for image in images if not image.boxes and image.absent is None]
        background_rank = _rank_match(source.name, background)
        unfinished_rank = _rank_match(source.name, unfinished)
        if not empty_images:
            continue
        count = f"{len(empty_images)} of the {len(images)} images in {source.name}"
        if unfinished_rank > background_rank:
            problems.notes.append(f"{count} have no box, and count as unlabeled by ingest.unfinished.")
        elif _may_be_unfinished(images) and not background_rank and not is_benchmark(source):
            problems.errors.append(
                f"{count} have no box. If they show none of its classes, give --background '{source.name}'. If they "
                f"are not labeled yet, give --unfinished '{source.name}'. In params.yaml these are ingest.background "
                f"and ingest.unfinished."
            )
        else:
            for image in empty_images:
                image.is_background = True


def _may_be_unfinished(images: Sequence[ImageRecord]) -> bool:
    """Return whether most of a source's images have no box, or none in one of its splits."""
    image_counts = Counter(image.split for image in images)
    annotated_counts = Counter(image.split for image in images if image.boxes)
    return 2 * annotated_counts.total() < len(images) or any(
        count > 2 and not annotated_counts[split] for split, count in image_counts.items()
    )


def _rank_match(name: str, patterns: Sequence[str]) -> int:
    """Return 0 if no pattern selects `name`, and otherwise more than the length of the longest that does."""
    return max((len(pattern) + 1 for pattern in map(clean_path, patterns) if is_selected(name, [pattern])), default=0)
