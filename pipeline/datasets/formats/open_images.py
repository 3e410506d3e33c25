"""Open Images' CSV files: boxes, and beside them class names, verified image-level labels and the hierarchy."""

import csv
from collections import defaultdict
from collections.abc import Collection, Iterator
from math import isfinite
from posixpath import basename, dirname, join

from msgspec import Struct

from ovd.pipeline.datasets.discovery.file_index import FileIndex
from ovd.pipeline.datasets.discovery.image_lookup import add_image_suffix, locate_images
from ovd.pipeline.datasets.discovery.paths import get_stem, get_suffix
from ovd.pipeline.datasets.discovery.split_names import get_export_directory, get_label_file_split
from ovd.pipeline.datasets.formats import tabular
from ovd.pipeline.datasets.formats.tabular import get_cell
from ovd.pipeline.datasets.label_files import parse_json, read_bytes, read_head, read_lines
from ovd.pipeline.datasets.problems import Problems
from ovd.pipeline.datasets.records import AnnotationSource, BoxRecord, ImageRecord
from ovd.pipeline.runtime.errors import InputError

FORMAT = "Open Images"
CORNERS = ("xmin", "ymin", "xmax", "ymax")


class _Node(Struct):
    LabelName: str
    Subcategory: list["_Node"] = []


def read_sources(index: FileIndex, problems: Problems, *, with_masks: bool) -> Iterator[AnnotationSource]:
    """Yield a source for each tabular file that has Open Images' columns of boxes.

    Boxes are (x1, y1, x2, y2) in fractions of the image size.

    Args:
        index: The files of the data directory. Its `parsed_files` receives those that are read.
        problems: Receives the errors.
        with_masks: Unused; masks are not read.
    """
    for file in index.list_label_files(".csv", ".tsv", ".xlsx"):
        with problems.collect_errors():
            if _is_box_file(index, file):
                index.parsed_files.add(file)
                yield _build_source(index, file)


def _is_box_file(index: FileIndex, file: str) -> bool:
    try:
        return next(tabular.read_rows(index.root / file, _has_boxes), None) is not None
    except InputError:
        return "xmin" in read_head(index.root / file).lower()  # it is then read again, and refused


def _has_boxes(columns: Collection[str]) -> bool:
    return {"imageid", "labelname", *CORNERS} <= set(columns)


def _has_image_labels(columns: Collection[str]) -> bool:
    return {"imageid", "labelname", "confidence"} <= set(columns) and "xmin" not in columns


def _build_source(index: FileIndex, file: str) -> AnnotationSource:
    siblings = [path for path in index.list_directory(dirname(file)) if get_suffix(path) in (".csv", ".json")]
    names = _read_names(
        index, [path for path in siblings if "class" in basename(path) and "description" in basename(path)]
    )
    ancestors = _read_ancestors(
        index, [path for path in siblings if "hierarchy" in basename(path) and path.endswith(".json")]
    )
    split = get_label_file_split(file, siblings)
    images: dict[str, ImageRecord] = {}

    def get_image(row: tabular.Row, location: str) -> ImageRecord:
        name = get_cell(row, "imageid", location)
        if name not in images:
            images[name] = ImageRecord(name, split, get_stem(name), relative=True)
        return images[name]

    for line, row in tabular.read_rows(index.root / file, _has_boxes):
        location = f"{file}, {line}"
        image = get_image(row, location)
        if box := _build_box(row, names, location):
            image.boxes.append(box)

    for sibling in siblings:
        if get_suffix(sibling) != ".csv" or "machine" in sibling or get_label_file_split(sibling, siblings) != split:
            continue
        for line, row in tabular.read_rows(index.root / sibling, _has_image_labels):
            index.parsed_files.add(sibling)
            location = f"{sibling}, {line}"
            if name := names.get(get_cell(row, "labelname", location)):
                image = get_image(row, location)
                image.absent = image.absent or []
                (image.present if _is_true(get_cell(row, "confidence", location)) else image.absent).append(name)

    export = get_export_directory(file)
    paths = locate_images(index, file, [add_image_suffix(index, name) for name in images], [dirname(file), export])
    for image, path in zip(images.values(), paths, strict=True):
        image.path = path
    return AnnotationSource(
        file,
        FORMAT,
        join(export, FORMAT),
        list(images.values()),
        dict(enumerate(names.values(), start=1)),
        codes=names,
        ancestors={
            names[code]: {names[a] for a in ancestors[code] if a in names} for code in ancestors if code in names
        },
    )


def _build_box(row: tabular.Row, names: dict[str, str], location: str) -> BoxRecord | None:
    """Return None for a row that says that there is no such object. A new class is added to `names`."""
    label = get_cell(row, "labelname", location)
    corners = [get_cell(row, corner, location) for corner in CORNERS]
    if all(map(tabular.is_missing_value, corners)) or get_cell(row, "confidence", location) in ("0", "0.0", "0,0"):
        return None
    if tabular.is_missing_value(label):
        raise InputError(f"{location} has no LabelName.")
    if label not in names:
        class_name = get_cell(row, "classname", location)
        if label.startswith("/") and not class_name:
            raise InputError(f"{location}: no class-descriptions*.csv beside it names '{label}'.")
        names[label] = class_name or label
    x1, y1, x2, y2 = (_parse_fraction(text, location) for text in corners)
    return BoxRecord(names[label], (x1, y1, x2, y2), crowd=_is_true(get_cell(row, "isgroupof", location)))


def _read_names(index: FileIndex, files: list[str]) -> dict[str, str]:
    """Return the class names by code, in the file's order. The file of the classes with boxes is preferred."""
    index.parsed_files.update(files)
    chosen_files = [file for file in files if "boxable" in file][:1] or files[:1]
    rows = (row for file in chosen_files for row in csv.reader(read_lines(index.root / file)))
    names: dict[str, str] = {}
    used_names = set()
    for code, name, *_ in (row for row in rows if len(row) > 1 and row[0].startswith("/")):
        names[code] = f"{name} ({code})" if name in used_names else name
        used_names.add(name)
    return names


def _read_ancestors(index: FileIndex, files: list[str]) -> dict[str, set[str]]:
    """Return all ancestors of each code. A class may have several parents, and a `Part` of one is no kind of it."""
    index.parsed_files.update(files)
    ancestors: dict[str, set[str]] = defaultdict(set)
    pending = [(parse_json(file, read_bytes(index.root / file), _Node), set[str]()) for file in files[:1]]
    while pending:
        node, codes = pending.pop()
        ancestors[node.LabelName] |= codes
        pending += [(child, codes | {node.LabelName}) for child in node.Subcategory]
    for codes in ancestors.values():
        while further_codes := set().union(*(ancestors[code] for code in codes)) - codes:
            codes |= further_codes
    return ancestors


def _is_true(flag: str) -> bool:
    """−1 stands for unknown. A spreadsheet may have made 1.0 or TRUE of a 1."""
    return flag.lower().startswith(("1", "true"))


def _parse_fraction(text: str, location: str) -> float:
    try:
        value = float(text.replace(",", "."))
        if isfinite(value) and -1 < value < 2:
            return value
    except ValueError:
        pass
    raise InputError(f"{location}: '{text}' should be a fraction of the image's size.")
