"""Finds each image's pickle in the directory layouts that OC-OVD's authors document.

coco_props/classagnostic_distilfeats/STEM.pkl
coco_props/class_specific/STEM.pkl
lvis_props/classagnostic_distilfeats/coco_distil_feats/STEM.pkl      (a symbolic link to COCO's directory)
lvis_props/classagnostic_distilfeats/imagenet_distil_feats/SYNSET/STEM.pkl
lvis_props/class_specific/imagenet_lvis_props/SYNSET/STEM.pkl
"""

import filecmp
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from ovd.pipeline.runtime.errors import InputError

CLASS_AGNOSTIC = "classagnostic_distilfeats"
CLASS_SPECIFIC = "class_specific"
# These directories group the pickles by data set, and are no part of an image's path.
GROUP_DIRECTORIES = {
    CLASS_AGNOSTIC,
    CLASS_SPECIFIC,
    "coco_distil_feats",
    "imagenet_distil_feats",
    "imagenet_lvis_props",
}
MAX_SEARCH_DEPTH = 2  # directories between the source and a `CLASS_AGNOSTIC` or `CLASS_SPECIFIC` directory


def index_pickles(source: Path, kind: str) -> dict[str, str]:
    """Return the path of each pickle, by the key `STEM` or `SYNSET/STEM`.

    Args:
        source: The directory named `kind`, or one above it.
        kind: `CLASS_AGNOSTIC` or `CLASS_SPECIFIC`.

    Raises:
        InputError: If a symbolic link is broken, or two different files have one key.
    """
    paths: dict[str, str] = {}
    for root in _find_roots(source, kind, MAX_SEARCH_DEPTH):
        for key, path in _walk_pickles(root, "", frozenset()):
            other_path = paths.setdefault(key, path)
            if other_path != path and not _have_equal_bytes(path, other_path):
                raise InputError(f"{other_path} and {path} are for the same image. Give a directory with only one.")
    return paths


def match_pickles(pickle_paths: dict[str, str], image_paths: Iterable[str]) -> dict[str, str]:
    """Return the pickle's path by image path, for each of `image_paths` that has one in `pickle_paths`.

    `pickle_paths` is the result of `index_pickles`.

    Raises:
        InputError: If one pickle matches several images.
    """
    images_by_key = defaultdict(list)
    for image_path in image_paths:
        path = PurePosixPath(image_path)
        nested_key = f"{path.parent.name}/{path.stem}"
        key = nested_key if nested_key in pickle_paths else path.stem
        if key in pickle_paths:
            images_by_key[key].append(image_path)
    for key, images in images_by_key.items():
        if len(images) > 1:
            raise InputError(f"{pickle_paths[key]} could belong to several images: {images[0]} and {images[1]}.")
    return {images[0]: pickle_paths[key] for key, images in images_by_key.items()}


def _have_equal_bytes(path: str, other_path: str) -> bool:
    return Path(path).samefile(other_path) or filecmp.cmp(path, other_path, shallow=False)


def _find_roots(directory: Path, kind: str, depth: int) -> Iterator[Path]:
    if directory.name == kind:
        yield directory
    elif os.path.lexists(directory / kind):
        yield directory / kind
    elif depth and directory.name not in GROUP_DIRECTORIES:
        for subdirectory in sorted(directory.glob("*/")):
            yield from _find_roots(subdirectory, kind, depth - 1)


def _walk_pickles(directory: Path, key_prefix: str, ancestors: frozenset[Path]) -> Iterator[tuple[str, str]]:
    """Yield (key, path) pairs. Symbolic links are followed, except those that lead to one of the `ancestors`."""
    _validate_link(directory)
    real_directory = directory.resolve()
    if real_directory in ancestors:
        return
    for child in sorted(os.scandir(directory), key=lambda child: child.name):
        if child.name.startswith("."):  # such as the `._STEM.pkl` of macOS archives
            continue
        if child.is_symlink():
            _validate_link(Path(child.path))
        if child.is_dir():
            prefix = key_prefix if child.name in GROUP_DIRECTORIES else f"{key_prefix}{child.name}/"
            yield from _walk_pickles(Path(child.path), prefix, ancestors | {real_directory})
        elif child.name.endswith(".pkl"):
            yield key_prefix + child.name.removesuffix(".pkl"), child.path


def _validate_link(path: Path) -> None:
    if path.is_symlink() and not os.path.exists(path):  # noqa: PTH110 (also False for a loop)
        raise InputError(
            f"{path} is a broken symbolic link to {path.readlink()}. Create it again with an absolute target."
        )
