"""Models stored at every format version must open whole, and find what they actual.

`golden/models_v1.json` was recorded with ovd 0.1.0, `models_v2.json` with 0.2.0, and `models_v3.json` with 0.3.0.
Weights are too large to keep, so each is drawn from its name.
"""

import json
import math
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.runtime.hardware import Hardware
from ovd_model.inference.prediction import predict_batch
from ovd_model.serialization.loading import load_detector
from ovd_model.serialization.model_directory import read_model, write_model

FILES = sorted(Path(__file__).parents[2].glob("golden/models_v*.json"))
RECORDS = {name: record for file in FILES for name, record in json.loads(file.read_bytes()).items()}


def draw_weight(name, shape):
    values = torch.tensor(np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)).float()
    if name.endswith(("running_var", "norm.weight")):
        return 1 + values / 4
    return values.long() if name in ("bank.steps", "bank.counts") else values / math.sqrt(max(math.prod(shape[1:]), 99))


def predict_stored_model(directory, config, shapes):
    (directory / "model.json").write_text(json.dumps(config))
    save_file({name: draw_weight(name, shape) for name, shape in shapes.items()}, directory / "weights.safetensors")
    detector = load_detector(read_model(directory), Hardware(torch.device("cpu"), "fp32"))
    image = torch.tensor(np.random.RandomState(0).randint(256, size=(3, 96, 128), dtype=np.uint8))
    [(actual, _)] = predict_batch(detector, [image], score_threshold=0.0, max_detections=3)
    masks = [1000 * actual.masks[:, 13:15, 13]] if actual.masks is not None else []
    return torch.column_stack([actual.boxes, 100 * actual.scores, actual.class_indices, *masks])


@pytest.mark.parametrize("name", RECORDS)
def test_load_detector_matches_golden_detections(name, tmp_path):
    record = RECORDS[name]
    actual = predict_stored_model(tmp_path, record["description"], record["shapes"])
    torch.testing.assert_close(actual, torch.tensor(record["detections"]), atol=2e-3, rtol=0)


@pytest.mark.parametrize("change", [{"classes": {"unicorn": "base"}}, {"transfer": True}])
def test_load_detector_rejects_config_of_another_model(tmp_path, change):
    record = next(record for record in RECORDS.values() if not record["description"]["transfer"])
    with pytest.raises(InputError, match=r"^\S*model.json describes another model than weights.safetensors.*$"):
        predict_stored_model(tmp_path, record["description"] | change, record["shapes"])


@pytest.mark.parametrize("name", RECORDS)
def test_write_model_keeps_stored_names_and_format(name, tmp_path):
    record = RECORDS[name]
    predict_stored_model(tmp_path, record["description"], record["shapes"])
    write_model(tmp_path / "copy", read_model(tmp_path), [])
    weights = load_file(tmp_path / "copy/weights.safetensors")
    assert {name: list(tensor.shape) for name, tensor in weights.items()} == record["shapes"]
    document = json.loads((tmp_path / "copy/model.json").read_bytes())
    assert document.pop("architecture").items() >= record["description"]["architecture"].items()
    assert document == {"cake": None, "tile_size": None, "thresholds": {}} | {
        key: value for key, value in record["description"].items() if key != "architecture"
    }


def test_read_model_names_unregistered_architecture(tmp_path):
    record = next(iter(RECORDS.values()))
    with pytest.raises(InputError, match="architecture 'yolo' is not registered"):
        predict_stored_model(tmp_path, record["description"] | {"architecture_name": "yolo"}, record["shapes"])
