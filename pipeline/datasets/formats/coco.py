"""COCO's JSON files of boxes or captions, as COCO, LVIS, Objects365, CVAT, Label Studio and Roboflow write them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from math import isfinite
from posixpath import basename, dirname, join
from typing import Any

from msgspec import Raw, Struct

from ovd.pipeline.datasets.discovery.declared_splits import apply_split_lists
from ovd.pipeline.datasets.discovery.file_index import FileIndex
from ovd.pipeline.datasets.discovery.image_lookup import locate_images
from ovd.pipeline.datasets.discovery.split_names import (
    get_export_directory,
    get_label_file_split,
    get_path_split,
    remove_split_word,
)
from ovd.pipeline.datasets.export_record import MODEL_LABELED
from ovd.pipeline.datasets.formats.rotation import enclose_rotated_box
from ovd.pipeline.datasets.label_files import decode_text, parse_json, read_bytes, read_head
from ovd.pipeline.datasets.problems import Problems
from ovd.pipeline.datasets.records import AnnotationSource, BoxRecord, ImageRecord
from ovd.pipeline.images import masks
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.vocabulary import objects365

_USUAL_NAME = re.compile(r"(instances_|captions_|_annotations)(?!.*(result|pred|detections))")
_OTHER_TASKS = ("person_keypoints", "stuff_", "panoptic_")


class _Image(Struct, gc=False):
    id: int | str
    file_name: str | None = None
    width: float | None = None
    height: float | None = None
    coco_url: Any = None
    neg_category_ids: list[int] | None = None
    not_exhaustive_category_ids: list[int] | None = None


class _Category(Struct):
    id: int
    name: str | int
    supercategory: Any = None
    frequency: Any = None


class _Annotation(Struct, gc=False):
    image_id: int | str
    category_id: int | None = None
    bbox: tuple[float | None, ...] | None = None
    area: float | None = None
    iscrowd: bool | float | None = None
    caption: str | None = None
    segmentation: Raw = Raw()  # a view of the file, which costs nothing until it is copied
    attributes: Any = None


class _File(Struct):
    annotations: list[_Annotation] | None = None
    images: list[_Image] | None = None
    categories: list[_Category] = []
    info: Any = None


def read_sources(index: FileIndex, problems: Problems, *, with_masks: bool) -> Iterator[AnnotationSource]:
    """Yield a source for each COCO file, with boxes as (x1, y1, x2, y2) in image pixels.

    Args:
        index: The files of the data directory. Its `parsed_files` receives those that are read.
        problems: Receives the errors and warnings.
        with_masks: Whether each box keeps its `segmentation`, as JSON bytes.
    """
    same_name_files = defaultdict(list)
    for file in index.list_files(".json"):
        same_name_files[remove_split_word(basename(file))].append(file)
    sources: dict[str, AnnotationSource] = {}
    for file in _list_candidates(index):
        instances_file = _rename_file(file, "captions_", "instances_")
        if instances_file in index.parsed_files and instances_file not in sources:
            index.parsed_files.add(file)  # its images cannot be known, since that file was refused
            continue
        with problems.collect_errors():
            if (document := _read_if_coco(index, file)) is not None:
                index.parsed_files.add(file)
                split = get_label_file_split(file, same_name_files[remove_split_word(basename(file))])
                parsed = parse_json(file, document, _File)
                if not parsed.annotations and (split == "test" or (split == "val" and not parsed.images)):
                    index.parsed_files.remove(file)
                    index.ignore_file(file, f"a {split} split without annotations")
                    index.declared_splits |= dict.fromkeys(_locate_listed_images(index, file, split, parsed), split)
                    continue
                sources[file] = _build_source(index, file, split, parsed, sources.get(instances_file), with_masks)
                if sources[file].categories and not any(image.split for image in sources[file].images):
                    apply_split_lists(index, problems, get_export_directory(file), sources[file].images)
    yield from sources.values()


def _list_candidates(index: FileIndex) -> list[str]:
    """Boxes come before captions. Beside `instances_*`, COCO keeps keypoints and stuff, which are not objects."""
    files = index.list_label_files(".json")
    if index.only and files:
        return list(dict.fromkeys([*files, *({_rename_file(index.only, "instances_", "captions_")} & index.files)]))
    official_directories = {dirname(file) for file in files if basename(file).startswith("instances_")}
    for file in (file for file in files if dirname(file) in official_directories):
        if basename(file).startswith(_OTHER_TASKS):
            index.ignore_file(file, "labels for another task than detection")
        elif basename(file).startswith("captions_") and get_label_file_split(file, ()) in ("val", "test"):
            index.ignore_file(file, "captions of images that are not trained on")
    return sorted(index.files.intersection(files), key=lambda file: (basename(file).startswith("captions_"), file))


def _rename_file(file: str, prefix: str, new_prefix: str) -> str:
    return join(dirname(file), basename(file).replace(prefix, new_prefix, 1))


def _read_if_coco(index: FileIndex, file: str) -> bytes | None:
    """Return the file's content if it is named or built as a COCO file, though it may be damaged."""
    head = read_head(index.root / file).lstrip()
    is_named = file == index.only or bool(_USUAL_NAME.match(basename(file)))
    if not is_named and not head.startswith("{"):
        return None
    document = read_bytes(index.root / file)
    if b"\0" in document[:4]:
        document = decode_text(document, file).encode()
    if is_named:
        return document
    lists_images = b'"images"' in document and (b'"file_name"' in document or b'"coco_url"' in document)
    has_annotations = b'"annotations"' in document
    if has_annotations and (lists_images or (b'"image_id"' in document and b'"caption"' in document)):
        return document
    opens_coco_list = re.match(r'\{\s*"(images|annotations|categories|licenses)"\s*:\s*\[', head)
    if lists_images or (opens_coco_list and re.search("label|annot|result|coco|train|val", basename(file))):
        index.parsed_files.add(file)
        parse_json(file, document, dict[str, Raw])  # refuses a file that is cut off before its annotations
        index.parsed_files.remove(file)
    return None


