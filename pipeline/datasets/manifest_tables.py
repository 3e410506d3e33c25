"""Builds the manifest's tables of images, boxes and what was verified, from merged images."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import chain, count

import numpy as np
import pyarrow as pa

from ovd.pipeline.datasets.class_list import Vocabulary
from ovd.pipeline.datasets.merging import BoxFilter, MergedImage
from ovd.pipeline.datasets.records import AnnotationSource
from ovd.pipeline.storage import tables
from ovd.pipeline.storage.columns import build_table

ROUNDING = 0.5  # pixels by which a box may overhang without counting as clipped


@dataclass
class BoxChanges:
    """The image path of each box that was changed."""

    clipped: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)


def build_image_table(images: Sequence[MergedImage]) -> pa.Table:
    """Return a `tables.IMAGES` table with a row for each of `images`, with sizes in pixels and ids as JSON.

    An image that has no id, or one that another file has used, gets the next free number.
    """
    stated_ids = [image.record.id for image in images]
    taken_ids = set(map(str, stated_ids))
    first_spare_id = max((id_ for id_ in stated_ids if isinstance(id_, int)), default=0) + 1
    spare_ids = (id_ for id_ in count(first_spare_id) if str(id_) not in taken_ids)
    free_ids = set(taken_ids)
    rows = []
    for image, id_ in zip(images, stated_ids, strict=True):
        is_free = id_ is not None and str(id_) in free_ids
        free_ids.discard(str(id_))
        rows.append((*image.file[:5], json.dumps(id_ if is_free else next(spare_ids))))
    return build_table(rows, tables.IMAGES)


def build_box_tables(
    images: Sequence[MergedImage], is_counted: BoxFilter, changes: BoxChanges | None
) -> tuple[pa.Table, pa.Table]:
    """Build the tables of boxes and masks.

    Args:
        images: The images whose boxes are tabulated.
        is_counted: A predicate on (source, class name) that selects the boxes.
        changes: If given, boxes are clipped to the image, and dropped if at most a pixel of width or height is left.
            It receives the image path of each changed box.

    Returns:
        A `tables.BOXES` table, with boxes as (x1, y1, x2, y2) in image pixels, and a `tables.MASKS` table that has a
        row for each box if any has a mask and is otherwise empty.
    """
    image_boxes = [image.select_boxes(is_counted) for image in images]
    boxes = list(chain.from_iterable(image_boxes))
    image_indices = np.arange(len(images)).repeat(list(map(len, image_boxes)) or 0)
    stated = np.fromiter(chain.from_iterable(box.box for box in boxes), np.float64, 4 * len(boxes)).reshape(-1, 4)
    sizes = np.array([(image.file.width, image.file.height) * 2 for image in images]).reshape(-1, 4)
    paths = pa.array([image.file.path for image in images], pa.string()).take(image_indices)
    corners = stated if changes is None else stated.clip(0, sizes[image_indices])
    sides = corners[:, 2:] - corners[:, :2]
    keep = (sides > 1).all(axis=1) | (changes is None)
    if changes is not None:
        changes.dropped += paths.filter(~keep).to_pylist()
        changes.clipped += paths.filter(keep & (abs(corners - stated) > ROUNDING).any(axis=1)).to_pylist()
    areas = np.array([box.area or 0 for box in boxes], np.float64)
    columns = [
        paths,
        [box.label for box in boxes],
        pa.FixedSizeListArray.from_arrays(corners.ravel(), 4),
        np.where(areas > 0, areas, sides.prod(axis=1)),
        [box.crowd for box in boxes],
        [box.difficult for box in boxes],
    ]
    masks = tables.MASKS.empty_table()
    if any(box.mask for box in boxes):
        masks = pa.table([paths, [box.mask for box in boxes]], schema=tables.MASKS).filter(keep)
    return pa.table(columns, schema=tables.BOXES).filter(keep), masks


def get_annotated_classes(
    sources: Sequence[AnnotationSource], vocabulary: Vocabulary
) -> dict[AnnotationSource, set[str]]:
    """Return the classes that each of `sources` is exhaustive for: those of which its export has a box.

    An export of background images alone has the classes that it lists, or failing those all. Classes are named by
    their labels in `vocabulary`.
    """
    classes_by_export: dict[str, set[str]] = defaultdict(set)
    for source in sources:
        names = {box.label for image in source.images for box in image.boxes}
        classes_by_export[source.export] |= {vocabulary[name].label for name in names}
    all_classes = set().union(*classes_by_export.values())
    classes = {}
    for source in sources:
        classes[source] = classes_by_export[source.export]
        if not classes[source] and any(image.is_background for image in source.images):
            listed_classes = {vocabulary[name].label for name in source.categories.values() if name in vocabulary}
            classes[source] = (listed_classes or all_classes) & all_classes
    return classes


def build_unboxed_table(
    images: Sequence[MergedImage], is_counted: BoxFilter, annotated_classes: dict[AnnotationSource, set[str]]
) -> pa.Table:
    """Group images by the classes that other sources annotate and theirs do not.

    Args:
        images: The images to group.
        is_counted: A predicate on (source, class name) that selects the classes to consider.
        annotated_classes: The classes that each source is exhaustive for, from `get_annotated_classes`.

    Returns:
        A `tables.UNBOXED` table with the image paths and the classes of each group that lacks any class.
    """
    counted = {
        source: {name for name in names if is_counted(source, name)} for source, names in annotated_classes.items()
    }
    all_classes = set().union(*counted.values())
    missing_by_sources: dict[frozenset[AnnotationSource], tuple[str, ...]] = {}
    groups: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for image in images:
        sources = frozenset(labels.source for labels in image.annotations or image.labels[:1])
        if sources not in missing_by_sources:
            missing_by_sources[sources] = tuple(
                sorted(all_classes.difference(*(counted[source] for source in sources)))
            )
        groups[missing_by_sources[sources]].append(image.file.path)
    rows = [{"images": paths, "labels": list(names)} for names, paths in groups.items() if names]
    return pa.Table.from_pylist(rows, tables.UNBOXED)


def build_verified_table(images: Sequence[MergedImage], vocabulary: Vocabulary) -> pa.Table:
    """Return a `tables.VERIFIED` table with a row for each of `images` whose record has an `absent` list.

    A row has the image path, the classes verified as absent or present, and the partially annotated classes, named by
    their labels in `vocabulary`.
    """

    def get_labels(names: Collection[str]) -> list[str]:
        return sorted({vocabulary[name].label for name in names})

    rows = (
        (image.file.path, get_labels([*image.record.absent, *image.record.present]), get_labels(image.record.partial))
        for image in images
        if image.record.absent is not None
    )
    return build_table(rows, tables.VERIFIED)


def build_frequency_table(sources: Sequence[AnnotationSource], vocabulary: Vocabulary) -> pa.Table:
    """Return a `tables.FREQUENCIES` table of LVIS's r, c or f for the classes of `sources`, by `vocabulary` label."""
    frequencies = {vocabulary[name].label: value for source in sources for name, value in source.frequencies.items()}
    return build_table(frequencies.items(), tables.FREQUENCIES)
