"""Warns when the last stage that trained was still improving, from the stored metrics and loss histories."""

import json
import math
from collections.abc import Mapping, Sequence
from statistics import fmean, variance

from ovd.pipeline.config.schema import Settings, Train
from ovd.pipeline.reporting.recommendation import Metrics
from ovd.pipeline.runtime import layout

METRIC_TITLES = {"ap50_base": "base AP50", "ap50_all": "all AP50"}  # the first that both models have is compared
MIN_AP50_GAIN = 3.0  # points
MIN_RELATIVE_AP50_GAIN = 0.1
DETECTION_TERMS = ("rpn_cls", "rpn_loc", "cls", "box")
# Between the two halves of the last third of the steps.
MIN_RELATIVE_LOSS_DROP = 0.05
MIN_STANDARD_ERRORS = 2.0
MIN_RECORDS_PER_HALF = 4

type LossRecords = Sequence[Mapping[str, float | None]]  # the content of `losses.json`


def read_loss_records() -> dict[str, LossRecords]:
    """Return the content of each model's `losses.json`, by model name."""
    return {name: json.loads((layout.MODELS / name / "losses.json").read_bytes()) for name in layout.MODEL_NAMES}


def describe_unconverged_training(
    settings: Settings, metrics: Metrics, loss_records: Mapping[str, LossRecords]
) -> str | None:
    """Return the evidence that training ended early and the setting to raise, or None without such evidence.

    The evidence is the gain of the last trained model over its trained parent, or its loss if no such gain is measured.

    Args:
        settings: Gives the parent of `final`, and whether each stage's steps are in epochs.
        metrics: The content of `metrics.json`.
        loss_records: The result of `read_loss_records`.
    """
    lineage = ("base", "rkd", "final") if settings.train_final.parent == "rkd" else ("base", "final")
    trained_names = [name for name in lineage if loss_records[name][-1]["step"]]
    if not trained_names:
        return None
    *ancestor_names, model_name = trained_names
    records = loss_records[model_name]
    step_count = int(records[-1]["step"] or 0)
    compared_names = trained_names[-2:]
    metric_keys = [key for key in METRIC_TITLES if all(metrics[name].get(key) is not None for name in compared_names)]
    if ancestor_names and metric_keys:
        evidence = _describe_score_gain(metrics, metric_keys[0], ancestor_names[-1], model_name)
    else:
        evidence = _describe_loss_drop(records, step_count, model_name)
    if evidence is None:
        return None
    # The parent too, because the gain over it shrinks only as both converge.
    changes = [_describe_step_setting(settings, name, loss_records[name]) for name in reversed(compared_names)]
    return f"{evidence} More steps may help: raise {', and '.join(changes)}."


def _describe_step_setting(settings: Settings, model_name: str, records: LossRecords) -> str:
    train_config: Train = getattr(settings, f"train_{model_name}")
    setting = "steps" if isinstance(train_config.steps, int) else "min_steps"
    return f"train_{model_name}.{setting} above {records[-1]['step']:.0f}"


def _describe_score_gain(metrics: Metrics, key: str, parent_name: str, model_name: str) -> str | None:
    parent_score = metrics[parent_name][key]
    score = metrics[model_name][key]
    if score - parent_score <= max(MIN_AP50_GAIN, MIN_RELATIVE_AP50_GAIN * parent_score):
        return None
    return (
        f"On the validation set, {METRIC_TITLES[key]} rose from {parent_score:.1f} ({parent_name}) "
        f"to {score:.1f} ({model_name}) in the last stage that trained."
    )


def _describe_loss_drop(records: LossRecords, step_count: int, model_name: str) -> str | None:
    losses = [
        sum(record.get(term) or 0 for term in DETECTION_TERMS)
        for record in records
        if 3 * (record["step"] or 0) > 2 * step_count and any(record.get(term) for term in DETECTION_TERMS)
    ]
    half_length = len(losses) // 2
    if half_length < MIN_RECORDS_PER_HALF:
        return None
    earlier = losses[:half_length]
    later = losses[-half_length:]
    standard_error = math.sqrt((variance(earlier) + variance(later)) / half_length)
    min_drop = max(MIN_RELATIVE_LOSS_DROP * fmean(earlier), MIN_STANDARD_ERRORS * standard_error)
    if fmean(earlier) - fmean(later) <= min_drop:
        return None
    return (
        f"The detection loss of {model_name} fell from {fmean(earlier):.3g} to {fmean(later):.3g} within the last "
        "third of its steps. This is training loss: no validation score compares it with a trained parent."
    )