def _build_source(
    index: FileIndex,
    file: str,
    split: str | None,
    document: _File,
    instances: AnnotationSource | None,
    with_masks: bool,
) -> AnnotationSource:
    """A captions file that lists no images has those of `instances`."""
    if document.annotations is None:
        raise InputError(f"{file} has no `annotations`. If it only lists images, leave it out with --exclude.")
    names = _get_category_names(file, document.categories)
    if document.images is None and instances:
        images = {str(image.id): ImageRecord(image.path, image.split, image.id) for image in instances.images}
    else:
        images = _build_images(index, file, split, document.images or [], names)
    for position, annotation in enumerate(document.annotations):
        image = images.get(str(annotation.image_id))
        if image is None:
            raise InputError(
                f"{file}: annotations[{position}].image_id is {annotation.image_id}, which it does not list."
            )
        if annotation.caption is not None and annotation.bbox is None:
            image.captions.append(annotation.caption)
        else:
            image.boxes.append(_build_box(annotation, names, file, position, with_masks))

    # Roboflow lists the classes' common parent as a category, and may give it the name of one of them.
    used_ids = {annotation.category_id for annotation in document.annotations}
    last_ids = {name: id_ for id_, name in sorted(names.items(), key=lambda item: item[0] in used_ids)}
    categories = {id_: name for id_, name in names.items() if id_ in used_ids or id_ == last_ids[name]}
    parents = {str(record.supercategory) for record in document.categories if record.supercategory != record.name}
    parents -= {name for id_, name in names.items() if id_ not in categories}
    frequencies = {
        names[record.id]: record.frequency for record in document.categories if record.frequency in ("r", "c", "f")
    }
    return AnnotationSource(
        name=file,
        format="LVIS"
        if frequencies
        else "COCO captions"
        if any(image.captions for image in images.values()) and not names
        else "COCO",
        export=join(get_export_directory(file), remove_split_word(basename(file)) if split else basename(file)),
        images=list(images.values()),
        categories=categories,
        placeholders={name for name in parents & last_ids.keys() if last_ids[name] not in used_ids},
        frequencies=frequencies,
        credits_model=isinstance(document.info, dict) and MODEL_LABELED in str(document.info.get("description")),
    )


