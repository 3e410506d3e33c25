"""Selects the training images on which thresholds are chosen."""

import numpy as np

from ovd_model.data.training_set import BoxSet

TARGET_CLASS_BOXES = 20  # once every class has this many, the remaining images are drawn uniformly


def select_images(boxes: BoxSet, candidate_indices: np.ndarray, max_count: int) -> list[int]:
    """Return up to `max_count` ascending image indices, which depend on the arguments alone.

    The class with the fewest boxes in the sample adds the next image, and the rarest class in a tie.

    Args:
        boxes: labeled with class indices, and only in the images of `candidate_indices`.
        candidate_indices: the ascending indices of the images to select from.
        max_count: the maximum number of images.
    """
    if len(candidate_indices) <= max_count:
        return candidate_indices.tolist()
    generator = np.random.RandomState(0)  # unlike a `Generator`, its stream is the same in every NumPy version
    box_order = generator.permutation(len(boxes.labels))
    shuffled_classes = boxes.labels[box_order]
    shuffled_images = boxes.image_indices[box_order]
    total_counts = np.bincount(boxes.labels)
    target_counts = total_counts.clip(max=TARGET_CLASS_BOXES)
    sample_counts = np.zeros_like(total_counts)
    selected: set[int] = set()
    while len(selected) < max_count and (sample_counts < target_counts).any():
        class_index = np.lexsort((total_counts, sample_counts, sample_counts >= target_counts))[0]
        image_index = next(
            int(index) for index in shuffled_images[shuffled_classes == class_index] if index not in selected
        )
        selected.add(image_index)
        _, class_indices = boxes[image_index]
        np.add.at(sample_counts, class_indices, 1)
    remaining_indices = generator.permutation(np.setdiff1d(candidate_indices, list(selected)))
    return sorted([*selected, *remaining_indices[: max_count - len(selected)].tolist()])
