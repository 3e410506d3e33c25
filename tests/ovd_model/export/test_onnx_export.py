import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ovd_model.architectures.dense_vit import export as dense_vit_export
from ovd_model.architectures.dense_vit.preprocessing import PatchGridResizer
from ovd_model.architectures.faster_rcnn import export as faster_rcnn_export
from ovd_model.core.resizing import ShortestEdgeResizer
from ovd_model.export.onnx_export import export_to_onnx
from ovd_model.predictor import Predictor
from ovd_model.serialization.model_directory import SavedModel, write_model
from tests import tiny_cake, tiny_model, tiny_vit
from tests.coco_dataset import make_noise_image


def create_guided_model(architecture):
    detector = tiny_cake.build_cake_detector(architecture, transfer=True)
    detector.objectness_guide.update_basis(tiny_model.TEXT)
    torch.nn.init.normal_(detector.box_regressor[2].weight, std=0.3)
    changes = {"architecture": architecture, "transfer": True, "cake": tiny_cake.CAKE}
    return SavedModel(replace(tiny_model.CONFIG, **changes), detector.state_dict())


def create_vit_model():
    config = replace(tiny_vit.CONFIG, architecture=replace(tiny_vit.VIT, box_voting=True))
    return SavedModel(config, tiny_vit.build_detector().state_dict())


MODELS = {
    "fpn": lambda: create_guided_model(tiny_model.FPN),
    "c4": lambda: create_guided_model(tiny_model.C4),
    "vit": create_vit_model,
}


@pytest.mark.parametrize("kind", MODELS)
def test_export_to_onnx_matches_predictor_at_any_size(tmp_path, monkeypatch, kind):
    monkeypatch.setenv("OVD_PRECISION", "fp32")
    monkeypatch.setenv("OVD_DEVICE", "cpu")
    write_model(tmp_path, model := MODELS[kind](), [])
    session = onnxruntime.InferenceSession(export_to_onnx(model, score_threshold=0.01, max_detections=10))
    predictor = Predictor(tmp_path, min_score=0.01, limit=10)
    names = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    for size in ((301, 200), (70, 150), (90, 90)):
        image = make_noise_image(0, (12, 9)).resize(size, Image.Resampling.BICUBIC)
        (boxes, scores, labels) = session.run(None, {"image": np.asarray(image)})
        expected = predictor(image)
        assert len(expected) > 3 and [names[label] for label in labels] == [detection.label for detection in expected]
        np.testing.assert_allclose(scores, [detection.score for detection in expected], atol=2e-3)
        np.testing.assert_allclose(boxes, [detection.box for detection in expected], atol=0.2)


def test_export_to_onnx_applies_class_thresholds_before_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("OVD_PRECISION", "fp32")
    monkeypatch.setenv("OVD_DEVICE", "cpu")
    image = make_noise_image(0)
    model = create_vit_model()
    write_model(tmp_path, model, [])
    best_label = Predictor(tmp_path, min_score=0)(image)[0].label
    thresholds = dict.fromkeys(model.config.classes, 0.01) | {best_label: 1}
    model = replace(model, config=replace(model.config, thresholds=thresholds))
    write_model(tmp_path, model, [])
    session = onnxruntime.InferenceSession(export_to_onnx(model, score_threshold=None, max_detections=3))
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["thresholds"]) == thresholds and metadata["min_score"] == "0.01"
    _, _, labels = session.run(None, {"image": np.asarray(image)})
    expected = [detection.label for detection in Predictor(tmp_path, limit=3)(image)]
    assert [list(thresholds)[label] for label in labels] == expected and len(expected) == 3


def test_export_to_onnx_returns_empty_arrays_without_detections():
    session = onnxruntime.InferenceSession(export_to_onnx(create_vit_model(), score_threshold=1))
    assert [array.shape for array in session.run(None, {"image": np.zeros((9, 9, 3), np.uint8)})] == [
        (0, 4),
        (0,),
        (0,),
    ]


@given(
    st.integers(1, 700),
    st.integers(1, 700),
    st.sampled_from([ShortestEdgeResizer(80, 133), ShortestEdgeResizer(224, 224), PatchGridResizer(180)]),
)
def test_compute_input_size_matches_resizer(height, width, resizer):
    expected = resizer(Image.new("RGB", (width, height))).shape[1:]
    export = dense_vit_export if isinstance(resizer, PatchGridResizer) else faster_rcnn_export
    assert export.compute_input_size(resizer, torch.tensor([height, width])).tolist() == list(expected)
