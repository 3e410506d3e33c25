"""`metrics.json` as tables and sentences, for the terminal and the report."""

import io
import json
import sys
from collections.abc import Mapping

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ovd.pipeline.reporting.recommendation import Metrics, describe_recommendation, is_measured
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.storage import shards

COLUMNS = {"ap50_novel": "Novel AP50", "ap50_base": "Base AP50", "ap50_all": "All AP50", "ap": "AP"}
COLUMNS |= {f"ap_{group}": f"AP{group}" for group in "rcf"} | {"mask_ap": "Mask AP"}
COLUMNS |= {f"mask_ap_{group}": f"Mask AP{group}" for group in "rcf"}


def read_metrics() -> Metrics:
    """Return the content of the project's `metrics.json`, or raise an InputError if there is none."""
    if not layout.METRICS.is_file():
        raise InputError(f"There is no {layout.METRICS} yet. Run `dvc repro`.")
    metrics: Metrics = json.loads(layout.METRICS.read_bytes())
    return metrics


def format_percent(value: float | None) -> str:
    """Return `value` with one decimal, or a dash if it was not measured."""
    return "–" if value is None else f"{value:.1f}"


def build_rows(metrics: Metrics, columns: Mapping[str, str] = COLUMNS) -> list[list[str]]:
    """Return a header and a row of formatted scores for each model in `metrics`.

    `columns` maps keys to titles; keys that no model has are omitted.
    """
    titles = {key: title for key, title in columns.items() if any(key in scores for scores in metrics.values())}
    body = [[name, *(format_percent(scores.get(key)) for key in titles)] for name, scores in metrics.items()]
    return [["Model", *titles.values()], *body]


def format_table(metrics: Metrics) -> str:
    """Return the scores in `metrics` as a plain-text table, which is never wrapped or cropped."""
    header, *body = build_rows(metrics)
    table = Table(box=None, pad_edge=False)
    for index, title in enumerate(header):
        table.add_column(title, justify="right" if index else "left")
    for row in body:
        table.add_row(*map(Text, row))  # a model's name can be a user's file name, so it is not markup
    buffer = io.StringIO()
    Console(file=buffer, width=sys.maxsize, color_system=None, force_jupyter=False).print(table)
    return buffer.getvalue().rstrip("\n")


def describe_teachers(metrics: Metrics) -> list[str]:
    """Return sentences that name the teachers, as one that saw the novel classes' boxes raises the scores.

    The teacher row is described only if `metrics` has one. A sentence is omitted if its source file is absent, as
    after `dvc pull` of the results alone.
    """
    sentences = []
    if "teacher" in metrics and (layout.PROPOSALS / shards.INDEX).is_file():
        sentences.append(f"The teacher row is {shards.read_provenance(layout.PROPOSALS)['model']} by itself.")
    model_file = layout.MODELS / "final/model.json"
    if model_file.is_file():
        model_config = json.loads(model_file.read_bytes())
        proposer = model_config["proposer"]
        supervision = f"with boxes from {proposer}" if proposer else "without a teacher's boxes"
        sentences.append(
            f"final was trained {supervision}, and embeds class names with {model_config['text']['model']}."
        )
    return sentences


def format_results() -> str:
    """Return the project's scores, the model to use and the report's path, as `ovd results` prints them."""
    metrics = read_metrics()
    lines = ["AP cannot be measured: there is no validation box."]
    if is_measured(metrics):
        lines = [format_table(metrics), f"Validation set: {metrics['final'].get('validation', 'not recorded')}."]
    lines += describe_teachers(metrics)
    lines += describe_recommendation(metrics)
    has_report = layout.REPORT.is_file()
    lines.append(f"Report: {layout.REPORT.resolve()}" if has_report else "There is no report yet. Run `dvc repro`.")
    return "\n".join(lines)
