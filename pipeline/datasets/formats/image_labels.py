"""A tabular file with a row for each image and its captions or tags, such as Hugging Face's `metadata.jsonl`."""

import re
from collections.abc import Collection, Iterator
from posixpath import basename, dirname, join
from typing import Any

from ovd.pipeline.datasets.discovery.file_index import FileIndex
from ovd.pipeline.datasets.discovery.image_lookup import add_image_suffix, locate_images
from ovd.pipeline.datasets.discovery.paths import IMAGE_SUFFIXES, get_suffix
from ovd.pipeline.datasets.discovery.split_names import get_label_file_split, get_path_split, parse_split_name
from ovd.pipeline.datasets.formats import tabular
from ovd.pipeline.datasets.label_files import read_head
from ovd.pipeline.datasets.problems import Problems
from ovd.pipeline.datasets.records import AnnotationSource, ImageRecord
from ovd.pipeline.runtime.errors import InputError

FILE_COLUMNS = (
    "filename",
    "filepath",
    "file",
    "imagepath",
    "imagefile",
    "imagename",
    "image",
    "img",
    "path",
    "photo",
    "imageid",
)
CAPTION_COLUMN = re.compile(r"(caption|text|description|prompt|sentence|comment|alt|alttext|additionalfeature)s?\d*")
TAG_COLUMN = re.compile(r"(tag|label|labelname|keyword|species)s?\d*|class(es|name)?\d*|categor(y|ies)\d*")
BOX_COLUMNS = {"xmin", "x1", "bbox", "objects", "bboxx", "x", "left", "xcenter"}
SUMMARY_NAMES = {"total", "totals", "grand total", "sum"}  # of a last row
_NEGATIVE = re.compile(r"0+([.,]0*)?|false|no", re.IGNORECASE)


def read_sources(index: FileIndex, problems: Problems, *, with_masks: bool) -> Iterator[AnnotationSource]:
    """Yield a source for each tabular file that has a column of images and one of captions or tags.

    Args:
        index: The files of the data directory. Its `parsed_files` receives those that are read.
        problems: Receives the errors and warnings.
        with_masks: Unused; the format has no masks.
    """
    for file in index.list_label_files(*tabular.SUFFIXES):
        if file in index.parsed_files:
            continue
        if "submission" in basename(file).lower() and file != index.only:
            index.ignore_file(file, "a competition's submission")
            continue
        index.parsed_files.add(file)
        with problems.collect_errors():
            if images := _read_images(index, problems, file):
                kind = "captions" if any(image.captions for image in images) else "tags"
                yield AnnotationSource(file, kind, file, images)
            else:
                index.parsed_files.remove(file)


def _is_header(columns: Collection[str]) -> bool:
    has_labels = any(CAPTION_COLUMN.fullmatch(column) or TAG_COLUMN.fullmatch(column) for column in columns)
    return has_labels and any(column in FILE_COLUMNS for column in columns)


def _read_rows(index: FileIndex, file: str) -> tabular.Rows:
    """A damaged file is an error only if it names an image."""
    names_image = bool(re.search(r"(?i)\.(jpe?g|png|webp|bmp|tiff?)\b", read_head(index.root / file)))
    try:
        for location, row in tabular.read_rows(index.root / file, _is_header):
            names = (str(row[column]) for column in FILE_COLUMNS if column in row and not names_image)
            names_image |= any(get_suffix(add_image_suffix(index, name)) in IMAGE_SUFFIXES for name in names)
            yield location, row
    except InputError:
        if names_image:
            raise


def _read_images(index: FileIndex, problems: Problems, file: str) -> list[ImageRecord]:
    """Return none for a file whose rows are about other things than images."""
    records: dict[str, ImageRecord] = {}
    has_boxes = False
    unnamed_locations = []
    for location, row in _read_rows(index, file):
        captions = [text for column in row if CAPTION_COLUMN.fullmatch(column) for text in _list_texts(row[column])]
        tags = [tag for column in row if TAG_COLUMN.fullmatch(column) for tag in _list_tags(row[column])]
        if _NEGATIVE.fullmatch(str(row.get("confidence"))):
            tags = []  # verified as absent
        has_boxes |= not BOX_COLUMNS.isdisjoint(row)
        names = (tabular.get_cell(row, column, f"{file}, {location}") for column in FILE_COLUMNS if column in row)
        if name := next((name for name in names if not tabular.is_missing_value(name)), None):
            if name.lower() in SUMMARY_NAMES:
                continue
            record = records.setdefault(name, ImageRecord(add_image_suffix(index, name)))
            record.split = record.split or parse_split_name(str(row.get("split") or row.get("subset")))
            record.captions += captions
            record.tags += tags
        elif captions or tags:
            unnamed_locations.append(location)
    if not any(get_suffix(record.path) in IMAGE_SUFFIXES for record in records.values()):
        return []
    if unnamed_locations:
        raise InputError(f"{file}, {unnamed_locations[0]} has a label but no file name.")
    if has_boxes:
        problems.warnings.append(f"The boxes in {file} are not read. Export them as COCO, YOLO or Pascal VOC.")
    directories = [dirname(file), join(dirname(file), "images")]
    paths = locate_images(index, file, [record.path for record in records.values()], directories)
    if index.images and not any((index.root / path).is_file() for path in paths):
        problems.warnings.append(
            f"{file} is not read, because every image that it names is missing, such as {paths[0]}."
        )
        return []
    file_split = get_label_file_split(basename(file), ())
    for record, path in zip(records.values(), paths, strict=True):
        record.path = path
        record.split = record.split or index.declared_splits.get(path) or get_path_split(path) or file_split
    return list(records.values())


def _list_texts(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value]
    return [str(item).strip() for item in items if not tabular.is_missing_value(item)]


def _list_tags(value: Any) -> list[str]:
    """A cell may hold several, also as the list that pandas writes."""
    tags = (piece.strip(" \t\r[]'\"") for text in _list_texts(value) for piece in re.split(r"[,;|\n]", text))
    return [tag for tag in tags if not tabular.is_missing_value(tag)]
