"""`make ablations ONLY=quick`: `quick` on coco-mini with one ingredient changed at a time, for docs/results.md.

The teacher's answers and the backbone's features are kept in this project's `.ovd/`, so a second run is short.
"""

import contextlib
import os
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.ablations import Metrics, format_ablation_table, run_stages
from benchmarks.table import RESULTS_PATH, write_section
from ovd.pipeline.evaluation import metrics
from ovd.pipeline.evaluation.box_tables import DetectionTable
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.hardware import select_detector_hardware
from ovd.pipeline.runtime.memory import keep_freed_memory
from ovd.pipeline.vocabulary import ov_coco
from ovd_model.inference.feature_cache import enable_feature_cache
from ovd_model.inference.teacher_scores import compute_teacher_detections
from ovd_model.inference.validation_set import ValidationSet
from ovd_model.serialization.loading import load_detector
from ovd_model.serialization.model_directory import read_model

ROOT = Path(__file__).parents[1]
ALL_BOXES = Path("data/all_val_boxes")  # the manifest has none of the unscored classes
TEACHER = "The teacher"
ROWS: dict[str, dict[str, Any]] = {
    "`quick`": {},
    "`train_final.dense=false`": {"train_final.dense": False},
    "`model.box_voting=false`": {"model.box_voting": False},
    "`detection_loss=sampled`": {"detection_loss": "sampled"},
    "`optimiser=sgd`, at an lr of 0.02": {"optimiser": "sgd", "train_base.lr": 0.02, "train_final.lr": 0.02},
    "`embed_text.prompt` of the bare name": {"embed_text.prompt": "{name}"},
    "`embed_text.encoder=clip`": {"embed_text.encoder": "clip"},
    "No training": {"train_base.steps": 0, "train_final.steps": 0},
}
REPEATED = list(ROWS)[:2]
SEEDS = (0, 1, 2)
COLUMNS = {"ap50_novel": "Novel AP50", "ap50_base": "Base AP50", "ap50_unseen": "Unseen AP50", "ap": "AP"}


def evaluate_on_coco_mini() -> dict[str, Any]:
    directory = os.environ.get("OVD_TEST_DATA") or sys.exit("Set OVD_TEST_DATA to a directory that holds coco-mini.")
    data = str(Path(directory, "coco-mini").resolve())
    return {"paths.data": data, "ingest.novel": ov_coco.NOVEL, "ingest.unscored": ov_coco.UNSCORED}


def measure_variant(data: dict[str, Any], name: str, seed: int) -> tuple[str, Metrics]:
    """From a copy of the labels in the current directory, on one core."""
    keep_freed_memory()
    torch.set_num_threads(1)
    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.chdir(shutil.copytree("data", Path(directory, "data")).parent),
    ):
        settings = run_stages(
            data | ROWS[name] | {"seed": seed}, "embed_text train_base relabel train_rkd train_final", "quick"
        )
        model = read_model(layout.MODELS / "final")
        validation = ValidationSet.from_manifest(settings, ALL_BOXES)
        predictions = validation.run_detector(
            enable_feature_cache(load_detector(model, select_detector_hardware()), model.config),
            model.config,
            title=name,
        )
    metrics = score_detections(validation, predictions.detections)
    print(f"Seed {seed}, {name}: {metrics}", flush=True)
    return name, metrics


def score_detections(validation: ValidationSet, detections: DetectionTable) -> Metrics:
    ap = validation.evaluator.compute_box_ap(detections)
    roles = list(validation.roles.values())
    return ap.summarize(roles) | {"ap50_unseen": metrics.compute_mean(ap.ap50[np.array(roles) == "unscored"])}


def main() -> None:
    os.environ.setdefault("DVC_ROOT", str(ROOT))
    data = evaluate_on_coco_mini()
    runs = [(name, seed) for name in ROWS for seed in (SEEDS if name in REPEATED else [0])]
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        run_stages(data | {"ingest.novel": ov_coco.NOVEL + ov_coco.UNSCORED, "ingest.unscored": []}, "ingest", "quick")
        (layout.MANIFEST / "val_boxes").rename(ALL_BOXES)
        settings = run_stages(data, "ingest tag propose", "quick")
        validation = ValidationSet.from_manifest(settings, ALL_BOXES)
        results = [(TEACHER, score_detections(validation, compute_teacher_detections(settings, validation)))]
        with ProcessPoolExecutor(min(torch.get_num_threads(), 4), get_context("spawn")) as pool:
            results += pool.map(measure_variant, [data] * len(runs), *zip(*runs, strict=True))
    write_section(RESULTS_PATH, "quick", format_ablation_table([TEACHER, *ROWS], COLUMNS, results, thread_count=1))
    print(f"Wrote the table to {RESULTS_PATH}.")


if __name__ == "__main__":
    main()
