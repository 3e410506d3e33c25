from dataclasses import replace

from ovd_model.predictor import Predictor
from ovd_model.serialization.model_directory import SavedModel, write_model
from tests import tiny_vit
from tests.coco_dataset import make_noise_image


def test_predictor_applies_class_thresholds_before_limit(tmp_path):
    weights = tiny_vit.build_detector().state_dict()
    write_model(tmp_path, SavedModel(tiny_vit.CONFIG, weights), [])
    assert set(Predictor(tmp_path).thresholds.values()) == {0.35}
    image = make_noise_image(0)
    detections = Predictor(tmp_path, min_score=0)(image)
    best_label = detections[0].label
    thresholds = dict.fromkeys(tiny_vit.CONFIG.classes, 0.01) | {best_label: 1}
    write_model(tmp_path, SavedModel(replace(tiny_vit.CONFIG, thresholds=thresholds), weights), [])
    predictor = Predictor(tmp_path, limit=3)
    assert predictor.thresholds == thresholds
    assert predictor(image) == [detection for detection in detections if detection.label != best_label][:3]
    assert Predictor(tmp_path, min_score=0)(image) == detections
