"""Pascal VOC's XML file for each image."""

import re
from collections import defaultdict
from collections.abc import Iterator
from math import isfinite
from posixpath import basename, commonpath, dirname, join, splitext
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from ovd.pipeline.datasets.discovery import sidecars
from ovd.pipeline.datasets.discovery.declared_splits import apply_split_lists
from ovd.pipeline.datasets.discovery.file_index import FileIndex
from ovd.pipeline.datasets.discovery.paths import clean_path, get_stem
from ovd.pipeline.datasets.discovery.split_names import get_export_directory, get_path_split
from ovd.pipeline.datasets.formats.rotation import enclose_rotated_box
from ovd.pipeline.datasets.label_files import decode_text, read_bytes, read_head
from ovd.pipeline.datasets.problems import Problems
from ovd.pipeline.datasets.records import AnnotationSource, BoxRecord, ImageRecord
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.vocabulary import normalization

FORMAT = "Pascal VOC"


def read_sources(index: FileIndex, problems: Problems, *, with_masks: bool) -> Iterator[AnnotationSource]:
    """Yield a source for each export of Pascal VOC files, with boxes as (x1, y1, x2, y2) in image pixels.

    Args:
        index: The files of the data directory. Its `parsed_files` receives those that are read.
        problems: Receives the errors and warnings.
        with_masks: Unused; masks are not read.
    """
    records = _read_records(index, problems)
    pairs = sidecars.pair_label_files(index, problems, {file: record.path for file, record in records.items()})
    records_by_directory: dict[str, dict[str, ImageRecord]] = defaultdict(dict)
    for file, image in pairs.items():
        record = records[file]
        record.path = image or _get_expected_path(index, file, record.path)
        record.split = get_path_split(file) or get_path_split(record.path)
        records_by_directory[dirname(file)][file] = record

    records_by_export: dict[str, dict[str, ImageRecord]] = defaultdict(dict)
    for directory_records in records_by_directory.values():
        export = get_export_directory(next(iter(directory_records)))
        # Directories that are named after their classes are one source, so that each class is the others' negative.
        labels = {box.label for record in directory_records.values() for box in record.boxes}
        if normalization.split_words(basename(export)) in normalization.build_phrase_index(
            {label: [label] for label in labels}
        ):
            export = get_export_directory(export)
        records_by_export[export] |= directory_records

    all_names = {box.label for record in records.values() for box in record.boxes}
    for export, export_records in records_by_export.items():
        images = list(sidecars.merge_same_image_records(problems, export_records).values())
        directory = commonpath(list(map(dirname, export_records)))
        with problems.collect_errors():
            apply_split_lists(index, problems, export, images)
        names = sorted({box.label for image in images for box in image.boxes} or all_names)
        categories = dict(enumerate(names, start=1))
        yield AnnotationSource(join(directory, "*.xml"), FORMAT, join(export, FORMAT), images, categories)


def _read_records(index: FileIndex, problems: Problems) -> dict[str, ImageRecord]:
    """Return a record for each Pascal VOC file. Its path is the bare name that the file states, or ""."""
    files = index.list_label_files(".xml")
    heads = {file: _classify_head(read_head(index.root / file)) for file in files}
    voc_directories = {dirname(file) for file in files if heads[file] == FORMAT}
    records = {}
    for file in files:
        is_truncated = heads[file] == "empty" and dirname(file) in voc_directories and index.find_images(get_stem(file))
        if heads[file] == FORMAT or is_truncated:
            index.parsed_files.add(file)
            with problems.collect_errors():
                records[file] = _parse_record(file, read_bytes(index.root / file))
    return records


def _classify_head(head: str) -> str:
    """LabelMe's XML has the same root element, and polygons in place of boxes."""
    root_tag = re.search(r"<([A-Za-z][\w:]*)", re.sub(r"<!--.*?-->", "", head, flags=re.DOTALL))
    if root_tag is None:
        return "empty"
    is_labelme = "<bndbox" not in head and re.search("<(polygon|imagesize)>", head)
    return FORMAT if root_tag[1] == "annotation" and not is_labelme else "other"


def _get_expected_path(index: FileIndex, file: str, stated_name: str) -> str:
    """Return where a missing image belongs."""
    directories = sidecars.list_image_directories(dirname(file))
    cased_directories = (directory.replace("jpegimages", "JPEGImages") for directory in directories)
    directory = next((directory for directory in cased_directories if (index.root / directory).is_dir()), dirname(file))
    return join(directory, stated_name or f"{splitext(basename(file))[0]}.jpg")


def _parse_record(file: str, file_bytes: bytes) -> ImageRecord:
    try:
        try:
            tree = ElementTree.fromstring(file_bytes.lstrip())
        except (ElementTree.ParseError, ValueError, LookupError):  # tools declare encodings such as ANSI, or none
            tree = ElementTree.fromstring(re.sub(r"^\s*<\?xml[^>]*>", "", decode_text(file_bytes, file)))
    except ElementTree.ParseError as error:
        raise InputError(f"{file} is not valid XML, or is cut off: {error}") from None
    width = round(_parse_float(tree, "size/width", file, default="0"))
    height = round(_parse_float(tree, "size/height", file, default="0"))
    objects = enumerate(tree.findall("object"), start=1)
    boxes = [_parse_box(element, f"{file}, object {object_number}") for object_number, element in objects]
    stated_name = basename(clean_path(tree.findtext("filename", "")))
    return ImageRecord(stated_name, size=(width, height) if width and height else None, boxes=boxes)


def _parse_box(element: Element, location: str) -> BoxRecord:
    name = element.findtext("name", "").strip()
    if not name:
        raise InputError(f"{location} has no <name>.")
    x1, y1, x2, y2 = (_parse_float(element, f"bndbox/{side}", location) for side in ("xmin", "ymin", "xmax", "ymax"))
    box = (min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2))
    if degrees := _parse_float(element, "attributes/attribute[name='rotation']/value", location, default="0"):
        box = enclose_rotated_box(box, degrees)
    return BoxRecord(name, box, difficult=element.findtext("difficult", "").strip().lower() in ("1", "true"))


def _parse_float(element: Element, path: str, location: str, default: str = "") -> float:
    text = element.findtext(path, "").strip() or default
    try:
        value = float(text.replace(",", "."))
        if isfinite(value):
            return value
    except ValueError:
        pass
    raise InputError(f"{location}: {path} should be a number, not '{text}'.")
