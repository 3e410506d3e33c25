"""Turns a user's file that defines `loss(forward: Forward) -> Tensor | None` into a weighted term of the objective."""

import importlib
import sys
from types import ModuleType

from torch import Tensor

from ovd.pipeline.config.extra_losses import PACKAGE_DIRECTORY, find_loss_file
from ovd_model.training.forward import Forward, Loss


def load_extra_loss(name: str, weight: float) -> Loss:
    """Return the loss of the file `name`, multiplied by `weight` and logged under `name`."""
    module = _import_loss_module(name)

    def compute_terms(forward: Forward) -> dict[str, Tensor]:
        value = module.loss(forward)
        return {} if value is None else {name: weight * value}

    return compute_terms


def _import_loss_module(name: str) -> ModuleType:
    path = find_loss_file(name)
    if path.parent == PACKAGE_DIRECTORY:
        return importlib.import_module(f"{__package__}.{name}")
    module = ModuleType(f"ovd_extra_loss_{name}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses and pickle look it up there
    exec(compile(path.read_bytes(), path, "exec"), vars(module))  # an import would write bytecode into a DVC dependency
    return module
