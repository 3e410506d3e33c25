"""Runs a `TrainingPlan`: trains or resumes, chooses the score thresholds, and writes the model."""

import gc
import logging
import math
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import torch

from ovd.pipeline.cache.stage_key import compute_stage_key
from ovd.pipeline.config.schema import Settings
from ovd.pipeline.runtime import distributed, layout
from ovd.pipeline.runtime.environment import read_environment
from ovd.pipeline.runtime.hardware import select_detector_hardware
from ovd.pipeline.runtime.prefetch import prefetch
from ovd_model.core.detector import Detector
from ovd_model.data.loading import load_micro_batch
from ovd_model.data.sampling import sample_micro_batches
from ovd_model.inference.feature_cache import enable_feature_cache
from ovd_model.plans.plan import TrainingPlan
from ovd_model.plans.scaling import count_tiles
from ovd_model.serialization import formats
from ovd_model.serialization.building import optimize_for_hardware
from ovd_model.serialization.model_directory import SavedModel, write_model
from ovd_model.thresholds.estimation import estimate_thresholds
from ovd_model.training.checkpoint import Checkpoint
from ovd_model.training.live_logging import create_live_writer
from ovd_model.training.loop import train_detector
from ovd_model.training.loss_history import LossHistory
from ovd_model.training.run_directory import acquire_checkpoint_path

logger = logging.getLogger(__name__)

MIN_TILED_THRESHOLD_IMAGES = 20  # above this, each tile counts towards `threshold_images`


def execute_plan(plan: TrainingPlan, settings: Settings) -> None:
    """Train as `plan` specifies, and write the model to `data/models/NAME`, where NAME is `plan.model_name`.

    Training resumes from a checkpoint of the same inputs and stage parameters in `settings`, if there is one. A plan
    without steps or images skips training, and keeps the thresholds of `plan.initial_model`.
    """
    stage_name = f"train_{plan.model_name}"
    run_name = f"{stage_name}-{compute_stage_key(stage_name, settings)}"
    has_images = any(len(source.image_indices) for source in plan.sources)
    if plan.schedule.step_count and not has_images:
        logger.info("  %s has no boxes to learn from, so it passes its parent on", stage_name)
    with ExitStack() as stack:
        path = distributed.broadcast_from_rank_zero(lambda: stack.enter_context(acquire_checkpoint_path(run_name)))
        if plan.schedule.step_count and has_images:
            model, history = _train_model(plan, settings, stage_name, path)
            model = _replace_thresholds(model, plan, settings, stage_name)
        else:
            model = plan.initial_model
            history = LossHistory(0)
        if distributed.is_local_rank_zero():
            write_model(layout.MODELS / plan.model_name, plan.finalize_model(model), history.to_rows())


def _train_model(
    plan: TrainingPlan, settings: Settings, stage_name: str, checkpoint_path: Path
) -> tuple[SavedModel, LossHistory]:
    hardware = select_detector_hardware()
    interval_seconds = read_environment().checkpoint_seconds
    checkpoint = Checkpoint(checkpoint_path, interval_seconds=interval_seconds)
    if isinstance(plan.train_config.lr, str):
        logger.info(
            "  %s: %d steps at an lr of %.2g", stage_name, plan.schedule.step_count, plan.schedule.learning_rate
        )
    if checkpoint.step:
        logger.info("  %s resumes after step %d", stage_name, checkpoint.step)

    torch.manual_seed(settings.seed)
    detector = plan.build_detector(plan.model_config, plan.initial_model.text_embeddings)
    detector.load_state_dict(detector.state_dict() | plan.initial_model.weights)
    finetune = settings.finetune
    detector.configure_finetuning(encoder_learning_rate_scale=finetune.encoder_lr, layer_decay=finetune.layer_decay)
    optimize_for_hardware(detector, plan.model_config, hardware)
    if not any(source.is_cropped for source in plan.sources):  # a random crop never recurs
        enable_feature_cache(detector, plan.model_config)

    micro_batch_count = settings.batches.micro_batches
    local_indices = distributed.get_local_indices(micro_batch_count)
    # Each stage sees the images in its own order.
    data_seed = settings.seed * len(layout.MODEL_NAMES) + layout.MODEL_NAMES.index(plan.model_name)
    sources = [source for source in plan.sources if len(source.image_indices)]
    specs = sample_micro_batches(sources, plan.dataset.images, micro_batch_count=micro_batch_count, seed=data_seed)
    remaining_specs = islice(specs, checkpoint.step * micro_batch_count, plan.schedule.step_count * micro_batch_count)
    local_specs = (spec for index, spec in enumerate(remaining_specs) if index % micro_batch_count in local_indices)

    world_size = distributed.get_world_size()
    history = train_detector(
        detector,
        plan.losses,
        prefetch(
            partial(load_micro_batch, plan.dataset, device=hardware.device), local_specs, ahead=len(local_indices)
        ),
        schedule=plan.schedule,
        optimizer_name=settings.optimiser,
        micro_batch_count=micro_batch_count,
        max_grad_norm=plan.train_config.max_grad_norm,
        title=f"{stage_name} ({hardware}, {world_size} processes)" if world_size > 1 else f"{stage_name} ({hardware})",
        step_hooks=plan.step_hooks,
        checkpoint=checkpoint,
        on_record=create_live_writer(stage_name) if distributed.is_local_rank_zero() else None,
    )
    weights = {name: tensor.cpu() for name, tensor in detector.state_dict().items()}
    return SavedModel(plan.model_config, weights), history


def _replace_thresholds(model: SavedModel, plan: TrainingPlan, settings: Settings, stage_name: str) -> SavedModel:
    thresholds = {}
    if settings.threshold_images:
        gc.collect()  # reference cycles may still hold the optimizer's state and the gradients
        torch.cuda.empty_cache()
        detector = _build_inference_detector(model, plan)
        if not settings.finetune.encoder_lr:  # no other stage has a fine-tuned encoder's weights
            enable_feature_cache(detector, model.config)
        tiled_count = math.ceil(settings.threshold_images / count_tiles(plan.dataset, model.config.tile_size).mean())
        max_images = min(max(tiled_count, MIN_TILED_THRESHOLD_IMAGES), settings.threshold_images)
        thresholds = estimate_thresholds(
            detector,
            model.config,
            plan.threshold_dataset or plan.dataset,
            max_images=max_images,
            title=f"{stage_name} thresholds",
        )
    return SavedModel(replace(model.config, thresholds=thresholds), model.weights)


def _build_inference_detector(model: SavedModel, plan: TrainingPlan) -> Detector:
    """Return `model` as `Predictor` would load it from disk, where some weights are in fp16, but without masks.

    Importing `load_detector` would make every training stage depend on CAKE's code.
    """
    architecture_name = model.config.architecture_name
    stored_weights = formats.encode_weights(model.weights, architecture_name)
    detector = plan.build_detector(model.config, model.text_embeddings)
    detector.load_state_dict(formats.decode_weights(stored_weights, architecture_name))
    detector.mask_head = None
    return optimize_for_hardware(detector, model.config, select_detector_hardware()).eval()
