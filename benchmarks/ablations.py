"""`make ablations [ONLY=checks]`: trains rows on the demo with three seeds, for a table of docs/results.md."""

import contextlib
import importlib
import shutil
import sys
import tempfile
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from benchmarks.table import RESULTS_PATH, describe_model_environment, format_line, format_table, write_section
from ovd.pipeline.config import presets, reader
from ovd.pipeline.config.schema import Settings
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.hardware import select_detector_hardware
from ovd.pipeline.runtime.memory import keep_freed_memory
from ovd.pipeline.runtime.startup import configure_logging
from ovd_model.inference.validation_set import ValidationSet
from ovd_model.serialization.loading import load_detector
from ovd_model.serialization.model_directory import read_model

SEEDS = (0, 1, 2)
FROM_BASE = {"train_final.parent": "base", "train_final.transfer": False}
ROWS: dict[str, dict[str, Any]] = {
    "Base classes only": {"train_final.parent": "base", "train_final.steps": 0},
    "RKD": {"train_final.steps": 0},
    "PIS": FROM_BASE | {"train_final.rkd": False},
    "RKD + PIS": FROM_BASE,
    "The same from `rkd`": {"train_final.transfer": False},
    "+ weight transfer (OC-OVD)": {},
    "+ CD": {"cake.enabled": True, "cake.rpn.enabled": False, "cake.bank.enabled": False},
    "+ CG-RPN (CAKE)": {"cake.enabled": True},
    "The same with an empty bank": {"cake.enabled": True, "cake.bank.enabled": False},
}
LONG = {"train_final.steps": 800}
CHECKS: dict[str, dict[str, Any]] = {
    "800 steps without transfer": ROWS["The same from `rkd`"] | LONG,
    "800 steps of OC-OVD": LONG,
    "800 steps of CAKE": ROWS["+ CG-RPN (CAKE)"] | LONG,
    "+ CD at the paper's ratio to L_1": ROWS["+ CD"] | {"cake.lambda2": 5.0},
    "CAKE with `cake.lambda2` = 1": ROWS["+ CG-RPN (CAKE)"] | {"cake.lambda2": 1.0},
}
TABLES = {"demo": ROWS, "checks": CHECKS}  # by their section of docs/results.md
COLUMNS = {
    "ap50_novel": "Novel AP50",
    "ap50_base": "Base AP50",
    "novel_at_10": "Novel recall, best 10",
    "novel_at_100": "Novel recall, best 100",
}

type Metrics = dict[str, Any]


def get_worker_thread_count() -> int:
    return max(torch.get_num_threads() // len(SEEDS), 1)


def measure_variant(table: str, seed: int) -> list[tuple[str, Metrics]]:
    """Return each row's metrics, from a copy of the labels in the working directory. The seeds run concurrently."""
    keep_freed_memory()
    torch.set_num_threads(get_worker_thread_count())
    results = []
    with contextlib.chdir(shutil.copytree("data", Path(str(seed), "data")).parent):
        run_stages({"seed": seed}, "train_base train_rkd")
        for name, row in TABLES[table].items():
            results.append((name, score_model(run_stages({"seed": seed} | row, "train_final"))))
            print(f"Seed {seed}, {name}: {results[-1][1]}", flush=True)
    return results


def run_stages(changes: dict[str, Any], stages: str, preset: str = "demo") -> Settings:
    configure_logging()
    layout.PARAMS.write_text(presets.render_preset(preset, changes))
    settings = reader.load_settings(layout.PARAMS)
    for stage in stages.split():
        importlib.import_module(f"ovd.stages.{stage}").run(settings)
    return settings


def score_model(settings: Settings) -> Metrics:
    model = read_model(layout.MODELS / "final")
    validation = ValidationSet.from_manifest(settings)
    predictions = validation.run_detector(
        load_detector(model, select_detector_hardware()), model.config, title="evaluate"
    )
    return validation.evaluator.compute_metrics(predictions.detections, None)[1] | validation.compute_rpn_recall(
        predictions
    )


def format_ablation_table(
    names: Iterable[str], headings: dict[str, str], results: list[tuple[str, Metrics]], *, thread_count: int
) -> str:
    """Return a Markdown table of the mean and the range of each metric, and the hardware below it.

    Args:
        names: The variants, one for each row.
        headings: The heading of each metric's column, by its key.
        results: A variant's name and its metrics, for each run.
        thread_count: The CPU threads of one run.
    """
    lines = []
    for name in names:
        columns = ([metrics[key] for variant, metrics in results if variant == name] for key in headings)
        lines.append(format_line([name, *map(_format_cell, columns)]))
    environment = describe_model_environment(uses_int8=True, thread_count=thread_count)
    table = format_table(["Variant", *headings.values()], lines)
    return f"{table}\n\nMeasured on {environment.hardware}, in {environment.precision}."


def _format_cell(seen: list[float]) -> str:
    return f"{fmean(seen):.1f}" + f" ({min(seen):.1f}–{max(seen):.1f})" * (len(seen) > 1)


if __name__ == "__main__":
    if sys.argv[1:] not in ([], ["checks"]):
        sys.exit("ONLY can be `checks` or `quick`, or left out.")
    table = "checks" if sys.argv[1:] else "demo"
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        run_stages({}, "ingest tag embed_text propose embed_regions")
        with ProcessPoolExecutor(len(SEEDS), get_context("spawn")) as pool:
            measured = [result for results in pool.map(partial(measure_variant, table), SEEDS) for result in results]
    markdown = format_ablation_table(TABLES[table], COLUMNS, measured, thread_count=get_worker_thread_count())
    write_section(RESULTS_PATH, table, markdown)
    print(f"Wrote the table to {RESULTS_PATH}.")
