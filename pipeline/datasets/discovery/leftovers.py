"""Accounts for the files that no source has read: each is an unlabeled image, or is ignored for a stated reason."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from posixpath import basename, dirname, splitext

from ovd.pipeline.datasets.discovery import ignore_rules, walking
from ovd.pipeline.datasets.discovery.file_index import FileIndex
from ovd.pipeline.datasets.discovery.paths import UNSUPPORTED_IMAGE_SUFFIXES, get_stem, get_suffix
from ovd.pipeline.datasets.discovery.split_names import get_path_split
from ovd.pipeline.datasets.label_files import read_head
from ovd.pipeline.datasets.problems import Problems
from ovd.pipeline.datasets.records import AnnotationSource, ImageRecord

_ARCHIVE_SUFFIXES = {".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar", ".zst"}
_TEXT_SUFFIXES = {".txt", ".xml", ".json", ".jsonl", ".ndjson", ".geojson", ".csv", ".tsv", ".yaml", ".yml", ".odgt"}
_TEXT_SUFFIXES |= {".manifest", ".idl", ".lst", ".dat", ".ann", ".pts"}
_TABLE_SUFFIXES = {".xlsx", ".xls", ".ods", ".parquet", ".arrow", ".mat", ".pkl", ".npy", ".npz", ".h5", ".db", ".shp"}
_CONVERT = "which ovd cannot read; export them as COCO, YOLO or Pascal VOC"
_SIGNATURES = {
    "LabelMe JSON": re.compile(r'"shapes"\s*:'),
    "LabelMe XML": re.compile(r"<annotation.*<(polygon|imagesize)>", re.DOTALL),
    "CVAT XML": re.compile(r"<annotations>"),
    "Label Studio JSON": re.compile(r'"(rectanglelabels|polygonlabels|from_name|completed_by)"'),
    "VIA": re.compile(r"_via_|shape_attributes"),
    "Create ML": re.compile(r'"annotations".*"coordinates"', re.DOTALL),
    "Supervisely": re.compile(r'"classTitle"'),
}
_LABEL_NAME = re.compile(r"label|annot|b?box|ground.?truth|(?<![a-z])gt(?![a-z])", re.IGNORECASE)
_IMAGE_NAME = re.compile(r"([^\s\"',;<>/\\|=]+)\.(?:jpe?g|png|webp|bmp|tiff?)\b", re.IGNORECASE)

_UNKNOWN_LABELS = f"possibly labels in a format {_CONVERT}, or as a table with the columns file_name and tags"
_ARCHIVE = "an archive; unpack it to use it"
_UNSUPPORTED_IMAGE = "an image format that ovd cannot open; convert it to JPEG or PNG"
_REPORTED_REASONS = {_UNKNOWN_LABELS, _ARCHIVE, _UNSUPPORTED_IMAGE, walking.LABELS_BESIDE_NO_MEDIA, *walking.FAULTS}
_REPORTED_WITHOUT_BOXES = {ignore_rules.MASK, ignore_rules.BACKUP, ignore_rules.TOOL_OUTPUT}


def list_unlabeled_images(index: FileIndex, sources: Sequence[AnnotationSource]) -> list[ImageRecord]:
    """Return a record for each image of `index` that none of `sources` lists.

    Masks and renderings are marked as ignored in `index` instead.
    """
    listed_paths = {image.path for source in sources for image in source.images}
    records = []
    for path in index.images:
        if path in listed_paths or path in index.ignored:
            continue
        if index.is_derived_image(path):
            index.ignore_file(path, ignore_rules.MASK)
        else:
            records.append(ImageRecord(path, index.declared_splits.get(path) or get_path_split(path)))
    return records


def ignore_unparsed_files(index: FileIndex, problems: Problems, sources: Sequence[AnnotationSource]) -> None:
    """Ignore, with a reason, every file that is neither parsed nor an image.

    Args:
        index: The files of the data directory. Its `ignored` receives the reasons.
        problems: Receives warnings about the ignored paths that may hold lost data.
        sources: The sources that were read, which determine the images that already have annotations.
    """
    annotated_stems = {get_stem(image.path) for source in sources if source.categories for image in source.images}
    for file in sorted(index.files.difference(index.images, index.parsed_files)):
        index.ignore_file(file, _get_reason(index, file, annotated_stems))
    paths_by_reason = defaultdict(list)
    for path, reason in sorted(index.ignored.items()):
        may_hold_labels = reason in _REPORTED_WITHOUT_BOXES and not annotated_stems
        if reason in _REPORTED_REASONS or reason.endswith(_CONVERT) or may_hold_labels:
            paths_by_reason[reason].append(path if len(path) < 200 else f"{path[:100]}…")
    for reason, paths in paths_by_reason.items():
        problems.add_warning(f"Not read: {reason}", paths)


def _get_reason(index: FileIndex, file: str, annotated_stems: Collection[str]) -> str:
    suffix = get_suffix(file)
    if suffix in _ARCHIVE_SUFFIXES:
        is_unpacked = (index.root / re.sub(r"(\.tar)?\.\w+$", "", file)).is_dir()
        return "an archive that is unpacked beside it" if is_unpacked else _ARCHIVE
    if suffix in UNSUPPORTED_IMAGE_SUFFIXES:
        return "its image is there in another format" if _has_image(index, file) else _UNSUPPORTED_IMAGE
    if suffix in (".tfrecord", ".tfrecords", ".record"):
        return f"labels in TFRecord format, {_CONVERT}"
    if suffix not in _TEXT_SUFFIXES | _TABLE_SUFFIXES:
        return "neither an image nor a label file"
    if not os.access(index.root / file, os.R_OK):
        return walking.UNREADABLE
    head = read_head(index.root / file)
    if head.lstrip().startswith("[") and '"score"' in head and ('"image_id"' in head or '"detections"' in head):
        return "a detector's results"
    for format_name, signature in _SIGNATURES.items():
        if signature.search(head):
            return f"labels in {format_name} format, {_CONVERT}"
    if _may_hold_labels(index, file, head, annotated_stems):
        return _UNKNOWN_LABELS
    return "in no label format" if head.strip() else "empty"


def _has_image(index: FileIndex, file: str) -> bool:
    return bool(index.find_images_in(dirname(file), get_stem(file)))


def _may_hold_labels(index: FileIndex, file: str, head: str, annotated_stems: Collection[str]) -> bool:
    """Return whether the file's name or content refers to an image without labels, or says that it holds labels."""
    stem = get_stem(file)
    if stem.startswith(("readme", "license")):
        return False
    if not annotated_stems and (_LABEL_NAME.search(file) or get_suffix(file) in _TABLE_SUFFIXES):
        return True
    if _LABEL_NAME.search(basename(file)) and re.match(r"\s*([-\d.]+[,; \t]+){4}", head):
        return True
    stems = {stem, splitext(stem)[0], stem.removeprefix("gt_"), stem.rpartition("_")[0]}
    stems.update(get_stem(basename(match[0])) for match in _IMAGE_NAME.finditer(head))
    stems.update(re.findall(r'(?m)^"?([\w-]+)"?[,;\t ]', head.lower()) if not annotated_stems else ())
    return any(stem not in annotated_stems and index.find_images(stem) for stem in stems)
