"""Finds the images that a label file names, which it may do from another directory or another machine.

One mapping is chosen for the whole file: drop some leading directories from each name, and look in one directory. So a
missing `a/1.jpg` is missing, and never taken for `b/1.jpg`.
"""

from collections.abc import Sequence
from posixpath import basename, dirname, join, normpath
from typing import NamedTuple

from ovd.pipeline.datasets.discovery.file_index import FileIndex
from ovd.pipeline.datasets.discovery.paths import (
    IMAGE_SUFFIXES,
    clean_path,
    fold_path,
    get_stem,
    get_suffix,
    is_selected,
)
from ovd.pipeline.datasets.discovery.split_names import get_directory_split, get_path_split
from ovd.pipeline.runtime.errors import InputError

PROBE_COUNT = 20  # names that suggest mappings
SAMPLE_COUNT = 500  # names that choose among them
MIN_SCATTERED_FRACTION = 0.2  # if a mapping misses fewer names, their images are missing and not in other directories


class _Mapping(NamedTuple):
    dropped_count: int  # of leading directories
    directory: str

    def map_name(self, name: str) -> str:
        return normpath(join(self.directory, name.split("/", self.dropped_count)[-1]))


def locate_images(
    index: FileIndex, label_file: str, names: Sequence[str], directories: Sequence[str], split: str | None = None
) -> list[str]:
    """Resolve the image names of a label file to paths.

    Args:
        index: The files of the data directory.
        label_file: The path of the label file, relative to the data directory.
        names: The image names or paths that `label_file` states.
        directories: Where the format keeps its images, the most usual first.
        split: The split of `label_file`, if it has one.

    Returns:
        A path for each of `names`, relative to the data directory unless absolute, even if no file is there.

    Raises:
        InputError: If a name matches in two directories that rank equally.
    """
    names = list(map(clean_path, names))
    directories = list(map(clean_path, directories))
    mapping = _choose_mapping(index, label_file, names, directories, split)
    expected_paths = [mapping.map_name(name) for name in names]
    paths = list(map(index.find_file, expected_paths))
    is_scattered = paths.count(None) >= MIN_SCATTERED_FRACTION * len(paths)

    def find_elsewhere(name: str, expected_path: str) -> str:
        if is_selected(expected_path, index.exclude):
            return expected_path
        if is_scattered and not dirname(name):
            candidates = _find_same_name_paths(index, label_file, name)
            candidates = [path for path in candidates if get_path_split(path) == get_path_split(expected_path)]
            if len(candidates) == 1:
                return candidates[0]
        unindexed_paths = (_Mapping(0, directory).map_name(name) for directory in directories)  # such as ../a.jpg
        unindexed_paths = (path for path in unindexed_paths if path not in index.files)
        return next((path for path in unindexed_paths if (index.root / path).is_file()), expected_path)

    return [path or find_elsewhere(*pair) for path, *pair in zip(paths, names, expected_paths, strict=True)]


def add_image_suffix(index: FileIndex, name: str) -> str:
    """Return `name` with the suffix of the images of that stem in `index`, since tabular files often omit it.

    A numeric `name` also regains its leading zeros. One with an image suffix or without a match is returned unchanged.
    """
    if get_suffix(name) in IMAGE_SUFFIXES:
        return name
    images = index.find_images(get_stem(clean_path(name) + ".x"))
    if not images and name.isdecimal() and len(name) < 20:  # a spreadsheet has dropped its leading zeros
        names = set(map(basename, index.find_numbered_images(int(name))))
        return names.pop() if len(names) == 1 else name
    image = next((path for path in images if not index.is_derived_image(path)), None)
    return name + get_suffix(image) if image else name


def _choose_mapping(
    index: FileIndex, label_file: str, names: list[str], directories: list[str], split: str | None
) -> _Mapping:
    sample = _sample_names(names, SAMPLE_COUNT)

    def count_matches(mapping: _Mapping) -> int:
        return len({index.find_file(mapping.map_name(name)) for name in sample} - {None})

    usual_mappings = [_Mapping(0, directory) for directory in directories]
    for mapping in usual_mappings:
        if count_matches(mapping) == len(set(sample)):
            return mapping
    mappings = set(usual_mappings)
    for name in _sample_names(names, PROBE_COUNT):
        mappings.update(_derive_mapping(name, path) for path in _find_same_name_paths(index, label_file, name))

    # Validation images may be kept with the training images, unless the label file has a directory of its own.
    allowed_splits = {None, split, split if get_path_split(label_file) else "train"}
    if split:
        mappings = {m for m in mappings if m in usual_mappings or get_directory_split(m.directory) in allowed_splits}

    def rank_mapping(mapping: _Mapping) -> tuple[int, bool, int, int]:
        usual_rank = directories.index(mapping.directory) if mapping.directory in directories else len(directories)
        return (
            count_matches(mapping),
            get_directory_split(mapping.directory) == split,
            -mapping.dropped_count,
            -usual_rank,
        )

    (best_rank, best), *others = sorted(((rank_mapping(mapping), mapping) for mapping in mappings), reverse=True)
    if not best_rank[0]:
        return next((mapping for mapping in usual_mappings if (index.root / mapping.directory).is_dir()), best)
    rivals = [mapping for rank, mapping in others[:1] if rank == best_rank]
    for rival in rivals:
        for name in names:
            if index.find_file(best.map_name(name)) and index.find_file(rival.map_name(name)):
                raise InputError(
                    f"{label_file}: '{name}' could be {rival.map_name(name)} or {best.map_name(name)}. Leave the "
                    f"wrong directory out with --exclude, or move the label file beside its images."
                )
    return best


def _find_same_name_paths(index: FileIndex, label_file: str, name: str) -> list[str]:
    directory = index.get_search_directory(label_file)
    parent_name = basename(dirname(name)) or get_stem(label_file)
    paths = index.find_images_under_name(parent_name, get_stem(name), directory) or index.find_images(
        get_stem(name), directory
    )
    return [path for path in paths if get_suffix(path) == get_suffix(name) and not index.is_derived_image(path)]


def _sample_names(names: list[str], max_count: int) -> list[str]:
    return names[:: len(names) // max_count + 1]


def _derive_mapping(name: str, path: str) -> _Mapping:
    name_components = fold_path(name).split("/")
    path_components = path.split("/")
    while name_components and path_components and name_components[-1] == fold_path(path_components[-1]):
        name_components.pop()
        path_components.pop()
    return _Mapping(len(name_components), "/".join(path_components))
