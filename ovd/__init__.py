"""Train and use an open-vocabulary object detector.

Each name is imported on first use, so that `import ovd` loads neither torch nor any other library.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ovd.api.checking import check_dataset
    from ovd.api.evaluation import evaluate
    from ovd.api.onnx_export import export_onnx
    from ovd.pipeline.images.detection import Detection
    from ovd.pipeline.runtime.errors import InputError
    from ovd.pipeline.runtime.hardware import Hardware
    from ovd.pipeline.teachers.proposer import Candidates, Proposals, Proposer
    from ovd_model.core.detector import Detector
    from ovd_model.predictor import Predictor
    from ovd_model.training.forward import Forward

__all__ = [
    "Candidates",
    "Detection",
    "Detector",
    "Forward",
    "Hardware",
    "InputError",
    "Predictor",
    "Proposals",
    "Proposer",
    "check_dataset",
    "evaluate",
    "export_onnx",
]

_MODULES = {
    "Candidates": "ovd.pipeline.teachers.proposer",
    "Detection": "ovd.pipeline.images.detection",
    "Detector": "ovd_model.core.detector",
    "Forward": "ovd_model.training.forward",
    "Hardware": "ovd.pipeline.runtime.hardware",
    "InputError": "ovd.pipeline.runtime.errors",
    "Predictor": "ovd_model.predictor",
    "Proposals": "ovd.pipeline.teachers.proposer",
    "Proposer": "ovd.pipeline.teachers.proposer",
    "check_dataset": "ovd.api.checking",
    "evaluate": "ovd.api.evaluation",
    "export_onnx": "ovd.api.onnx_export",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'ovd' has no attribute '{name}'")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
