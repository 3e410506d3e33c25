"""The schemes by which a results file's ids can refer to a data set's images and classes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePosixPath
from unicodedata import normalize

import numpy as np

from ovd.pipeline.vocabulary.normalization import normalize_class_name

UNSCORED = -1  # the index of an image or class that the data set has, but does not score
UNKNOWN = -2  # the index of an id that refers to none, or to several
POSITIONAL_SCHEMES = {"from-0": 0, "from-1": 1}

type Identifier = int | str
type IndexedNames = Iterable[tuple[Identifier, int]]


def map_image_ids(
    identifiers: Sequence[Identifier], ids: IndexedNames, paths: Mapping[str, int]
) -> dict[str, np.ndarray]:
    """Return the image index of each of `identifiers` under each scheme, starting with the one to prefer.

    Args:
        ids: The ids in the label files, each with its image's index.
        paths: The index of each image, by its path in the data directory.
    """
    by_name = map_file_names(identifiers, paths)
    by_position = [paths[path] for path in sorted(paths)]
    return _build_schemes(identifiers, _look_up(map(str, identifiers), ids), by_name, by_position)


def map_class_ids(
    identifiers: Sequence[Identifier], ids: IndexedNames, names: Mapping[str, int]
) -> dict[str, np.ndarray]:
    """Return the class index of each of `identifiers` under each scheme, starting with the one to prefer.

    Args:
        ids: The ids and codes in the label files, each with its class's index.
        names: The index of each class by its name, in the order of the ids.
    """
    by_name = map_class_names(identifiers, names)
    by_position = [index for index in names.values() if index != UNSCORED]
    return _build_schemes(identifiers, _look_up(map(str, identifiers), ids), by_name, by_position)


def map_class_names(identifiers: Sequence[Identifier], names: Mapping[str, int]) -> np.ndarray:
    """Return the index in `names` of each of `identifiers`, whatever its case and spacing."""
    return _look_up(
        (normalize_class_name(str(value)) for value in identifiers),
        ((normalize_class_name(name), index) for name, index in names.items()),
    )


def map_file_names(identifiers: Sequence[Identifier], paths: Mapping[str, int]) -> np.ndarray:
    """Return the index in `paths` of each of `identifiers`: a stem, or a path relative to any directory on the way."""
    by_path = {_split_path(path): index for path, index in paths.items()}
    by_suffix: dict[tuple[str, ...], set[int]] = defaultdict(set)
    for components, index in by_path.items():
        for start in range(len(components)):
            by_suffix[components[start:]].add(index)
        stem = PurePosixPath(components[-1]).stem
        by_suffix[(stem,)].add(index)
        if stem.isdecimal():  # Ultralytics writes such a stem as a number
            by_suffix[(str(int(stem)),)].add(index)

    indices = np.full(len(identifiers), UNKNOWN)
    prefixes: dict[int, tuple[str, ...]] = {}
    for row, value in enumerate(identifiers):
        components = _split_path(str(value))
        matches = {by_path[components]} if components in by_path else by_suffix.get(components, set())
        start = next((start for start in range(1, len(components)) if components[start:] in by_path), 0)
        if len(matches) == 1:
            [indices[row]] = matches
        elif start and not matches:
            index = by_path[components[start:]]
            # train/a.jpg and val/a.jpg cannot both be the data set's a.jpg.
            if index == UNSCORED or prefixes.setdefault(index, components[:start]) == components[:start]:
                indices[row] = index
    return indices


def _split_path(path: str) -> tuple[str, ...]:
    return PurePosixPath(normalize("NFC", path).replace("\\", "/")).parts


def _look_up(identifiers: Iterable[str], indexed_names: IndexedNames) -> np.ndarray:
    table: dict[str, int] = {}
    for name, index in indexed_names:
        table[str(name)] = index if table.get(str(name), index) == index else UNKNOWN
    return np.array([table.get(value, UNKNOWN) for value in identifiers], np.int64)


def _build_schemes(
    identifiers: Sequence[Identifier], by_id: np.ndarray, by_name: np.ndarray, by_position: Sequence[int]
) -> dict[str, np.ndarray]:
    """Only numbers depend on the scheme: other text that is no id is a name."""
    is_numeric = np.array([str(value).isdecimal() for value in identifiers], bool)
    by_text = np.where(by_id == UNKNOWN, by_name, by_id)
    schemes = {"id": np.where(is_numeric, by_id, by_text), "name": by_name}
    for scheme, start in POSITIONAL_SCHEMES.items():
        positions = _look_up(map(str, identifiers), enumerate(by_position, start))
        schemes[scheme] = np.where(is_numeric, positions, by_text)
    return schemes
