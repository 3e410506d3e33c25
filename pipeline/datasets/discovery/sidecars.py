"""Pairs per-image label files, as YOLO and Pascal VOC have them, with their images. A label file serves one image."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from posixpath import basename, dirname

from ovd.pipeline.datasets.discovery.file_index import FileIndex
from ovd.pipeline.datasets.discovery.paths import (
    IMAGE_DIRECTORIES,
    LABEL_DIRECTORIES,
    fold_path,
    get_stem,
    is_selected,
    iterate_ancestors,
)
from ovd.pipeline.datasets.discovery.split_names import get_path_split
from ovd.pipeline.datasets.problems import Problems
from ovd.pipeline.datasets.records import ImageRecord
from ovd.pipeline.runtime.errors import InputError


def is_label_directory(directory: str) -> bool:
    """Return whether any component of `directory` is in `LABEL_DIRECTORIES`, ignoring case."""
    return not LABEL_DIRECTORIES.isdisjoint(directory.lower().split("/"))


def list_image_directories(label_directory: str) -> list[str]:
    """Return where the formats keep the images of `label_directory`, the most usual first."""
    components = label_directory.split("/")
    positions = [position for position, name in enumerate(components) if name.lower() in LABEL_DIRECTORIES]
    if not positions:
        return [label_directory]
    before = components[: positions[-1]]
    after = components[positions[-1] + 1 :]
    parallel_directories = ["/".join([*before, name, *after]) for name in IMAGE_DIRECTORIES]
    return [*parallel_directories, label_directory, "/".join([*before, *after])]


def pair_label_files(index: FileIndex, problems: Problems, stated_names: Mapping[str, str]) -> dict[str, str | None]:
    """Match each per-image label file to its image.

    A directory that matches no image by the formats' layouts is matched by file names alone. It is ignored if its
    images have labels by those layouts.

    Args:
        index: The files of the data directory. Dropped label files are marked as ignored in it.
        problems: Receives errors for ambiguous matches and warnings for ignored directories.
        stated_names: The image name that each label file states, or "", keyed by the path of the label file.

    Returns:
        The image path of each label file, or None where the image is missing. Ignored label files are omitted.
    """
    files_by_directory = defaultdict(list)
    for file in stated_names:
        files_by_directory[dirname(file)].append(file)
    pairs: dict[str, str | None] = {}
    irregular_directories = []
    for directory, files in files_by_directory.items():
        image_directories = list_image_directories(directory)
        candidates = {file: _find_by_layout(index, file, stated_names[file], image_directories) for file in files}
        if any(candidates.values()):
            pairs |= _choose_images(problems, candidates, stated_names)
        else:
            irregular_directories.append(directory)

    labeled_images = set(pairs.values())
    regular_roots = {_get_label_root(dirname(file)) for file in pairs} - {None}
    for directory in irregular_directories:
        if _get_label_root(directory) in regular_roots:  # such as labels/val/ without images/val/
            pairs |= dict.fromkeys(files_by_directory[directory])
            continue
        candidates = {file: _find_by_name(index, file, stated_names[file]) for file in files_by_directory[directory]}
        matches = [images for images in candidates.values() if images]
        if matches and not any(map(labeled_images.isdisjoint, matches)):
            problems.warnings.append(
                f"{directory or '.'}/ holds further labels for images such as {matches[0][0]}, and is not read. "
                f"To use them instead, leave the other label directory out with --exclude."
            )
            for file in candidates:
                index.ignore_file(file, "its image has another label file")
        else:
            pairs |= _choose_images(problems, candidates, stated_names)
    return _drop_excluded_images(index, pairs)


def merge_same_image_records(problems: Problems, records: Mapping[str, ImageRecord]) -> dict[str, ImageRecord]:
    """Return `records`, which are keyed by label file, with only the first record of each image.

    Two records of one image whose boxes differ add an error to `problems`.
    """
    first_files: dict[str, str] = {}
    conflicts: dict[tuple[str, str], str] = {}
    for file, record in records.items():
        first_file = first_files.setdefault(record.path, file)
        if first_file != file and set(records[first_file].boxes) != set(record.boxes):
            conflicts.setdefault(
                (dirname(first_file), dirname(file)),
                f"{first_file} and {file} label {record.path} differently. Leave the outdated file, or its "
                f"directory, out with --exclude.",
            )
    problems.errors += conflicts.values()
    return {file: records[file] for file in first_files.values()}


def _get_label_root(directory: str) -> str | None:
    return next((path for path in iterate_ancestors(directory) if basename(path).lower() in LABEL_DIRECTORIES), None)


def _list_stems(file: str, stated_name: str) -> list[str]:
    """Files get renamed in pairs, and a stated name is then the old one. `a.jpg.txt` also belongs to `a.jpg`."""
    stems = [get_stem(file), get_stem(stated_name)]
    if "." in stems[0] and stems[0].endswith((".jpg", ".jpeg", ".png")):
        stems.append(get_stem(stems[0]))
    return list(filter(None, stems))


def _find_by_layout(index: FileIndex, file: str, stated_name: str, directories: Sequence[str]) -> list[str]:
    for stem in _list_stems(file, stated_name):
        for directory in directories:
            if images := index.find_images_in(directory, stem):
                return images
    return []


def _find_by_name(index: FileIndex, file: str, stated_name: str) -> list[str]:
    for stem in _list_stems(file, stated_name):
        directory = index.get_search_directory(file)
        images = index.find_images_under_name(basename(dirname(file)), stem, directory) or index.find_images(
            stem, directory
        )
        images = [image for image in images if not index.is_derived_image(image)]
        if len(images) > 1:
            images = [image for image in images if get_path_split(image) == get_path_split(file)] or images
            images = [image for image in images if basename(dirname(image)).lower() in IMAGE_DIRECTORIES] or images
        if images:
            return images
    return []


def _choose_images(
    problems: Problems, candidates: Mapping[str, list[str]], stated_names: Mapping[str, str]
) -> dict[str, str | None]:
    pairs: dict[str, str | None] = {}
    with problems.collect_errors():
        for file, images in candidates.items():
            if len(images) > 1:
                stated_name = fold_path(stated_names[file])
                images = [image for image in images if fold_path(basename(image)) == stated_name] or images
            if len(images) > 1:
                raise InputError(
                    f"{file} could belong to {images[0]} or {images[1]}. Leave the wrong image, or its directory, "
                    f"out with --exclude."
                )
            pairs[file] = images[0] if images else None
    return pairs


def _drop_excluded_images(index: FileIndex, pairs: dict[str, str | None]) -> dict[str, str | None]:
    """A label file goes with its image, if `ingest.exclude` names that."""
    excluded_stems = {get_stem(path) for path in index.ignored if is_selected(path, index.exclude)}
    for file in [file for file, image in pairs.items() if image is None and index.exclude]:
        directories = list_image_directories(dirname(file))
        if get_stem(file) in excluded_stems or any(is_selected(path, index.exclude) for path in directories):
            index.ignore_file(file, "ingest.exclude names its image")
            del pairs[file]
    return pairs
