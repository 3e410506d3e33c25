"""The split that ovd makes where the data declares none: whole groups of related images, by a seeded hash."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from posixpath import dirname
from typing import NamedTuple

import numpy as np

from ovd.pipeline.config.schema import Ingest
from ovd.pipeline.datasets import related_images
from ovd.pipeline.datasets.merging import MergedImage
from ovd.pipeline.datasets.problems import Problems

MAX_SEEDS = 100
# How far the validation count may be from val_share's, as (images, fraction of it); the larger applies.
SEED_TOLERANCE = (1, 0.1)  # for a seed to be chosen
CLAMP_TOLERANCE = (2, 0.35)  # before groups change sides under a fixed seed
SEGMENT_COUNT = 10  # into which a recording is cut if there is little else


class _Group(NamedTuple):
    indices: list[int]
    digest: str  # a SHA-256 that added images leave as it is, where possible


class RandomSplit(NamedTuple):
    val_images: list[MergedImage]
    seed: int | None  # None if nothing could be set aside


def choose_validation_images(images: Sequence[MergedImage], config: Ingest, problems: Problems) -> RandomSplit:
    """Choose whole groups of related images for validation. Each side gets at least one group.

    Args:
        images: The candidates, sorted by path.
        config: Gives `val_share`, `split_by` and `split_seed`.
        problems: Receives the warnings about the split.

    Returns:
        About `config.val_share` of `images`, and the seed. No images and None if nothing can be set aside.
    """
    if not images or not config.val_share:
        return RandomSplit([], None)
    target = config.val_share * len(images)
    # Numbered sequences are weak evidence, so they count only if the split can still come near its share.
    for uses_sequences in (True, False):
        attempt_problems = Problems()
        groups = _build_groups(images, config, attempt_problems, uses_sequences=uses_sequences)
        split = _split_groups(images, groups, config)
        is_near_target = abs(len(split.val_images) - target) <= _get_tolerance(target, CLAMP_TOLERANCE)
        if is_near_target:
            break
    problems.warnings += attempt_problems.warnings
    if not split.val_images:
        unit = "directory" if config.split_by == "folder" else "image"
        problems.warnings.append(f"One labeled {unit} cannot be split, so nothing is set aside for validation.")
    elif not is_near_target:
        problems.warnings.append(
            f"The {len(images)} labeled images form only {len(groups)} groups of related images, so "
            f"{len(split.val_images)} validate although ingest.val_share is {config.val_share}."
        )
    val_images = set(split.val_images)
    trained_classes = _list_classes(image for image in images if image not in val_images)
    title = "Classes whose boxes are all in validation images; label them in another scene, or declare a split"
    if len(groups) < len(images):
        problems.add_warning(title, sorted(_list_classes(val_images) - trained_classes))
    return split


def _list_classes(images: Iterable[MergedImage]) -> set[str]:
    return {box.label for image in images for box in image.labels[0].boxes}


def _split_groups(images: Sequence[MergedImage], groups: Sequence[_Group], config: Ingest) -> RandomSplit:
    if len(groups) < 2:
        return RandomSplit([], None)
    sizes = np.array([len(group.indices) for group in groups])
    seed = _find_seed(groups, sizes, config.val_share) if config.split_seed is None else config.split_seed
    draws = _draw_uniform(groups, seed)
    order = np.argsort(draws, kind="stable")
    target = config.val_share * len(images)
    counts = np.cumsum(sizes[order])[:-1]  # of validation images, if the first 1, 2, … groups validate
    distances = np.maximum(abs(counts - target) - _get_tolerance(target, CLAMP_TOLERANCE), 0)
    allowed_lengths = np.flatnonzero(distances == distances.min()) + 1
    length = np.clip(np.count_nonzero(draws < config.val_share), allowed_lengths[0], allowed_lengths[-1])
    return RandomSplit([images[index] for position in order[:length] for index in groups[position].indices], seed)


def _get_tolerance(target: float, tolerance: tuple[int, float]) -> float:
    return max(tolerance[0], tolerance[1] * target)


def _draw_uniform(groups: Sequence[_Group], seed: int) -> np.ndarray:
    digests = (_hash_text(f"{seed} {group.digest}") if seed else group.digest for group in groups)
    return np.array([int(digest[:12], 16) for digest in digests]) / 16**12


def _find_seed(groups: Sequence[_Group], sizes: np.ndarray, fraction: float) -> int:
    """Return the first seed that gives a count within the tolerance, or else the one that comes nearest."""
    target = fraction * sizes.sum()
    errors = []
    for seed in range(MAX_SEEDS):
        count = sizes[_draw_uniform(groups, seed) < fraction].sum()
        errors.append(abs(count - target) if 0 < count < sizes.sum() else np.inf)
        if errors[-1] <= _get_tolerance(target, SEED_TOLERANCE):
            return seed
    return int(np.argmin(errors))


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _build_groups(
    images: Sequence[MergedImage], config: Ingest, problems: Problems, *, uses_sequences: bool
) -> list[_Group]:
    paths = [image.file.path for image in images]
    hashes = [image.file.sha256 for image in images]
    copy_keys = related_images.get_copy_keys(paths)
    copy_pairs = [*related_images.find_equal_key_pairs(hashes), *related_images.find_equal_key_pairs(copy_keys)]
    scene_keys: Sequence[str | None]
    if config.split_by == "folder":
        scene_keys = list(map(dirname, paths))
        scene_pairs = list(related_images.find_equal_key_pairs(scene_keys))
    else:
        scene_keys = _get_scene_keys(images, uses_sequences)
        thumbnails = related_images.normalize_thumbnails([image.file.thumbnail for image in images])
        scene_pairs = [
            *related_images.find_equal_key_pairs(scene_keys),
            *related_images.find_similar_pairs(paths, thumbnails),
        ]

    def build_group(indices: list[int], *key_lists: Sequence[str | None]) -> _Group:
        for keys in key_lists:
            if names := [key for index in indices if (key := keys[index]) is not None]:
                return _Group(indices, _hash_text(min(names)))
        distinct_hashes = {hashes[index] for index in indices}
        # The minimum of several hashes is not uniform, so it is hashed again.
        return _Group(indices, min(distinct_hashes) if len(distinct_hashes) == 1 else _hash_text(min(distinct_hashes)))

    components = related_images.group_indices(len(images), copy_pairs + scene_pairs)
    largest = max(components, key=len)
    if config.split_by == "folder" or len(images) - len(largest) >= config.val_share / 4 * len(images):
        return [build_group(indices, scene_keys, copy_keys) for indices in components]

    members = set(largest)
    units = [indices for indices in related_images.group_indices(len(images), copy_pairs) if indices[0] in members]
    units.sort(key=lambda indices: (len(paths[indices[0]]), paths[indices[0]]))  # frame_9 before frame_10
    segments: dict[int, list[int]] = defaultdict(list)
    for position, indices in enumerate(units):
        segments[position * SEGMENT_COUNT // len(units)] += indices
    if len(segments) > 1:
        problems.warnings.append(
            f"{len(largest)} of the {len(images)} labeled images, such as {paths[largest[0]]}, show one scene, "
            f"which is split into runs of consecutive images. Label other scenes to measure how the model generalizes."
        )
    other_groups = [build_group(indices, scene_keys, copy_keys) for indices in components if indices is not largest]
    return other_groups + [build_group(indices) for indices in segments.values()]


def _get_scene_keys(images: Sequence[MergedImage], uses_sequences: bool) -> list[str | None]:
    """Sequences are counted within each export."""
    keys = [related_images.get_video_key(image.file.path) for image in images]
    indices_by_export = defaultdict(list)
    for index, image in enumerate(images):
        indices_by_export[image.labels[0].source.export].append(index)
    for indices in indices_by_export.values() if uses_sequences else ():
        class_names = [next((box.label for box in images[index].labels[0].boxes), "") for index in indices]
        sequence_keys = related_images.get_sequence_keys([images[index].file.path for index in indices], class_names)
        for index, key in zip(indices, sequence_keys, strict=True):
            keys[index] = keys[index] or key
    return keys
