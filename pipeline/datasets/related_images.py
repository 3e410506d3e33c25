"""Finds images that show one scene: augmented copies, frames of a video, and near duplicates."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from posixpath import basename, dirname

import numpy as np

from ovd.pipeline.datasets.discovery.paths import get_stem
from ovd.pipeline.datasets.inspection import THUMBNAIL_SIDE

_ROBOFLOW_SUFFIX = re.compile(r"(_(jpe?g|png|webp|bmp|tiff?))*[._]rf[._][0-9a-f]{16,}.*$")
_AUGMENTATION = (
    r"aug(?:mented|mentation)?|[hv]?flip(?:ped)?(?:[_-]?(?:lr|ud|h|v|horizontal|vertical))?|mirror(?:ed)?|rot(?:ated?)?"
    r"|blur(?:red)?|nois[ey]|bright(?:ness)?|dark|contrast|crop(?:ped)?|gr[ae]y|hsv|shear|zoom|jitter|copy|tile|patch|orig(?:inal)?"
)
_AUGMENTATION_MARKER = re.compile(
    rf"^(?:{_AUGMENTATION})\d*[_-](?:\d+[_-](?=\D))?|(?:[ _.-]+(?:{_AUGMENTATION})[\d_ ()-]*)+$"
)
_VIDEO_FILE = re.compile(r"(.+[_.](?:mp4|mov|avi|mkv|webm|mts|m4v|mpe?g))[^a-z\d].*")
_VIDEO_WORD = r"(?<![a-z])(?:video|vid|clip|seq|sequence|scene|recording|movie)"
_VIDEO_PREFIX = re.compile(rf"(.*{_VIDEO_WORD}[ _-]?[a-z]?\d*)[ _.-]\D*\d+")
_VIDEO_DIRECTORY = re.compile(rf".*{_VIDEO_WORD}([ _-]?\d|[ _-]\w)[^/]*|.*\.(mp4|mov|avi|mkv|webm)", re.IGNORECASE)
_FRAME = re.compile(r"(.*?)(?:frame|frm)[ _-]*\d+.*")
_SEQUENCE = re.compile(r"(.*?)[ _.-]*(\d+)")
_DERIVED_STEM = re.compile(r"(.+?)\.(?:jpe?g|png)[ _-].*|(.*?\d)[ _.-]+(?:[a-z].*|\(\d+\))")
_CAMERA_PREFIXES = {"img", "dsc", "dscn", "dscf", "dji", "pxl", "image", "photo", "pic", "p", "screenshot"}
_YEAR = re.compile(r"(19|20)\d\d")  # as in Pascal VOC's 2007_000027
MIN_SEQUENCE_COUNT = 3  # with fewer, numbered names are no evidence of videos

DUPLICATE_CORRELATION = 0.98  # of thumbnails
NEIGHBOR_CORRELATION = 0.9  # of thumbnails whose names are consecutive, or say that they are copies
HASH_COUNT = 8
HASH_BITS = 16


def get_copy_keys(paths: Sequence[str]) -> list[str | None]:
    """Return, for each of `paths`, the original's name if the image is named as a copy or is that original.

    Every other image gets None.
    """
    stems = list(map(get_stem, paths))
    plain_stems = set(stems)
    keys: list[str | None] = []
    for stem in stems:
        exported_stem = _ROBOFLOW_SUFFIX.sub("", stem)
        original = _AUGMENTATION_MARKER.sub("", exported_stem)
        if original != stem and original and (original in plain_stems or re.search(r"\d", original)):
            keys.append(original)
        elif (match := _DERIVED_STEM.fullmatch(exported_stem)) and (match[1] or match[2] in plain_stems):
            keys.append(match[1] or match[2])
        else:
            keys.append(exported_stem if exported_stem != stem else None)
    originals = set(keys)
    return [key or (stem if stem in originals else None) for key, stem in zip(keys, stems, strict=True)]


def get_video_key(path: str) -> str | None:
    """Return the video of which the path says that the image is a frame."""
    stem = _ROBOFLOW_SUFFIX.sub("", get_stem(path))
    if match := _VIDEO_FILE.fullmatch(stem):
        return match[1]
    if match := _FRAME.fullmatch(stem) or _VIDEO_PREFIX.match(stem):
        return f"{dirname(path)}/{match[1]}"
    match = _VIDEO_DIRECTORY.match(dirname(path))
    return match[0] if match else None


def get_sequence_keys(paths: Sequence[str], class_names: Sequence[str]) -> list[str | None]:
    """Return a key for each of `paths` that is numbered under one directory and prefix, and None for the others.

    All keys are None with fewer than `MIN_SEQUENCE_COUNT` such sequences. `class_names` has a class of each image, or
    "". Sequences that are named after their classes are no videos. Nor is a camera's counter or an unpadded one, unless
    it restarts in each directory or its prefix is numbered too.
    """
    stems = [_ROBOFLOW_SUFFIX.sub("", get_stem(path)) for path in paths]
    stem_counts = Counter(stems)
    members = defaultdict(list)
    for index, (path, stem) in enumerate(zip(paths, stems, strict=True)):
        if match := _SEQUENCE.fullmatch(stem):
            is_padded = len(match[2]) >= 3 and match[1] not in _CAMERA_PREFIXES
            if not _YEAR.fullmatch(match[1]):
                members[dirname(path), match[1]].append((index, is_padded or stem_counts[stem] > 1))
    sequences = {
        (directory, prefix): [index for index, _ in candidates]
        for (directory, prefix), candidates in members.items()
        if len(candidates) > 1 and (re.search(r"\d", prefix) or any(is_counter for _, is_counter in candidates))
    }
    class_named_count = sum(
        any(_abbreviates(name, class_names[indices[0]]) for name in (prefix, basename(directory)))
        for (directory, prefix), indices in sequences.items()
    )
    keys: list[str | None] = [None] * len(paths)
    if len(sequences) >= MIN_SEQUENCE_COUNT and 2 * class_named_count < len(sequences):
        for (directory, prefix), indices in sequences.items():
            for index in indices:
                keys[index] = f"{directory}/{prefix}"
    return keys


def _abbreviates(name: str, class_name: str) -> bool:
    return len(name) > 1 and not re.search(r"\d", name) and name[:2].casefold() == class_name[:2].casefold()


def normalize_thumbnails(thumbnails: Sequence[bytes]) -> np.ndarray:
    """Normalize thumbnails so that a dot product is a correlation.

    Args:
        thumbnails: N buffers of side × side uint8 pixels, where side is `THUMBNAIL_SIDE`.

    Returns:
        [N, side, side] float32 of zero mean and unit norm. A nearly uniform thumbnail becomes all zeros.
    """
    pixels = (
        np.frombuffer(b"".join(thumbnails), np.uint8).reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE).astype(np.float32)
    )
    pixels -= pixels.mean(axis=(1, 2), keepdims=True)
    norms = np.linalg.norm(pixels, axis=(1, 2), keepdims=True)
    return pixels / np.where(norms > 2 * THUMBNAIL_SIDE, norms, np.inf)  # a flat image resembles no other


def compute_correlation(first: np.ndarray, second: np.ndarray, *, any_rotation: bool = False) -> np.ndarray:
    """Correlate pairs of normalized thumbnails.

    Args:
        first: [N, side, side] from `normalize_thumbnails`, or [1, side, side] to broadcast.
        second: [N, side, side], compared both unchanged and mirrored horizontally.
        any_rotation: Whether to also compare `second` rotated by 90, 180 and 270 degrees.

    Returns:
        [N] correlations, each the maximum over those views.
    """
    rotations = [np.rot90(second, turns, axes=(-2, -1)) for turns in range(4 if any_rotation else 1)]
    views = [view for rotation in rotations for view in (rotation, rotation[..., ::-1])]
    return np.max([(first * view).sum(axis=(-2, -1)) for view in views], axis=0)


def find_similar_pairs(paths: Sequence[str], thumbnails: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yield the indices of near duplicates, and of similar neighbors in a directory, given sorted `paths`.

    Near duplicates are looked for among images whose random projections have equal signs, which takes linear time.

    Args:
        paths: N image paths.
        thumbnails: [N, side, side] from `normalize_thumbnails`, in the order of `paths`.
    """
    for index in np.flatnonzero(compute_correlation(thumbnails[:-1], thumbnails[1:]) > NEIGHBOR_CORRELATION).tolist():
        if dirname(paths[index]) == dirname(paths[index + 1]):
            yield index, index + 1
    symmetric = (thumbnails + thumbnails[..., ::-1]).reshape(len(thumbnails), -1)
    directions = np.random.RandomState(0).normal(size=(HASH_COUNT, symmetric.shape[1], HASH_BITS)).astype(np.float32)
    for projection in directions:
        hashes = (symmetric @ projection > 0) @ (1 << np.arange(HASH_BITS))
        order = np.argsort(hashes, kind="stable")
        for offset in (1, 2, 3):
            is_collision = hashes[order[offset:]] == hashes[order[:-offset]]
            first = order[:-offset][is_collision]
            second = order[offset:][is_collision]
            is_duplicate = compute_correlation(thumbnails[first], thumbnails[second]) > DUPLICATE_CORRELATION
            yield from zip(first[is_duplicate].tolist(), second[is_duplicate].tolist(), strict=True)


def find_equal_key_pairs(keys: Sequence[str | None]) -> Iterator[tuple[int, int]]:
    """Yield (first index, later index) pairs that connect all equal entries of `keys`, except those that are None."""
    first_indices: dict[str, int] = {}
    for index, key in enumerate(keys):
        if key is not None and first_indices.setdefault(key, index) != index:
            yield first_indices[key], index


def group_indices(count: int, pairs: Collection[tuple[int, int]]) -> list[list[int]]:
    """Return the connected components of `count` indices with the edges `pairs`, each in ascending order."""
    parents = list(range(count))

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    for first, second in pairs:
        parents[find_root(first)] = find_root(second)
    groups = defaultdict(list)
    for index in range(count):
        groups[find_root(index)].append(index)
    return list(groups.values())
