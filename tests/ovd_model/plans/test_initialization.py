from dataclasses import replace
from pathlib import Path

import pytest

from ovd.pipeline.runtime.errors import InputError
from ovd_model.core.config import CakeConfig, GuideConfig
from ovd_model.plans.initialization import copy_start_weights
from ovd_model.serialization.loading import build_detector_variant
from ovd_model.serialization.model_directory import SavedModel
from tests import tiny_model

PLAIN = replace(tiny_model.CONFIG, text={"model": "a", "revision": "1"})


def create_model(**changes):
    config = replace(PLAIN, **changes)
    return SavedModel(config, build_detector_variant(config, tiny_model.TEXT).state_dict())


def test_copy_start_weights_drops_final_stage_layers():
    cake = CakeConfig(clusters=("red",), capacity=2, guide=GuideConfig(rank=2, tau=1, printed=False))
    fresh = create_model()
    earlier = create_model(transfer=True, cake=cake)
    weights = copy_start_weights(fresh, earlier, Path("earlier")).weights
    assert list(weights) == list(fresh.weights)
    assert weights["backbone.fpn_output3.weight"] is earlier.weights["backbone.fpn_output3.weight"]


@pytest.mark.parametrize(("transfer", "expected"), [(False, {"red": 0.2}), (True, {})])
def test_copy_start_weights_keeps_thresholds_unless_layers_are_dropped(transfer, expected):
    start_model = create_model(transfer=transfer, thresholds={"red": 0.2})
    assert copy_start_weights(create_model(), start_model, Path("earlier")).config.thresholds == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architecture": replace(tiny_model.FPN, depth=34)}, "has backbone.*which this project's detector lacks"),
        ({"text": {"model": "b", "revision": "1"}}, "reads names with b"),
    ],
)
def test_copy_start_weights_rejects_other_architecture_or_text_encoder(changes, message):
    with pytest.raises(InputError, match=message):
        copy_start_weights(create_model(), create_model(**changes), Path("earlier"))
