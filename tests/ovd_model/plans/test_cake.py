from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

from ovd.pipeline.config import presets, reader
from ovd_model.core.config import CakeConfig, GuideConfig
from ovd_model.core.structures import DetectionLossConfig
from ovd_model.plans.cake import apply_guided_rpn_settings, create_cake_components
from ovd_model.serialization.model_directory import TEXT_WEIGHT, SavedModel
from tests import tiny_model

MODEL = SavedModel(
    replace(tiny_model.CONFIG, classes={"red": "base", "lime": "unscored", "blue": "novel"}),
    {TEXT_WEIGHT: F.pad(tiny_model.TEXT.T, (0, 1))},
)


@pytest.fixture
def load_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("OVD_DEVICE", "cpu")

    def load_cake_settings(changes):
        (tmp_path / "params.yaml").write_text(presets.render_preset("coco-cake", changes))
        return reader.load_settings(tmp_path / "params.yaml")

    return load_cake_settings


def test_create_cake_components_uses_the_papers_settings(load_settings):
    settings = load_settings({"cake.lambda1": 2.0})
    components = create_cake_components(settings, MODEL, 90000)
    distillation, updater, alignment = components.losses
    assert apply_guided_rpn_settings(DetectionLossConfig(torch.ones(3)), settings).objectness_weight == 2
    assert (distillation.weight, alignment.weight) == (0.075, 0.15)
    assert (updater.half_life, updater.min_iou, updater.min_quality) == (5000, 0.7, 1)
    guide = GuideConfig(rank=128, tau=5, printed=False)
    assert components.layers == CakeConfig(clusters=("red", "blue"), capacity=10, guide=guide)


@pytest.mark.parametrize(("label_by", "clusters"), [("student", [0, 1]), ("teacher", [1, 0])])
def test_create_cake_components_assigns_clusters_by_label_by(load_settings, label_by, clusters):
    forward = SimpleNamespace(student_embeddings=tiny_model.TEXT[[0, 2]], teacher_embeddings=tiny_model.TEXT[[2, 0]])
    components = create_cake_components(load_settings({"cake.label_by": label_by}), MODEL, 90000)
    assert components.losses[0].assign_clusters(forward).tolist() == clusters
