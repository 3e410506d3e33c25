"""Everything that decides the outcome of one training stage."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from ovd.pipeline.config.schema import Train
from ovd_model.core.config import ModelConfig
from ovd_model.core.detector import Detector
from ovd_model.data.sampling import BatchSource
from ovd_model.data.training_set import TrainingSet
from ovd_model.serialization.building import build_detector
from ovd_model.serialization.model_directory import SavedModel
from ovd_model.training.forward import Loss, StepHook
from ovd_model.training.schedule import Schedule


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    """With no steps or no images to train on, the stage writes `initial_model` unchanged."""

    model_name: str  # "base", "rkd" or "final"
    train_config: Train
    schedule: Schedule
    initial_model: SavedModel
    model_config: ModelConfig  # of the trained model; layers that `initial_model` lacks start from random weights
    dataset: TrainingSet
    sources: tuple[BatchSource, ...]
    losses: tuple[Loss, ...]
    threshold_dataset: TrainingSet | None = None  # on which score thresholds are chosen, if not on `dataset`
    step_hooks: tuple[StepHook, ...] = ()
    build_detector: Callable[[ModelConfig, Tensor], Detector] = build_detector
    finalize_model: Callable[[SavedModel], SavedModel] = lambda model: model  # applied before the model is written
