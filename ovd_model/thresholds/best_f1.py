"""Chooses score thresholds from matched detections, by F1."""

from collections.abc import Mapping

import numpy as np

MIN_THRESHOLD = 0.01
CANDIDATE_THRESHOLDS = np.arange(MIN_THRESHOLD, 1, 0.001).round(3)
F1_TOLERANCE = 0.02  # relative to the best F1
# Among the thresholds within the tolerance. It is below the median, because objects score lower in new images.
THRESHOLD_QUANTILE = 1 / 3
MIN_CLASS_OBJECTS = 5  # a class with fewer gets the pooled threshold


def choose_threshold(scores: np.ndarray, is_match: np.ndarray, object_count: int) -> float | None:
    """Return a threshold whose F1 is within `F1_TOLERANCE` of the best, or None if the best is 0.

    Args:
        scores: [N], from 0 to 1, in any order. A detection counts if it scores above the threshold.
        is_match: [N], true for the true positives.
        object_count: the number of objects, detected or not.
    """
    true_positive_counts = _count_scores_above_candidates(scores[is_match])
    if not true_positive_counts.any():
        return None
    f1 = 2 * true_positive_counts / (_count_scores_above_candidates(scores) + object_count)
    near_best = CANDIDATE_THRESHOLDS[f1 >= (1 - F1_TOLERANCE) * f1.max()]
    return float(np.quantile(near_best, THRESHOLD_QUANTILE, method="lower"))


def choose_class_thresholds(
    scores: np.ndarray, is_match: np.ndarray, class_indices: np.ndarray, object_counts: Mapping[int, int]
) -> dict[int, float]:
    """Return thresholds by class index. A class that has objects and no true positive is omitted.

    Args:
        scores: [N], from 0 to 1.
        is_match: [N], true for the true positives.
        class_indices: [N], each a key of `object_counts`.
        object_counts: by class index, for every class that needs a threshold. A count may be 0.
    """
    pooled_threshold = choose_threshold(scores, is_match, sum(object_counts.values()))
    thresholds = {}
    for class_index, object_count in object_counts.items():
        is_of_class = class_indices == class_index
        threshold = choose_threshold(scores[is_of_class], is_match[is_of_class], object_count)
        if object_count and threshold is None:
            continue
        if object_count < MIN_CLASS_OBJECTS:
            threshold = pooled_threshold
        if threshold is not None:
            thresholds[class_index] = threshold
    return thresholds


def _count_scores_above_candidates(scores: np.ndarray) -> np.ndarray:
    return len(scores) - np.searchsorted(np.sort(scores), CANDIDATE_THRESHOLDS, side="right")
