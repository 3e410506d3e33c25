"""The training loop."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from torch import Tensor

from ovd.pipeline.runtime import distributed
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.runtime.interrupts import Stopped, defer_stop_signals
from ovd.pipeline.runtime.progress import track_progress
from ovd_model.core.detector import Detector
from ovd_model.data.loading import MicroBatch
from ovd_model.training.checkpoint import Checkpoint
from ovd_model.training.forward import Loss, StepHook
from ovd_model.training.gradient import GradientAccumulator
from ovd_model.training.loss_history import LogRecord, LossHistory
from ovd_model.training.optimizer import ScheduledOptimizer
from ovd_model.training.schedule import Schedule

FLUSH_INTERVAL_SECONDS = 1.0  # of the losses; each flush makes the CPU wait for the GPU


def train_detector(
    detector: Detector,
    losses: Sequence[Loss],
    batches: Iterator[MicroBatch],
    *,
    schedule: Schedule,
    micro_batch_count: int,
    max_grad_norm: float | None,
    title: str,
    optimizer_name: str = "sgd",
    step_hooks: Sequence[StepHook] = (),
    checkpoint: Checkpoint | None = None,
    on_record: Callable[[LogRecord], None] | None = None,
) -> LossHistory:
    """Train `detector` in place, and return its loss history.

    Args:
        detector: the model, already on its device.
        losses: each returns named terms for a micro-batch; their sum is minimized.
        batches: this rank's micro-batches of each step, from the step after the checkpoint's on.
        schedule: the step count and the learning rate of each step.
        micro_batch_count: the micro-batches of a step, over all ranks.
        max_grad_norm: the L2 norm to which the whole gradient is clipped; None does not clip.
        title: names the run in progress lines and errors.
        optimizer_name: "sgd" or "adamw".
        step_hooks: called after each optimizer step with `detector` and the 1-based step; they return metrics to log.
        checkpoint: restored first, then saved at its interval and when a stop is requested.
        on_record: called with each log record, including those restored from `checkpoint`.

    Raises:
        InputError: if a loss or a weight is not finite.
        Stopped: after saving, on SIGINT or SIGTERM.
    """
    optimizer = ScheduledOptimizer(detector.train(), optimizer_name, schedule, max_grad_norm)
    history = LossHistory(schedule.step_count, on_record)
    components = {"detector": _MutableState(detector), "optimizer": optimizer, "history": history}
    if checkpoint:
        checkpoint.restore_components(components)
    accumulator = GradientAccumulator(detector, losses, micro_batch_count=micro_batch_count, scaler=optimizer.scaler)
    steps = range(checkpoint.step + 1 if checkpoint else 1, schedule.step_count + 1)
    next_flush_time = time.monotonic()

    with defer_stop_signals() as is_stop_requested:
        for step in track_progress(steps, title=title, total=len(steps), unit="steps"):
            terms = accumulator.accumulate_gradients(batches)
            optimizer.step()
            history.add_step(step, terms, [hook(detector, step) for hook in step_hooks])

            is_last = step == schedule.step_count
            is_save_due = bool(checkpoint and (checkpoint.is_due() or (is_last and checkpoint.step)))
            should_stop, should_save, should_flush = distributed.all_reduce_any(
                is_stop_requested(), is_save_due, time.monotonic() > next_flush_time
            )
            should_save = should_save or should_stop
            if should_save or should_flush or is_last:
                problem = history.flush_steps()
                next_flush_time = time.monotonic() + FLUSH_INTERVAL_SECONDS
                if not problem and (should_save or is_last) and not optimizer.are_weights_finite():
                    problem = f"step {step}: weights are not finite"
                if problem:
                    recovery = checkpoint.describe_recovery() if checkpoint else ""
                    raise InputError(f"{title} diverged at {problem}. Lower its lr. {recovery}".strip())
            if checkpoint and should_save:
                checkpoint.save_components(step, components)
            # This second all-reduce catches a stop that came during the save, and holds all ranks until rank 0 is done.
            if should_save and distributed.all_reduce_any(should_stop or is_stop_requested())[0]:
                raise Stopped(f"{title} stopped after step {step}. The same command resumes it.")
    return history


@dataclass(frozen=True)
class _MutableState:
    """A detector's state without its frozen parameters, which a resumed run loads from its parent again."""

    detector: Detector

    def state_dict(self) -> dict[str, Tensor]:
        frozen = {name for name, parameter in self.detector.named_parameters() if not parameter.requires_grad}
        return {name: tensor for name, tensor in self.detector.state_dict().items() if name not in frozen}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.detector.load_state_dict(self.detector.state_dict() | state)
