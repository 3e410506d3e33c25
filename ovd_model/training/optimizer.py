"""The papers' SGD or AdamW, with its schedule, gradient clipping and the loss scaling that fp16 needs."""

from typing import Any, cast

import torch
from torch import Tensor
from torch.amp import GradScaler

from ovd_model.core.detector import Detector
from ovd_model.training.schedule import Schedule

MOMENTUM = 0.9
WEIGHT_DECAY = 1e-4


def _create_sgd(groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
    sgd = torch.optim.SGD(groups, momentum=MOMENTUM, weight_decay=WEIGHT_DECAY, fused=True)
    for group in groups:
        for weight in group["params"]:  # fused SGD leaves these uninitialized if loss scaling skips the first step
            sgd.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
    return sgd


def _create_adamw(groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
    return torch.optim.AdamW(groups, weight_decay=WEIGHT_DECAY, fused=True)


OPTIMIZER_FACTORIES = {"sgd": _create_sgd, "adamw": _create_adamw}


class ScheduledOptimizer:
    """Trains the detector's parameter groups, and freezes its other parameters.

    Args:
        name: a key of `OPTIMIZER_FACTORIES`.
        max_grad_norm: the L2 norm to which the whole gradient is clipped; None does not clip.
    """

    def __init__(self, detector: Detector, name: str, schedule: Schedule, max_grad_norm: float | None) -> None:
        groups = detector.get_parameter_groups()
        self.parameters = [parameter for group in groups for parameter in group.parameters]
        detector.requires_grad_(False)
        for parameter in self.parameters:
            parameter.requires_grad_(True)
            # Zero and never None, so that momentum and decay reach the RPN in steps with no box batch.
            parameter.grad = torch.zeros_like(parameter)
        optimizer_groups: list[dict[str, Any]] = [
            {
                "params": [_view_as_contiguous(parameter.detach()) for parameter in group.parameters],
                "lr": schedule.learning_rate * group.learning_rate_scale,
            }
            for group in groups
        ]
        self.views: list[Tensor] = [view for group in optimizer_groups for view in group["params"]]
        self.optimizer = OPTIMIZER_FACTORIES[name](optimizer_groups)
        self.scheduler = schedule.create_scheduler(self.optimizer)
        self.scaler = GradScaler(detector.device.type, enabled=detector.compute_dtype == torch.float16)
        self.max_grad_norm = max_grad_norm
        # Kernels that derive tensors from their parameters.
        self._caching_modules: list[Any] = [module for module in detector.modules() if hasattr(module, "refresh_cache")]

    def step(self) -> None:
        """Apply and then zero the accumulated gradients, and advance the schedule."""
        for view, parameter in zip(self.views, self.parameters, strict=True):
            view.grad = _view_as_contiguous(cast(Tensor, parameter.grad))  # DDP may have replaced the gradient
        if self.max_grad_norm:
            self.scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.views, self.max_grad_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.scheduler.step()
        self.optimizer.zero_grad(set_to_none=False)
        for module in self._caching_modules:
            module.refresh_cache()

    def are_weights_finite(self) -> bool:
        """Return whether the total L2 norm of the trained parameters is finite."""
        return bool(torch.nn.utils.get_total_norm(self.views).isfinite())

    def state_dict(self) -> dict[str, Any]:
        """Return the state dicts of the components under the keys "optimizer", "scheduler" and "scaler"."""
        return {name: getattr(self, name).state_dict() for name in ("optimizer", "scheduler", "scaler")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore `state`, a `state_dict` result. An empty scaler state, from a run without fp16, is skipped."""
        self.optimizer.load_state_dict(state["optimizer"])
        self.scheduler.load_state_dict(state["scheduler"])
        if state["scaler"]:  # a run may resume in another precision
            self.scaler.load_state_dict(state["scaler"])


def _view_as_contiguous(tensor: Tensor) -> Tensor:
    """On a CPU, fused SGD would copy a channels-last tensor to contiguous memory and back."""
    is_channels_last = tensor.dim() == 4 and tensor.is_contiguous(memory_format=torch.channels_last)
    return tensor.permute(0, 2, 3, 1) if is_channels_last else tensor
