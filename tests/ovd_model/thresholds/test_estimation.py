from dataclasses import replace

import numpy as np
import pytest

from ovd.pipeline.runtime import distributed
from ovd_model.data.training_set import BoxSet
from ovd_model.predictor import Predictor
from ovd_model.serialization.loading import load_detector
from ovd_model.serialization.model_directory import SavedModel, write_model
from ovd_model.thresholds.estimation import estimate_thresholds
from tests import tiny_model, tiny_vit


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setenv("OVD_PRECISION", "fp32")
    monkeypatch.setenv("OVD_DEVICE", "cpu")
    return SavedModel(tiny_vit.CONFIG, tiny_vit.build_detector().state_dict())


@pytest.fixture
def dataset(model, tmp_path):
    """Its ground truth is the model's 10 best detections of red."""
    dataset = tiny_model.draw_squares(tmp_path)
    write_model(tmp_path, model, [])
    predictor = Predictor(tmp_path, ["red"], min_score=0)
    rows = [
        (row.score, index, row.box) for index, image in enumerate(dataset.images) for row in predictor(image.open())
    ]
    _, image_indices, boxes = zip(*sorted(sorted(rows)[-10:], key=lambda row: row[1]), strict=True)
    ground_truth = BoxSet(np.array(image_indices), np.array(boxes, np.float32), np.zeros(10, np.int64))
    return replace(dataset, ground_truth=ground_truth, pseudo=BoxSet())


def test_estimate_thresholds_makes_predictor_return_the_ground_truth(model, dataset, tmp_path):
    detector = load_detector(model, tiny_model.CPU_FP32)
    thresholds = estimate_thresholds(detector, model.config, dataset, max_images=9, title="")
    assert list(thresholds) == ["red"]
    write_model(tmp_path, replace(model, config=replace(model.config, thresholds=thresholds)), [])
    predictor = Predictor(tmp_path, ["red"])
    assert sum(len(predictor(image.open())) for image in dataset.images) == 10
    assert estimate_thresholds(detector, model.config, dataset, max_images=0, title="") == {}


def test_estimate_thresholds_is_independent_of_world_size(model, dataset, monkeypatch):
    """The ranks run in turn, so the last has every result. Rank 4 has no image."""
    detector = load_detector(model, tiny_model.CPU_FP32)
    expected = estimate_thresholds(detector, model.config, dataset, max_images=9, title="")
    gathered = []
    monkeypatch.setattr(distributed, "get_world_size", lambda: 5)
    monkeypatch.setattr(distributed, "get_rank", lambda: len(gathered))
    monkeypatch.setattr(distributed, "all_gather_object", lambda value: gathered.append(value) or gathered)
    results = [estimate_thresholds(detector, model.config, dataset, max_images=9, title="") for _ in range(5)]
    assert results[-1] == expected
