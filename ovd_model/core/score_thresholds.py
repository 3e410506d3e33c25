"""The score that a detection of each class must exceed to be shown."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ovd.pipeline.runtime.layout import SHOWN_SCORE
from ovd_model.core.config import ModelConfig

type ScoreThreshold = float | Tensor  # from 0 to 1: one for all classes, or [C] on the device of the scores


def resolve_class_thresholds(config: ModelConfig, min_score: float | None) -> dict[str, float]:
    """Return a threshold for each class of `config`, in the order of its classes.

    It is `min_score` unless that is None, or else the stored threshold, or else `SHOWN_SCORE`.
    """
    if min_score is not None:
        return dict.fromkeys(config.classes, min_score)
    return {name: config.thresholds.get(name, SHOWN_SCORE) for name in config.classes}


def pack_thresholds(thresholds: Mapping[str, float], device: torch.device) -> ScoreThreshold:
    """Return the values of `thresholds` as one number if they are all equal, or else as a [C] tensor on `device`."""
    values = list(thresholds.values())
    return values[0] if len(set(values)) == 1 else torch.tensor(values, device=device)
