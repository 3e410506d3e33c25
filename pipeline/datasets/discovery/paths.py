"""Paths within a data directory. They are text with forward slashes, since pathlib is ten times slower."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from posixpath import basename, normpath, splitext
from unicodedata import normalize

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"}
UNSUPPORTED_IMAGE_SUFFIXES = {".heic", ".heif", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".dcm"}
LABEL_DIRECTORIES = {"annotations", "annotation", "labels", "label"}
IMAGE_DIRECTORIES = ("images", "jpegimages", "image", "imgs", "img")


def get_suffix(path: str) -> str:
    """Return the last suffix of `path` in lowercase, with its dot, or "" if it has none."""
    return splitext(path)[1].lower()


def get_stem(path: str) -> str:
    """Return the file name of `path` without its suffix, normalized by `fold_path`."""
    return fold_path(splitext(basename(path))[0])


def fold_path(path: str) -> str:
    """Return `path` in lowercase NFC: a key that is equal for paths that Windows or macOS takes as the same."""
    return normalize("NFC", path).lower()


def clean_path(path: str) -> str:
    """Return `path` with forward slashes and without needless dots. The data directory itself is ""."""
    path = normpath(path.strip().replace("\\", "/"))
    return "" if path == "." else path


def iterate_ancestors(path: str) -> Iterator[str]:
    """Yield `path`, and each directory above it up to ""."""
    components = path.split("/") if path else []
    return ("/".join(components[:length]) for length in range(len(components), -1, -1))


def is_inside(path: str, directory: str) -> bool:
    """Return whether `path` is strictly below `directory`. Every path is inside "", the data directory."""
    return not directory or path.startswith(f"{directory}/")


def matches_pattern(path: str, patterns: Sequence[str]) -> bool:
    """Return whether `path` equals one of the cleaned `patterns`, or matches it as a shell pattern."""
    return any(path == pattern or fnmatchcase(path, pattern) for pattern in patterns)


def is_selected(path: str, patterns: Sequence[str]) -> bool:
    """Return whether `path` or a directory above it matches one of the cleaned `patterns`."""
    return bool(patterns) and any(matches_pattern(ancestor, patterns) for ancestor in iterate_ancestors(path))
