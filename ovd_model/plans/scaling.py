"""A stage's steps and learning rate, where they follow from the size of the training set."""

import math

import numpy as np

from ovd.pipeline.config.schema import Settings, Train
from ovd.pipeline.images.tiling import count_image_tiles
from ovd_model.data.training_set import TrainingSet
from ovd_model.training.schedule import Schedule

# `lr: auto` is the maximum up to this many images, and falls with the square root of their number to the minimum.
SMALL_SET_IMAGES = 100
MAX_AUTO_LEARNING_RATE = 2e-4
MIN_AUTO_LEARNING_RATE = 5e-5


def count_tiles(dataset: TrainingSet, tile_size: int | None) -> np.ndarray:
    """Return the number of tiles of each image of `dataset`, which is how often an epoch shows it."""
    if tile_size is None:
        return np.ones(len(dataset.images), np.int64)
    return np.array([count_image_tiles(image.width, image.height, tile_size) for image in dataset.images], np.int64)


def create_schedule(settings: Settings, train_config: Train, dataset: TrainingSet, tile_size: int | None) -> Schedule:
    """Return the schedule of `train_config` for `dataset`, in which each tile of `tile_size` counts as an image.

    `settings` gives the batch size and the optimizer.
    """
    tile_counts = count_tiles(dataset, tile_size)
    step_count = train_config.resolve_steps(int(tile_counts.sum()), settings.batches)
    warmup_steps = train_config.warmup_steps
    if not isinstance(train_config.steps, int):  # given in epochs, so a small data set has few steps
        warmup_steps = min(warmup_steps, step_count // 5)
    learning_rate = train_config.lr
    if isinstance(learning_rate, str):
        annotated_count = tile_counts[dataset.ground_truth.get_annotated_images()].sum()
        learning_rate = choose_learning_rate(int(annotated_count or tile_counts.sum()))
    return Schedule(
        step_count=step_count,
        learning_rate=learning_rate,
        warmup_steps=warmup_steps,
        cosine=settings.optimiser == "adamw",
    )


def choose_learning_rate(image_count: int) -> float:
    """Return the value of `lr: auto` for `image_count` labeled images.

    A small set has few updates, so each must be large. On a large set, a low rate limits catastrophic forgetting.
    """
    factor = math.sqrt(SMALL_SET_IMAGES / max(image_count, SMALL_SET_IMAGES))
    return max(factor * MAX_AUTO_LEARNING_RATE, MIN_AUTO_LEARNING_RATE)
