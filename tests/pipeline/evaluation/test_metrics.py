import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.evaluate import evaluate_with_pycocotools, generate_detections, score_arrays
from ovd.pipeline.evaluation.box_tables import DetectionTable, GroundTruthTable
from ovd.pipeline.evaluation.metrics import compute_class_ap

ROLES = ["base", "base", "novel", "novel"]


def make_box(label, x, side=10, crowd=0):
    return [0, x, 0, side, side, side * side, label, crowd]


def make_detection(label, x, score):
    return [0, x, 0, 10, 10, score, label]


GROUND_TRUTH = [make_box(0, 0), make_box(1, 20), make_box(2, 40)]


def summarize(ground_truth, detections):
    return score_arrays(np.array(ground_truth, float), np.array(detections, float), images=1, classes=4).summarize(
        ROLES
    )


def test_compute_class_ap_matches_a_worked_example():
    # Class 0 is exact. Class 1 follows a false alarm, so its precision is 1/2. Class 2 has IoU 2/3, which passes
    # four of the ten thresholds. Class 3 has nothing to find and counts nowhere.
    detections = [
        make_detection(0, 0, 0.9),
        make_detection(1, 70, 0.9),
        make_detection(1, 20, 0.8),
        make_detection(2, 42, 0.5),
    ]
    expected = {"ap50_novel": 100, "ap50_base": 75, "ap50_all": 83.33, "ap": 63.33}
    assert summarize(GROUND_TRUTH, [*detections, make_detection(3, 0, 1)]) == expected


def test_compute_class_ap_ignores_detections_inside_a_crowd():
    crowd = make_box(0, 50, side=40, crowd=1)
    assert (
        summarize([make_box(0, 0), crowd], [make_detection(0, 60, 0.9), make_detection(0, 0, 0.5)])["ap50_base"] == 100
    )


def test_compute_class_ap_is_zero_without_detections_and_null_without_boxes():
    assert set(summarize(GROUND_TRUTH, []).values()) == {0}
    assert summarize(GROUND_TRUTH[:2], [])["ap50_novel"] is None
    assert set(summarize([], []).values()) == {None}


@given(st.integers(0, 999), st.integers(1, 12), st.integers(1, 4), st.sampled_from([1, 20, 150]), st.booleans())
def test_compute_class_ap_matches_pycocotools(seed, images, classes, each, ties):
    ground_truth, detections = generate_detections(images=images, classes=classes, detections=each, seed=seed)
    if ties:
        detections[:, 5] = detections[:, 5].round(1)
    actual, expected = (
        f(ground_truth, detections, images=images, classes=classes + 1)
        for f in (score_arrays, evaluate_with_pycocotools)
    )
    np.testing.assert_allclose([actual.ap50, actual.ap], [expected.ap50, expected.ap], atol=1e-9)


def test_compute_class_ap_matches_the_cocoapi_example(real_data):
    directory = real_data / "formats/cocoapi-results"
    document = json.loads((directory / "instances_val2014_100.json").read_bytes())
    results = json.loads((directory / "instances_val2014_fakebbox100_results.json").read_bytes())
    index = {
        image: image_index for image_index, image in enumerate(sorted(image["id"] for image in document["images"]))
    }
    ground_truth = [
        [index[a["image_id"]], *a["bbox"], a["area"], a["category_id"], a["iscrowd"]] for a in document["annotations"]
    ]
    detections = [[index[a["image_id"]], *a["bbox"], a["score"], a["category_id"]] for a in results]
    scores = score_arrays(np.array(ground_truth), np.array(detections), images=len(index), classes=91).summarize(
        ["base"] * 91
    )
    assert (scores["ap"], scores["ap50_all"]) == pytest.approx((50.5, 69.7), abs=0.05)


@pytest.mark.parametrize(
    ("detection_xs", "ap50", "ap"),
    [
        ([0], 100, 100),  # the difficult object is no false negative
        ([3, 3, 0], 100, 100),  # any number of detections of it are ignored
        ([2, 0], 100, 85),  # at IoU 2/3 with the easy box and 9/11 with the difficult one, it is ignored up to 0.8
        ([2], 0, 0),  # and is no true positive, because the difficult box overlaps it more
        ([60, 0], 50, 50),
    ],
)
def test_compute_class_ap_ignores_difficult_objects(detection_xs, ap50, ap):
    ground_truth = replace(
        GroundTruthTable.from_array([make_box(0, 0), make_box(0, 3)]), is_difficult=np.array([False, True])
    )
    detections = DetectionTable.from_array(
        [make_detection(0, x, 1 / rank) for rank, x in enumerate(detection_xs, start=1)]
    )
    actual = compute_class_ap(ground_truth, detections, image_count=1, class_count=1)
    assert (actual.ap50[0], actual.ap[0]) == pytest.approx((ap50, ap))


@given(st.integers(0, 999))
def test_compute_class_ap_is_unchanged_by_a_distant_difficult_object(seed):
    rows, detections = generate_detections(images=2, classes=2, detections=10, seed=seed)
    ground_truth = GroundTruthTable.from_array([*rows, make_box(0, 5000)])
    ground_truth.is_difficult[-1] = True
    with_difficult = DetectionTable.from_array([*detections, make_detection(0, 5000, 1)])
    actual = compute_class_ap(ground_truth, with_difficult, image_count=2, class_count=2)
    np.testing.assert_allclose(actual.ap, score_arrays(rows, detections, images=2, classes=2).ap)
