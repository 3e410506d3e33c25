"""Decides which images train and which validate, and keeps the validation images' scenes out of training."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ovd.pipeline.config.schema import Ingest
from ovd.pipeline.datasets import related_images
from ovd.pipeline.datasets.class_list import Vocabulary
from ovd.pipeline.datasets.merging import MergedImage
from ovd.pipeline.datasets.problems import Problems
from ovd.pipeline.datasets.random_split import choose_validation_images
from ovd.pipeline.datasets.records import UNUSED

LEAKED = "leaked"  # the split of an image that would train, but shows a validation image's scene


class SplitSummary(NamedTuple):
    origin: str  # of the validation set, in words
    seed: int | None  # if ovd made a split
    leaked_count: int


def assign_splits(
    images: Sequence[MergedImage], vocabulary: Vocabulary, config: Ingest, problems: Problems
) -> SplitSummary:
    """Give each of `images` a split: train, val, test, UNUSED or LEAKED.

    Args:
        images: Their `split` is updated in place.
        vocabulary: Resolves the category names of the declared validation sources.
        config: The settings of the random split, for exports that declare no validation images.
        problems: Receives the notes and warnings.

    Returns:
        The validation set's origin, the random split's seed, and the count of paths left out of training as leaks.
    """
    images_by_export: dict[str, list[MergedImage]] = defaultdict(list)
    for image in images:
        if image.is_ground_truth and image.split != UNUSED:
            images_by_export[image.labels[0].source.export].append(image)
        elif image.annotations and image.split != UNUSED:
            image.split = "train"
    for export_images in images_by_export.values():
        if all(image.split != "val" for image in export_images):
            for image in export_images:
                image.split = "val" if image.split == "test" else image.split
    if images and all(image.split in ("val", "test", UNUSED) for image in images):
        problems.notes.append("No image is marked for training, so the given split is set aside.")
        for image in images:
            image.split = UNUSED if image.split == UNUSED else None

    val_sources = {labels.source for image in images if image.split == "val" for labels in image.annotations}
    scored_classes = {
        vocabulary[name].label for source in val_sources for name in source.categories.values() if name in vocabulary
    }
    # An export without a split leaves a given validation set alone, unless it brings classes that this cannot score.
    candidates = [
        image
        for export_images in images_by_export.values()
        if all(image.split != "val" for image in export_images)
        and any(box.label not in scored_classes for image in export_images for box in image.labels[0].boxes)
        for image in export_images
    ]
    candidates.sort(key=lambda image: image.file.path)
    random_split = choose_validation_images(candidates, config, problems)
    for image in random_split.val_images:
        image.split = "val"
    for image in images:
        image.split = image.split or "train"

    origins = sorted(source.name for source in val_sources)
    if random_split.val_images:
        origins.append(
            f"{len(random_split.val_images)} of {len(candidates)} labeled images, "
            f"chosen by a hash of their {config.split_by}"
        )
    leaked_count = _remove_leaks(images, set(random_split.val_images), problems)
    return SplitSummary(" and ".join(origins) or "none", random_split.seed, leaked_count)


def _remove_leaks(images: Sequence[MergedImage], chosen_images: set[MergedImage], problems: Problems) -> int:
    """Mark training images as LEAKED, and return how many paths that leaves out of training.

    `chosen_images` are the validation images that ovd chose. A split that the user declared loses only proven copies.
    """
    val_images = [image for image in images if image.split == "val"]
    train_images = [image for image in images if image.split == "train"] if val_images else []
    keys = related_images.get_copy_keys([image.file.path for image in (*val_images, *train_images)])
    val_copies = defaultdict(list)
    for image, key in zip(val_images, keys, strict=False):
        val_copies[key].append(image)
    val_hashes = {image.file.sha256 for image in val_images}
    val_videos = {related_images.get_video_key(image.file.path): image for image in val_images}

    leaked_paths = [path for image in val_images for path in _list_training_paths(image)]
    same_name_paths = []
    frame_paths = []
    for image, key in zip(train_images, keys[len(val_images) :], strict=True):
        copies = val_copies.get(key, []) if key else []
        video = related_images.get_video_key(image.file.path) if len(val_videos) > (None in val_videos) else None
        frames = [val_videos[video]] if video and video in val_videos else []
        is_chosen_scene = not image.is_ground_truth and not chosen_images.isdisjoint([*copies, *frames])
        if image.file.sha256 in val_hashes or is_chosen_scene or (copies and _resembles_any(image, copies)):
            image.split = LEAKED
            leaked_paths.append(image.file.path)
        elif copies:
            same_name_paths.append(image.file.path)
        elif frames and chosen_images.isdisjoint(frames):
            frame_paths.append(image.file.path)
    problems.add_warning("Images that show a validation image or its scene, and so are not trained on", leaked_paths)
    problems.add_warning(
        "Training images that are named as copies of a validation image; if they are, the declared split flatters "
        "the scores, so leave them out with --exclude",
        same_name_paths,
    )
    if frame_paths:
        problems.notes.append(
            f"{len(frame_paths)} training images, such as {frame_paths[0]}, are named as frames of a video that the "
            f"declared split also validates on."
        )
    return len(leaked_paths)


def _list_training_paths(val_image: MergedImage) -> list[str]:
    """Return where other sources would have trained on this image. A caption for it is no second use."""
    declared_splits = {labels.record.split for labels in val_image.labels}
    return [
        labels.file.path
        for labels in val_image.labels
        if "val" in declared_splits
        and labels.record.split in (None, "train")
        and (labels.file.path != val_image.file.path or labels.boxes)
    ]


def _resembles_any(image: MergedImage, others: Sequence[MergedImage]) -> bool:
    thumbnails = related_images.normalize_thumbnails([other.file.thumbnail for other in (image, *others[:16])])
    correlations = related_images.compute_correlation(thumbnails[:1], thumbnails[1:], any_rotation=True)
    return bool(correlations.max() > related_images.NEIGHBOR_CORRELATION)
