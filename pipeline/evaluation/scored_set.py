"""Any data set as the tables that score a detector by that set's own protocol. No box is clipped or dropped."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

import pyarrow as pa

from ovd.pipeline.datasets import conflicts, manifest_tables
from ovd.pipeline.datasets.class_list import Vocabulary
from ovd.pipeline.datasets.formats import open_images
from ovd.pipeline.datasets.inspection import ImageFile, inspect_images
from ovd.pipeline.datasets.merging import BoxFilter, MergedImage, build_image_labels
from ovd.pipeline.datasets.records import AnnotationSource, Dataset, ImageRecord
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.storage import tables
from ovd.pipeline.tagging.captions import PHRASES
from ovd.pipeline.vocabulary import objects365, ov_coco
from ovd.pipeline.vocabulary.normalization import build_phrase_index, normalize_class_name, split_words

USER_PROTOCOL = "COCO's, with no cap on detections"


@dataclass
class ScoredSet:
    tables: dict[str, pa.Table]  # as in the manifest
    sources: list[AnnotationSource]
    vocabulary: Vocabulary
    protocol: str
    in_fractions: bool  # whether its boxes are, for want of the images


def build_scored_set(data: Dataset, roles: Mapping[str, str] | None, *, needs_images: bool) -> ScoredSet:
    """Return the validation tables and the protocol of `data`.

    Args:
        roles: a model's role for each class name. With None, COCO and LVIS get their open-vocabulary splits.
        needs_images: whether the image files must be opened even if the annotations give their sizes.
    """
    sources = _select_sources(data)
    vocabulary = Vocabulary(sources)
    protocol = _detect_protocol(sources, vocabulary, roles)
    _assign_roles(sources, vocabulary, roles, protocol)
    if protocol == open_images.FORMAT:
        _expand_hierarchy(sources, data)
    records = [record for source in sources for record in source.images]
    is_relative = any(record.relative for record in records)
    opens_images = needs_images or (is_relative and any((data.root / record.path).is_file() for record in records))
    if opens_images:
        files = inspect_images(data.root, [source.images for source in sources])
        data.problems.errors += sorted({file for file in files.values() if isinstance(file, str)})
    else:
        files = {record: ImageFile(record.path, "", *(record.size or (1, 1)), True) for record in records}
    data.problems.raise_errors(data.root)
    images_by_path: dict[str, MergedImage] = {}
    for source in sources:
        for record in source.images:
            image = images_by_path.setdefault(record.path, MergedImage([], "val"))
            image.labels.append(build_image_labels(source, record, cast(ImageFile, files[record]), vocabulary))
    images = [images_by_path[path] for path in sorted(images_by_path)]
    conflicts.report_conflicts(conflicts.pair_shared_images(images), vocabulary, data.problems)
    data.problems.raise_errors(data.root)

    def is_scored(source: AnnotationSource, name: str) -> bool:
        return vocabulary[name].role != "unscored"

    images = _select_scored_images(images, is_scored, protocol, data)
    boxes, masks = manifest_tables.build_box_tables(images, is_scored, None)
    ids = vocabulary.get_category_ids(sources)
    annotated_classes = manifest_tables.get_annotated_classes(sources, vocabulary)
    result = {
        "classes": pa.table(
            [vocabulary.labels, [class_record.role for class_record in vocabulary.classes], ids, ids],
            schema=tables.CLASSES,
        ),
        "frequencies": manifest_tables.build_frequency_table(sources, vocabulary),
        "val_images": manifest_tables.build_image_table(images),
        "val_boxes": boxes,
        "val_masks": masks,
        "val_unboxed": manifest_tables.build_unboxed_table(images, is_scored, annotated_classes),
        "val_verified": manifest_tables.build_verified_table(images, vocabulary),
    }
    return ScoredSet(result, sources, vocabulary, protocol, is_relative and not opens_images)


def _select_sources(data: Dataset) -> list[AnnotationSource]:
    """Return them with only their validation images; failing those the test images, and failing those all."""
    sources = [source for source in data.sources if source.categories]
    if any(image.boxes and not image.is_model_labeled for source in sources for image in source.images):
        for source in sources:
            source.images = [image for image in source.images if not image.is_model_labeled]
    splits = {image.split for source in sources for image in source.images if image.boxes}
    if not splits:
        data.problems.raise_errors(data.root)
        raise InputError(" ".join([f"{data.root} has no boxes to score against.", *data.problems.warnings]))
    split = next((name for name in ("val", "test") if name in splits), None)
    if split:
        for source in sources:
            source.images = [image for image in source.images if image.split == split]
    else:
        data.problems.notes.append(
            "It has no validation split, so all its images count, even any that were trained on."
        )
    return [source for source in sources if source.images]


def _detect_protocol(sources: list[AnnotationSource], vocabulary: Vocabulary, roles: Mapping[str, str] | None) -> str:
    formats = {source.format for source in sources}
    special = formats & {"LVIS", open_images.FORMAT}
    if special:
        if len(formats) > 1:
            raise InputError(f"{' and '.join(sorted(formats))} have different protocols. Give one file as --data.")
        return special.pop()
    if set(map(normalize_class_name, vocabulary.labels)) == ov_coco.ALL:
        return (
            "OV-COCO"
            if roles and {normalize_class_name(name): role for name, role in roles.items()} == ov_coco.ROLES
            else "COCO"
        )
    return "Objects365" if len(vocabulary.labels) == objects365.CLASSES else USER_PROTOCOL


def _assign_roles(
    sources: list[AnnotationSource], vocabulary: Vocabulary, roles: Mapping[str, str] | None, protocol: str
) -> None:
    """A class that the model had no boxes of is novel. `other` counts only in the means over all."""
    rare = {
        normalize_class_name(name)
        for source in sources
        for name, frequency in source.frequencies.items()
        if frequency == "r"
    }
    known = {normalize_class_name(name): role for name, role in (roles or {}).items()}
    base = [name for name in known if known[name] == "base"]
    # LVIS has car_(automobile) for car, and television_set for tv.
    trained = build_phrase_index({name: [name, name.partition("(")[0], *PHRASES.get(name, ())] for name in base})
    for class_record in vocabulary.classes:
        name = normalize_class_name(class_record.label)
        if protocol == "OV-COCO":
            class_record.role = known[name]
        elif roles is not None:
            alike = any(
                split_words(alias) in trained for alias in (name, name.partition("(")[0], *PHRASES.get(name, ()))
            )
            class_record.role = "base" if known.get(name, "base" if alike else "novel") == "base" else "novel"
        elif protocol == "COCO":
            class_record.role = ov_coco.ROLES[name].replace("unscored", "other")
        else:
            class_record.role = "novel" if name in rare else "base"


def _expand_hierarchy(sources: list[AnnotationSource], data: Dataset) -> None:
    """An object is also one of each class above its own, and an absent class takes those below it along."""
    for source in sources:
        below: dict[str, list[str]] = {}
        for name, above in source.ancestors.items():
            for ancestor in above:
                below.setdefault(ancestor, []).append(name)
        if not source.ancestors:
            data.problems.notes.append(f"No *hierarchy.json is beside {source.name}, so no class includes another.")
        if all(image.absent is None for image in source.images):
            data.problems.notes.append(
                f"No file of verified labels is beside {source.name}, so a class is evaluated only where it has a box."
            )
        for image in source.images:
            _expand_image(image, source.ancestors, below)


def _expand_image(image: ImageRecord, above: dict[str, set[str]], below: dict[str, list[str]]) -> None:
    image.boxes += [box._replace(label=name) for box in image.boxes for name in sorted(above.get(box.label, ()))]
    image.present += [name for alias in image.present for name in above.get(alias, ())]
    image.absent = [name for alias in image.absent or () for name in (alias, *below.get(alias, ()))]


def _select_scored_images(
    images: list[MergedImage], is_scored: BoxFilter, protocol: str, data: Dataset
) -> list[MergedImage]:
    if protocol == "OV-COCO":
        selected = [image for image in images if image.select_boxes(is_scored)]
    else:
        selected = [image for image in images if image.annotations or protocol != USER_PROTOCOL]
    if len(selected) < len(images):
        data.problems.notes.append(f"{len(images) - len(selected)} images without a box to find are left out.")
    return selected
