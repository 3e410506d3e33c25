"""The learning rate of each step."""

import math
from dataclasses import dataclass

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

WARMUP_START_FACTOR = 0.001


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """A linear warm-up, times a cosine or tenfold drops where the paper's 1x and 8x have them: at 2/3 and 8/9."""

    step_count: int
    learning_rate: float
    warmup_steps: int
    cosine: bool = False

    def compute_factor(self, step: int) -> float:
        """Return the multiplier of `learning_rate` at the 0-based `step`."""
        warmup_progress = min(step / self.warmup_steps, 1) if self.warmup_steps else 1
        warmup_factor = WARMUP_START_FACTOR + (1 - WARMUP_START_FACTOR) * warmup_progress
        if self.cosine:
            return warmup_factor * (1 + math.cos(math.pi * step / self.step_count)) / 2
        drop_count = (3 * step >= 2 * self.step_count) + (9 * step >= 8 * self.step_count)
        return warmup_factor / 10**drop_count

    def create_scheduler(self, optimizer: Optimizer) -> LambdaLR:
        """Return a scheduler that scales the initial learning rate of each of the optimizer's groups."""
        return LambdaLR(optimizer, lambda step: self.compute_factor(step))  # a lambda stays out of the state dict