def _get_category_names(file: str, categories: list[_Category]) -> dict[int, str]:
    """Return them by ascending id."""
    names = {}
    for category in sorted(categories, key=lambda category: category.id):
        name = str(category.name).strip()
        if not name or category.id in names:
            raise InputError(f"{file}: the category with id {category.id} has no name, or shares that id.")
        names[category.id] = objects365.CORRECTIONS.get((category.id, name), name)
    return names


def _build_box(annotation: _Annotation, names: dict[int, str], file: str, position: int, with_masks: bool) -> BoxRecord:
    if annotation.category_id not in names:
        raise InputError(
            f"{file}: annotations[{position}].category_id is {annotation.category_id}, which it does not list."
        )
    has_mask = len(annotation.segmentation) > len("[[0, 0]]")
    coordinates: Any = annotation.bbox or ()
    if has_mask and not any(coordinates):
        coordinates = masks.compute_bounds(bytes(annotation.segmentation))
    if len(coordinates) != 4 or None in coordinates or not isfinite(sum(coordinates)):
        raise InputError(f"{file}: annotations[{position}].bbox should be four finite numbers.")
    x, y, width, height = coordinates
    box = (x, y, x + width, y + height)
    if width < 0 or height < 0:  # drawn from another corner
        box = (min(box[::2]), min(box[1::2]), max(box[::2]), max(box[1::2]))
    if isinstance(annotation.attributes, dict) and not has_mask:
        degrees = annotation.attributes.get("rotation")
        if degrees and isinstance(degrees, int | float):
            box = enclose_rotated_box(box, degrees)
    mask = bytes(annotation.segmentation) if with_masks and has_mask else None
    return BoxRecord(names[annotation.category_id], box, annotation.area, bool(annotation.iscrowd), mask)


def _build_images(
    index: FileIndex, file: str, split: str | None, records: list[_Image], classes: dict[int, str]
) -> dict[str, ImageRecord]:
    """Return them by id as text, since files mix `7` and `"7"`."""
    if not records:
        raise InputError(f"{file} lists no images.")
    names = []
    for position, record in enumerate(records):
        if record.coco_url and (record.neg_category_ids is not None or not record.file_name):
            record.file_name = "/".join(str(record.coco_url).split("/")[-2:])  # LVIS's splits cut across COCO's
        if not record.file_name:
            raise InputError(f"{file}: images[{position}] has no file_name.")
        names.append(record.file_name)
    paths = locate_images(
        index, file, names, _list_image_directories(file), None if records[0].neg_category_ids is not None else split
    )
    images: dict[str, ImageRecord] = {}
    seen_paths: set[str] = set()
    for record, path in zip(records, paths, strict=True):
        if str(record.id) in images or path in seen_paths:
            raise InputError(f"{file}: image {record.id} ({record.file_name}) repeats an id or a file name.")
        seen_paths.add(path)
        size = (round(record.width), round(record.height)) if record.width and record.height else None
        image = ImageRecord(path, split or get_path_split(path), record.id, size)
        if record.neg_category_ids is not None:
            image.split = split
            image.absent = [classes[id_] for id_ in record.neg_category_ids if id_ in classes]
            image.partial = [classes[id_] for id_ in record.not_exhaustive_category_ids or () if id_ in classes]
        images[str(record.id)] = image
    return images


def _locate_listed_images(index: FileIndex, file: str, split: str, document: _File) -> list[str]:
    names = [record.file_name for record in document.images or () if record.file_name]
    return locate_images(index, file, names, _list_image_directories(file), split) if names else []


def _list_image_directories(file: str) -> list[str]:
    export = get_export_directory(file)
    subset = re.sub(r"^(instances_|captions_)|\.json$", "", basename(file))  # such as train2017
    beside_file = [dirname(file), join(dirname(file), "images")]
    export_wide = [join(export, "images"), export]
    by_subset = [join(export, subset), join(export, "images", subset)]
    if get_path_split(file):
        return [*beside_file, *by_subset, *export_wide]
    return [*by_subset, *(export_wide if dirname(file) != export else ()), *beside_file]
