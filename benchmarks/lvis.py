"""What LVIS's 1,203 classes cost: in a step and a prediction of Mask R-CNN, beside 80, and in evaluation."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from benchmarks import workload
from benchmarks.table import Row
from ovd_model.data.training_set import TrainingSet
from ovd_model.inference.prediction import predict_images
from ovd_model.inference.validation_set import Predictions, ValidationSet
from ovd_model.serialization.released import LVIS_BIAS
from pipeline.config import presets, reader
from pipeline.datasets import reading
from pipeline.evaluation import scored_set
from pipeline.evaluation.box_tables import DetectionTable
from pipeline.evaluation.evaluator import DetectionEvaluator
from pipeline.images import masks
from pipeline.runtime import layout
from pipeline.storage import manifest
from stages import evaluate

ARCHITECTURE = replace(workload.FPN, mask_channels=256, logit_bias=LVIS_BIAS)
FEW = 80
MANY = 1203
IMAGES = 20_000
DETECTIONS = 300
BOXES = 12
SCALE = 4  # of 160×120
EVALUATE = "evaluate --data lvis_val.json --predictions found.json"
ROUNDS = {"cpu": (3, 1), "cuda": (7, 10)}


def run(scratch: Path) -> list[Row]:
    data = workload.create_dataset(scratch)
    rows = []
    for work, measure in (("A box step of Mask R-CNN", _time_step), ("Predicting its boxes", _time_prediction)):
        few, many = (workload.run_in_subprocess(measure, data, classes) for classes in (FEW, MANY))
        print(f"{work}: {MANY} classes add {many / few - 1:.1%}", flush=True)
        rows.append(Row(f"{work} with {MANY:,} classes", f"the same with {FEW}", few, many))
    workload.run_in_subprocess(_write_files, scratch)
    commands = {
        "`ovd evaluate --predictions`": ["from stages.cli import main; main()", *EVALUATE.split()],
        "The stage, for three models": ["from benchmarks.lvis import run_stage_scoring as score; score()"],
    }
    print(f"Scoring boxes and masks of {IMAGES} images with {DETECTIONS} detections each:", flush=True)
    for title, command in commands.items():
        start = time.perf_counter()
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
        process = subprocess.Popen([sys.executable, "-c", *command], cwd=scratch, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        print(f"{title}: {time.perf_counter() - start:.0f} s, and {usage.ru_maxrss / 1e6:.1f} GB at most", flush=True)
    return rows


def run_stage_scoring() -> None:
    """From what `ValidationSet.run_detector` would have kept of the same detections."""
    tables = scored_set.build_scored_set(
        reading.read_dataset(Path(), presets.get_default_ingest(only="lvis_val.json"), with_masks=True),
        None,
        needs_images=False,
    ).tables
    manifest.write(layout.MANIFEST, {"classes": tables["classes"]}, {}, {})
    ground_truth = DetectionEvaluator(tables)
    _, results_list = generate_annotations(images=IMAGES, classes=MANY, detections=DETECTIONS, seed=0, scale=SCALE)
    kept = []
    for selected in batched(results_list, 100 * DETECTIONS):
        rows = [
            [ground_truth.image_index[f"{r['image_id']}.jpg"], *r["bbox"], r["score"], r["category_id"] - 1]
            for r in selected
        ]
        kept.append(np.array(rows)[ground_truth.find_evaluated_rows(DetectionTable.from_array(rows))])
    detections = np.concatenate(kept)
    packed = f"[{','.join([_encode_mask()] * len(detections))}]".encode()
    findings = {
        name: Predictions(
            DetectionTable.from_array(detections.copy()), encoded_masks=np.frombuffer(packed, np.uint8).copy()
        )
        for name in layout.MODEL_NAMES
    }
    del packed
    validation = ValidationSet(tables, Path(), ground_truth, score_threshold=0, max_detections=DETECTIONS)
    evaluate._write_scores(reader.load(layout.PRESETS / "demo.yaml"), validation, findings)


def _encode_mask() -> str:
    return json.dumps(
        masks.encode(masks.decode(masks.as_rle("[[80, 80, 190, 120, 120, 260]]", 120 * SCALE, 160 * SCALE)))
    )


def _time_step(data: TrainingSet, classes: int) -> float:
    detector = workload.build_detector(ARCHITECTURE, classes=classes)
    counts = torch.ones(classes, device=detector.device)
    triangles = [json.dumps([[x1, y1, x2, y1, x1, y2]]) for x1, y1, x2, y2 in data.ground_truth.boxes.tolist()]
    batches = workload.generate_batches(
        TrainingSet(data.images, data.ground_truth, masks=pa.chunked_array([triangles])), ["box"]
    )
    losses = [workload.create_detection_loss(detector, federated_class_count=50, class_image_counts=counts)]
    rounds = ROUNDS[detector.device.type]
    return workload.time_training_step(detector, losses, batches, rounds=rounds) / workload.IMAGES


def _time_prediction(data: TrainingSet, classes: int) -> float:
    """Masks are left out of both sides. Their cost follows the distinct boxes, which random weights make arbitrary."""
    detector = workload.build_detector(replace(ARCHITECTURE, mask_channels=0), classes=classes).eval()
    results = predict_images(
        detector,
        list(data.images) * 100,
        resizer=workload.SIZES["box"][1],
        score_threshold=1e-4,
        max_detections=DETECTIONS,
    )
    return workload.time_call(lambda: next(results), (7, 1 if detector.device.type == "cpu" else 40))


def _write_files(directory: Path) -> None:
    """Every detection has the same mask."""
    ground_truth, results_list = generate_annotations(
        images=IMAGES, classes=MANY, detections=DETECTIONS, seed=0, scale=SCALE
    )
    for box in ground_truth["annotations"]:
        x, y, width, height = box["bbox"]
        box["segmentation"] = [[x, y, x + width, y, x, y + height]]
    (directory / "lvis_val.json").write_text(json.dumps(ground_truth))
    mask = _encode_mask()
    with (directory / "found.json").open("w") as file:
        for index, row in enumerate(results_list):
            file.write(f'{"," if index else "["}{json.dumps(row)[:-1]}, "segmentation": {mask}}}')
        file.write("]")


def generate_annotations(
    *, images: int, classes: int, detections: int, seed: int, scale: int = 1
) -> tuple[dict[str, Any], Iterator[dict[str, Any]]]:
    """An LVIS file, and results that are its boxes displaced, three in four with a random class."""
    rng = np.random.default_rng(seed)
    boxes = np.dstack([rng.uniform(0, 60, (images, BOXES, 2)), rng.uniform(8, 60, (images, BOXES, 2))]).round(2)
    boxes *= scale
    chosen = np.array([1 + rng.choice(classes, 10, replace=False) for _ in range(images)])  # 4 are there, and 6 are not
    labels = np.take_along_axis(chosen, rng.integers(4, size=(images, BOXES)), axis=1)
    ground_truth = {
        "categories": [{"id": n, "name": f"class {n}", "frequency": "rcf"[n % 3]} for n in range(1, classes + 1)],
        "images": [
            {"id": n, "file_name": f"{n}.jpg", "width": 160 * scale, "height": 120 * scale}
            | {"neg_category_ids": chosen[n, 4:].tolist(), "not_exhaustive_category_ids": labels[n, :1].tolist()}
            for n in range(images)
        ],
        "annotations": [
            {"id": 1 + n * BOXES + k, "image_id": n, "category_id": label, "bbox": box, "area": box[2] * box[3]}
            for n in range(images)
            for k, (label, box) in enumerate(zip(labels[n].tolist(), boxes[n].tolist(), strict=True))
        ],
    }

    def results_list() -> Iterator[dict[str, Any]]:
        for n in range(images):
            selected = rng.integers(BOXES, size=detections)
            error = rng.random(detections)
            moved = boxes[n, selected] * (1 + rng.uniform(-0.5, 0.5, (detections, 4)) * error[:, None])
            names = np.where(
                rng.random(detections) < 0.25, labels[n, selected], 1 + rng.integers(classes, size=detections)
            )
            scores = ((1 - error) * rng.random(detections)).round(7)
            for box, name, score in zip(moved.round(2).tolist(), names.tolist(), scores.tolist(), strict=True):
                yield {"image_id": n, "category_id": name, "bbox": box, "score": score}

    return ground_truth, results_list()
