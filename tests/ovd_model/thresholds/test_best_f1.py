import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ovd_model.thresholds.best_f1 import CANDIDATE_THRESHOLDS, choose_class_thresholds, choose_threshold


@given(st.lists(st.tuples(st.integers(0, 50), st.booleans()), max_size=60), st.integers(0, 5))
def test_choose_threshold_is_near_the_brute_force_best_f1(rows, missed_count):
    detections = [(level / 50, is_match) for level, is_match in rows]
    object_count = missed_count + sum(is_match for _, is_match in detections)

    def compute_f1(threshold):
        kept = [is_match for score, is_match in detections if score > threshold]
        return 2 * sum(kept) / max(len(kept) + object_count, 1)

    best_f1 = max(compute_f1(threshold) for threshold in [0.01, *(score for score, _ in detections if score)])
    scores, is_match = np.array(detections).reshape(-1, 2).T
    actual = choose_threshold(scores, is_match.astype(bool), object_count)
    assert (actual is None) == (best_f1 == 0)
    if actual is not None:
        assert actual in CANDIDATE_THRESHOLDS and compute_f1(actual) >= 0.98 * best_f1
    assert choose_threshold(scores[::-1], is_match[::-1].astype(bool), object_count) == actual


def test_choose_threshold_is_in_the_lower_half_of_a_flat_range():
    assert choose_threshold(np.array([0.8, 0.2]), np.array([True, False]), 1) == pytest.approx(0.4, abs=0.002)


def test_choose_class_thresholds_pools_rare_classes_and_omits_undetected_ones():
    rows = [(0.8, 1, 0)] * 5 + [(0.2, 0, 0)] + [(0.1, 1, 1)] * 5 + [(0.9, 1, 2), (0.05, 0, 3), (0.05, 0, 4)]
    scores, is_match, class_indices = np.array(rows).T
    actual = choose_class_thresholds(scores, is_match.astype(bool), class_indices, {0: 5, 1: 5, 2: 1, 3: 5, 4: 1, 5: 0})
    assert actual == pytest.approx({0: 0.4, 1: 0.04, 2: 0.066, 5: 0.066}, abs=0.002)
