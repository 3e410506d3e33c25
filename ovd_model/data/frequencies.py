"""Class frequencies, and LVIS's repeat factors (Gupta et al., 2019)."""

import numpy as np

from ovd_model.data.training_set import BoxSet


def count_images_per_class(boxes: BoxSet, class_count: int) -> np.ndarray:
    """Return the [class_count] counts n_c of the images that have a box of each class in `boxes`."""
    return np.bincount(np.unique(boxes.image_indices * class_count + boxes.labels) % class_count, minlength=class_count)


def compute_repeat_factors(boxes: BoxSet, *, image_count: int, class_count: int, threshold: float) -> np.ndarray:
    """Compute each image's repeat factor, the largest max(1, √(threshold / f_c)) of its classes.

    Args:
        boxes: boxes whose labels are class indices. f_c is n_c as a fraction of the images that have a box.
        image_count: the number of images, including those without a box.
        class_count: the number of classes.
        threshold: the frequency f_c below which a class's images are repeated.

    Returns:
        [image_count] factors, 1 for an image without a box.
    """
    frequencies = count_images_per_class(boxes, class_count) / max(len(boxes.get_annotated_images()), 1)
    factors = np.ones(image_count)
    np.maximum.at(factors, boxes.image_indices, np.sqrt(threshold / frequencies[boxes.labels]))
    return factors
