"""The plan for training on ground-truth boxes alone."""

from ovd.pipeline.config.schema import Settings, Train
from ovd_model.losses.detection import DetectionLoss
from ovd_model.plans.annotations import create_box_source, create_detection_loss_config, read_annotations
from ovd_model.plans.plan import TrainingPlan
from ovd_model.plans.scaling import create_schedule
from ovd_model.serialization.model_directory import SavedModel


def create_supervised_plan(
    model_name: str, settings: Settings, train_config: Train, initial_model: SavedModel
) -> TrainingPlan:
    """Return the plan that trains with the detection loss alone.

    Args:
        model_name: the name of the model that the plan writes.
        settings: configures the annotations, the batches and the detection loss.
        train_config: the stage's steps, learning rate, warmup and gradient clipping.
        initial_model: the model from which training continues.
    """
    annotations = read_annotations(settings, list(initial_model.config.classes))
    return TrainingPlan(
        model_name=model_name,
        train_config=train_config,
        schedule=create_schedule(settings, train_config, annotations.dataset, initial_model.config.tile_size),
        initial_model=initial_model,
        model_config=initial_model.config,
        dataset=annotations.dataset,
        sources=(create_box_source(settings, initial_model.config, annotations),),
        losses=(DetectionLoss(create_detection_loss_config(settings, annotations)),),
    )
