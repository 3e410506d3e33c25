from pathlib import Path

import numpy as np
import pytest

from ovd.pipeline.config import editing, presets, reader
from ovd.pipeline.images.decoding import ImageInfo
from ovd_model.data.training_set import BoxSet, TrainingSet
from ovd_model.plans.scaling import create_schedule

CHANGES = {"train_base.steps": "2 epochs", "train_base.min_steps": 100, "batches.box.images": 8}


@pytest.mark.parametrize(
    ("image_count", "labeled_count", "tile_size", "changes", "step_count", "learning_rate"),
    [
        (10, 10, None, {}, 100, 2e-4),
        (10, 10, None, {"train_base.steps": 7, "train_base.lr": 0.1}, 7, 0.1),
        (10, 10, None, {"train_base.steps": "0 epochs"}, 0, 2e-4),
        (800, 400, None, {}, 200, 1e-4),
        (400, 0, None, {}, 100, 1e-4),
        (8000, 8000, None, {}, 2000, 5e-5),
        (320, 80, 600, {}, 400, 1e-4),  # four tiles and the whole image
    ],
)
def test_create_schedule_follows_the_data(image_count, labeled_count, tile_size, changes, step_count, learning_rate):
    document = editing.load_document(presets.render_preset("quick", CHANGES | changes))
    settings = reader.validate_settings(document, Path("params.yaml"))
    images = [ImageInfo(Path(), "image.jpg", "", 1000, 1000, True)] * image_count
    dataset = TrainingSet(images, BoxSet(np.arange(labeled_count)))
    schedule = create_schedule(settings, settings.train_base, dataset, tile_size)
    assert (schedule.step_count, schedule.learning_rate) == (step_count, pytest.approx(learning_rate))
