import random

import pytest

from ovd.pipeline.config import presets, reader
from ovd.pipeline.reporting.convergence import describe_unconverged_training

UNTRAINED = [{"step": 0, "cls": None}]
FALLING = [{"step": step, "cls": 1 / step, "box": None} for step in range(1, 101)]
FLAT = [{"step": step, "cls": 1, "l1": 1 / step} for step in range(1, 101)]
NOISY = [{"step": step, "cls": 1 / step + random.Random(step).random()} for step in range(1, 101)]


@pytest.fixture
def describe_training(tmp_path):
    def describe_with_settings(scores, records, changes=None):
        (tmp_path / "params.yaml").write_text(presets.render_preset("quick", changes or {}))
        names = ("base", "rkd", "final")
        metrics = {name: {"ap50_base": score} for name, score in zip(names, scores, strict=True)}
        settings = reader.load_settings(tmp_path / "params.yaml")
        return describe_unconverged_training(settings, metrics, dict(zip(names, records, strict=True)))

    return describe_with_settings


@pytest.mark.parametrize(("parent_score", "score", "is_expected"), [(40, 45, True), (10, 12.9, False), (80, 87, False)])
def test_describe_unconverged_training_needs_absolute_and_relative_gain(
    describe_training, parent_score, score, is_expected
):
    warning = describe_training((parent_score, parent_score, score), (FALLING, UNTRAINED, FALLING))
    assert bool(warning) == is_expected
    if warning:
        assert "from 40.0 (base) to 45.0 (final)" in warning and "train_final.min_steps above 100" in warning


def test_describe_unconverged_training_follows_the_parent_setting(describe_training):
    assert describe_training((10, 50, 50), (FLAT,) * 3, {"train_final.parent": "rkd"}) is None
    warning = describe_training((10, 50, 50), (FLAT,) * 3, {"train_final.parent": "base", "train_final.steps": 100})
    assert "train_final.steps above 100" in warning


def test_describe_unconverged_training_uses_loss_without_a_measured_parent(describe_training):
    assert "loss of final fell" in describe_training((None,) * 3, (FLAT, UNTRAINED, FALLING))
    assert "train_base.min_steps" in describe_training((50,) * 3, (FALLING, UNTRAINED, UNTRAINED))
    for records in (UNTRAINED, FLAT, NOISY, FALLING[:9]):
        assert describe_training((1, 1, 50), (UNTRAINED, UNTRAINED, records)) is None
