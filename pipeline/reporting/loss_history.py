"""Loss histories as SVG polylines."""

import json
from pathlib import Path
from typing import NamedTuple

WIDTH = 160  # pixels
HEIGHT = 70
NON_LOSS_KEYS = ("step", "bank_fill", "guide_alpha", "mu_spread")


class LossHistory(NamedTuple):
    term: str
    polyline: str  # the `points` attribute, with `maximum` at the top and `minimum` at the bottom
    minimum: float
    maximum: float
    last: float


def read_loss_histories(model_directory: Path) -> tuple[int, list[LossHistory]]:
    """Return the step count, and the history of each loss term that was ever non-zero.

    Reads `losses.json` in `model_directory`. Polylines are in pixels of a `WIDTH` x `HEIGHT` plot, with y downward.
    """
    records = json.loads((model_directory / "losses.json").read_bytes())
    step_count = records[-1]["step"]
    histories = []
    for term in (key for key in records[0] if key not in NON_LOSS_KEYS):
        losses = {record["step"]: record[term] for record in records if record[term] is not None}
        if not any(losses.values()):
            continue
        minimum = min(losses.values())
        maximum = max(losses.values())
        y_scale = HEIGHT / (maximum - minimum or 1)
        vertices = (
            f"{WIDTH * step / step_count:.1f},{y_scale * (maximum - loss):.1f}" for step, loss in losses.items()
        )
        histories.append(LossHistory(term, " ".join(vertices), minimum, maximum, losses[max(losses)]))
    return step_count, histories
