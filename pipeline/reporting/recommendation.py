"""Chooses the model to use from the validation scores."""

from collections.abc import Mapping
from typing import Any

from ovd.pipeline.runtime import layout

NEAR_ZERO_AP50 = 5.0  # percent
MIN_RANKABLE_AP50 = 1.0  # percent; differences below it are noise
RELATIVE_TIE_MARGIN = 0.05  # novel AP50s within this fraction of the highest are a tie, which all AP50 decides
TIE_ORDER = ("final", "base", "rkd")  # the default model first; `rkd` is often a copy of `base`
METRIC_TITLES = {"ap50_novel": "novel AP50", "ap50_all": "all AP50"}

type Metrics = Mapping[str, Mapping[str, Any]]  # the content of `metrics.json`


def is_measured(metrics: Metrics) -> bool:
    """Return whether any class had a validation box, so that `metrics` has an `ap50_all` for `final`."""
    return metrics["final"].get("ap50_all") is not None


def choose_model(metrics: Metrics) -> str:
    """Return the name of the trained model in `metrics` with the best novel AP50, then the best all AP50.

    Without scores it is `final`.
    """
    names = [name for name in TIE_ORDER if name in metrics]
    best_novel_ap50 = max(_get_score(metrics, name, "ap50_novel") for name in names)
    if best_novel_ap50 >= MIN_RANKABLE_AP50:
        min_novel_ap50 = (1 - RELATIVE_TIE_MARGIN) * best_novel_ap50
        names = [name for name in names if _get_score(metrics, name, "ap50_novel") >= min_novel_ap50]
    return max(names, key=lambda name: (_get_score(metrics, name, "ap50_all"), _get_score(metrics, name, "ap50_novel")))


def describe_recommendation(metrics: Metrics) -> list[str]:
    """Return sentences that name the model to use, its `--model` option, and whatever scores higher in `metrics`."""
    chosen = choose_model(metrics)
    if not is_measured(metrics):
        return [f"No score ranks the models. The default is {chosen}: {_format_option(chosen)}"]
    titles = {key: title for key, title in METRIC_TITLES.items() if metrics[chosen].get(key) is not None}

    def format_scores(name: str) -> str:
        return ", ".join(f"{title} {_get_score(metrics, name, key):.1f}" for key, title in titles.items())

    sentences = [f"Use {chosen} ({format_scores(chosen)}): {_format_option(chosen)}"]
    if chosen != "final":
        sentences.append(f"Without that option, commands use final ({format_scores('final')}).")
    for key, title in titles.items():
        chosen_score = round(_get_score(metrics, chosen, key), 1)
        scores = {name: round(_get_score(metrics, name, key), 1) for name in TIE_ORDER if name in metrics}
        best = max(scores, key=scores.__getitem__)
        if scores[best] < NEAR_ZERO_AP50:
            sentences.append(f"No trained model reaches {NEAR_ZERO_AP50:g} in {title}.")
        elif scores[best] > chosen_score:
            sentences.append(f"{best} has the highest {title}, {scores[best]:.1f}: {_format_option(best)}")
        teacher_score = round(_get_score(metrics, "teacher", key), 1)
        if teacher_score > chosen_score:
            sentences.append(
                f"The teacher by itself scores higher than {chosen} in {title}: "
                f"{teacher_score:.1f} against {chosen_score:.1f}."
            )
    return sentences


def _get_score(metrics: Metrics, model_name: str, key: str) -> float:
    return metrics.get(model_name, {}).get(key) or 0.0


def _format_option(model_name: str) -> str:
    return f"--model {(layout.MODELS / model_name).as_posix()}"
