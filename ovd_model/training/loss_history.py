"""The losses of a run, averaged over windows of steps to a length that plots well."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from ovd.pipeline.runtime import distributed

TARGET_RECORD_COUNT = 100
MAX_WINDOW_STEPS = 200
COLUMNS = ("step", "total", "rpn_cls", "rpn_loc", "cls", "box", "l1", "irm", "scores", "pms")
CAKE_COLUMNS = ("cd", "align", "bank_fill", "guide_alpha", "mu_spread")

type LogRecord = dict[str, float]
type Scalars = Mapping[str, Tensor]  # left on their device until they are flushed


class LossHistory:
    """Each record holds a term's mean over the micro-batches, of all ranks, since the previous record."""

    def __init__(self, step_count: int, on_record: Callable[[LogRecord], None] | None = None) -> None:
        self.records: list[LogRecord] = []
        self._step_count = step_count
        self._window_steps = min(max(step_count // TARGET_RECORD_COUNT, 1), MAX_WINDOW_STEPS)
        self._on_record = on_record
        self._window: defaultdict[str, list[float]] = defaultdict(list)
        self._pending: list[tuple[int, Sequence[Scalars], Sequence[Scalars]]] = []

    def add_step(self, step: int, losses: Sequence[Scalars], metrics: Sequence[Scalars]) -> None:
        """Queue a step's scalar tensors until `flush_steps`.

        Args:
            step: the 1-based step index.
            losses: the loss terms of each local micro-batch, by name.
            metrics: values by name that are excluded from the total. Only those of rank 0 are recorded.
        """
        self._pending.append((step, losses, metrics))

    def flush_steps(self) -> str | None:
        """Gather the queued steps from all ranks. Return a description of the first non-finite loss, if any."""
        for step_by_rank in zip(*distributed.all_gather_object(self._copy_pending_to_host()), strict=True):
            step, _, metrics = step_by_rank[0]
            losses = [terms for _, rank_losses, _ in step_by_rank for terms in rank_losses]
            for name, value in (term for terms in losses for term in terms.items()):
                if not math.isfinite(value):
                    return f"step {step}: the loss {name} is {value}"
            for row in [*metrics, *({"total": sum(terms.values()), **terms} for terms in losses)]:
                for name, value in row.items():
                    self._window[name].append(value)
            if step % self._window_steps == 0 or step == self._step_count:
                means = {name: round(fmean(values), 5) for name, values in self._window.items()}
                self._append_record({"step": step} | means)
                self._window.clear()
        return None

    def to_rows(self) -> list[dict[str, float | None]]:
        """Return the rows of `losses.json`: at least one, with every column, because `dvc plots` fails otherwise."""
        names = [*COLUMNS, *CAKE_COLUMNS, *(name for record in self.records for name in record)]
        empty_row: dict[str, float | None] = dict.fromkeys(names)
        return [empty_row | record for record in self.records or [{"step": 0}]]

    def state_dict(self) -> dict[str, Any]:
        """Return the records and the values of the current window. Steps that are not yet flushed are omitted."""
        return {"records": self.records, "window": dict(self._window)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the window and append the records of `state`, a `state_dict` result, calling `on_record` for each."""
        self._window.update(state["window"])
        for record in state["records"]:
            self._append_record(record)

    def _copy_pending_to_host(self) -> list[tuple[Any, ...]]:
        """Return the queued steps with floats in place of tensors, from one device synchronization."""
        rows = [row for _, losses, metrics in self._pending for row in (*losses, *metrics)]
        scalars = [value for row in rows for value in row.values()]
        values = iter(torch.stack(scalars).tolist() if scalars else [])
        steps = [
            (step, *([{name: next(values) for name in row} for row in group] for group in groups))
            for step, *groups in self._pending
        ]
        self._pending.clear()
        return steps

    def _append_record(self, record: LogRecord) -> None:
        self.records.append(record)
        if self._on_record:
            self._on_record(record)
