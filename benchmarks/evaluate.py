"""Scoring 5,000 images with 100 detections each, beside pycocotools."""

import contextlib
import io
import time
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from benchmarks.table import Row
from ovd.pipeline.evaluation.box_tables import DetectionTable, GroundTruthTable
from ovd.pipeline.evaluation.metrics import ClassAp, compute_class_ap

IMAGES = 5000
CLASSES = 80
BOXES = 7
DETECTIONS = 100


def run(scratch: Path) -> list[Row]:
    ground_truth, detections = generate_detections(images=IMAGES, classes=CLASSES, detections=DETECTIONS, seed=0)
    seconds = []
    scores = []
    for score in (evaluate_with_pycocotools, score_arrays):
        start = time.perf_counter()
        scores.append(score(ground_truth, detections, images=IMAGES, classes=CLASSES))
        seconds.append((time.perf_counter() - start) / IMAGES)
    np.testing.assert_allclose(*([score.ap50, score.ap] for score in scores), atol=1e-9)
    return [Row("Scoring 100 detections an image", "pycocotools", *seconds)]


def generate_detections(*, images: int, classes: int, detections: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each detection is a box of its image, more or less displaced, and half of them have a random class."""
    rng = np.random.default_rng(seed)
    count = images * BOXES
    boxes = np.hstack([rng.uniform(0, 400, (count, 2)), np.exp(rng.uniform(2.5, 5.7, (count, 2)))])
    columns = [boxes, boxes[:, 2:].prod(axis=1), rng.integers(classes, size=count), rng.random(count) < 0.05]
    ground_truth = np.column_stack([np.arange(images).repeat(BOXES), *columns])

    predictions = ground_truth[
        np.arange(images).repeat(detections) * BOXES + rng.integers(BOXES, size=images * detections), :7
    ]
    error = rng.random(len(predictions))
    predictions[:, 1:5] += rng.uniform(-0.5, 0.5, (len(predictions), 4)) * error[:, None] * predictions[:, [3, 4, 3, 4]]
    predictions[:, 5] = (1 - error) * rng.random(len(predictions))
    predictions[:, 6] = np.where(
        rng.random(len(predictions)) < 0.5, predictions[:, 6], rng.integers(classes, size=len(predictions))
    )
    return ground_truth, predictions


def score_arrays(ground_truth: np.ndarray, detections: np.ndarray, *, images: int, classes: int) -> ClassAp:
    """`compute_class_ap` of arrays in the layout that pycocotools takes."""
    tables = GroundTruthTable.from_array(ground_truth), DetectionTable.from_array(detections)
    return compute_class_ap(*tables, image_count=images, class_count=classes)


def evaluate_with_pycocotools(
    ground_truth: np.ndarray, detections: np.ndarray, *, images: int, classes: int
) -> ClassAp:
    """`score_arrays`, by the usual calls."""
    with contextlib.redirect_stdout(io.StringIO()):
        reference = COCO()
        reference.dataset = {
            "info": {},
            "images": [{"id": index} for index in range(images)],
            "categories": [{"id": index} for index in range(classes)],
            "annotations": [
                {
                    "id": index,
                    "image_id": int(image),
                    "bbox": box,
                    "area": area,
                    "category_id": int(label),
                    "iscrowd": int(crowd),
                }
                for index, (image, *box, area, label, crowd) in enumerate(ground_truth.tolist(), start=1)
            ],
        }
        reference.createIndex()
        evaluation = COCOeval(reference, reference.loadRes(detections), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
    precision = evaluation.eval["precision"][:, :, :, 0, -1]
    precision = 100 * np.where(precision > -1, precision, np.nan)
    return ClassAp(ap50=precision[0].mean(axis=0), ap=precision.mean(axis=(0, 1)))
