from dataclasses import replace

import pytest
import torch

from ovd.pipeline.runtime.errors import InputError
from ovd_model.inference.prediction import predict_batch, predict_images
from ovd_model.serialization.loading import load_detector
from ovd_model.serialization.model_directory import CONFIG_FILE, WEIGHTS_FILE, SavedModel, read_model, write_model
from tests import tiny_model

CONFIG = replace(tiny_model.CONFIG, transfer=True)


def test_predict_images_scales_boxes_to_original_pixels(tmp_path, hardware):
    detector = tiny_model.build_detector(transfer=True, hardware=hardware).eval()
    write_model(tmp_path / "model", SavedModel(CONFIG, detector.state_dict()), [])
    [small] = tiny_model.draw_squares(tmp_path, count=1).images
    small.open().resize((256, 192)).save(tmp_path / "large.png")
    large = replace(small, image="large.png", width=256, height=192)

    model = read_model(tmp_path / "model")
    assert model.config == CONFIG
    [(_, (actual, proposals))] = predict_images(
        load_detector(model, hardware), [large], resizer=tiny_model.RESIZER, score_threshold=0, max_detections=10
    )
    [both] = predict_batch(detector, [tiny_model.RESIZER(large.open())], score_threshold=0.0, max_detections=10)
    expected = both.detections.to("cpu")
    expected_proposals = both.proposals
    torch.testing.assert_close(proposals.boxes, 2 * expected_proposals.boxes.cpu())
    assert len(actual) == 10
    torch.testing.assert_close(actual.boxes, 2 * expected.boxes)
    torch.testing.assert_close(actual.scores, expected.scores)


def test_set_vocabulary_keeps_each_names_logit():
    detector = tiny_model.build_detector()
    classifier = detector.classifier
    x = torch.randn(5, 64)
    before = classifier(x)
    detector.set_vocabulary(torch.cat([torch.randn(2, 256), tiny_model.TEXT.flip(0)]))
    torch.testing.assert_close(classifier(x)[:, [4, 3, 2, 5]], before)


@pytest.mark.parametrize("name", [WEIGHTS_FILE, CONFIG_FILE])
def test_read_model_names_damaged_file(tmp_path, name):
    write_model(tmp_path, SavedModel(CONFIG, {"w": torch.ones(99)}), [])
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-20])
    with pytest.raises(InputError, match=name):
        read_model(tmp_path)
