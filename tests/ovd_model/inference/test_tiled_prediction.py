from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch

from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.images.tiling import Tile
from ovd.pipeline.runtime.errors import InputError
from ovd_model.core.resizing import convert_to_tensor
from ovd_model.core.structures import Detections, RegionProposals
from ovd_model.inference import prediction
from ovd_model.inference.prediction import DetectorOutput, predict_images
from ovd_model.inference.tiled_prediction import PRE_NMS_FACTOR, DetectionMerger
from tests import tiny_model, tiny_vit
from tests.rectangles import BOXES, TILE_SIZE, draw_rectangles, find_rectangles


def predict_rectangles(detector, images, **limits):
    """Replaces `predict_batch`. Each mask is filled with its detection's score."""
    outputs = []
    for image in images:
        boxes, scores = find_rectangles(image[0].numpy())
        masks = scores[:, None, None].expand(-1, 28, 28)
        detections = Detections(boxes, scores, torch.zeros(len(scores), dtype=torch.int64), masks)
        outputs.append(DetectorOutput(detections, RegionProposals(boxes, scores)))
    return outputs


@pytest.mark.parametrize("max_detections", [3, 100])
def test_predict_images_finds_each_object_once_and_decodes_once(tmp_path, monkeypatch, max_detections):
    monkeypatch.setattr(prediction, "predict_batch", predict_rectangles)
    images = [draw_rectangles(tmp_path)] * 2
    with patch.object(ImageInfo, "open", autospec=True, side_effect=ImageInfo.open) as open_image:
        outputs = predict_images(
            tiny_vit.build_detector(),
            images,
            resizer=lambda image: convert_to_tensor(image, flip=False),
            score_threshold=0,
            max_detections=max_detections,
            tile_size=TILE_SIZE,
        )
        [_, (_, (detections, proposals))] = outputs
    assert open_image.call_count == 2
    np.testing.assert_array_equal(detections.boxes, BOXES[:max_detections])
    np.testing.assert_array_equal(detections.masks[:, 0, 0], detections.scores)
    np.testing.assert_array_equal(proposals.boxes, BOXES)


@pytest.mark.parametrize("model", [tiny_model, tiny_vit])
def test_predict_images_changes_only_images_with_several_tiles(tmp_path, hardware, model):
    detector = model.build_detector(hardware=hardware).eval()
    [small] = tiny_model.draw_squares(tmp_path, count=1).images
    small.open().resize((200, 96)).save(tmp_path / "large.png")
    large = replace(small, image="large.png", width=200)
    options = {"resizer": model.RESIZER, "score_threshold": 0, "max_detections": 10}
    expected = dict(predict_images(detector, [large, small], **options))
    actual = dict(predict_images(detector, [large, small], tile_size=TILE_SIZE, **options))
    torch.testing.assert_close(vars(actual[small].detections), vars(expected[small].detections), atol=0, rtol=0)
    torch.testing.assert_close(actual[small].proposals, expected[small].proposals, atol=0, rtol=0)
    assert len(actual[large].detections) == 10
    assert not torch.equal(actual[large].detections.boxes, expected[large].detections.boxes)

    [(_, empty)] = predict_images(detector, [large], tile_size=TILE_SIZE, **options | {"score_threshold": 1})
    assert empty.detections.boxes.shape == (0, 4)


def test_predict_images_rejects_too_many_tiles_before_decoding(tmp_path):
    image = ImageInfo(tmp_path, "absent.png", "", 10**6, 10**6, True)
    with pytest.raises(InputError, match="1000000×1000000"):
        predict_images(None, [image], resizer=None, score_threshold=0, max_detections=1, tile_size=TILE_SIZE)


def test_detection_merger_suppresses_within_class_in_bounded_memory():
    merger = DetectionMerger(2)
    boxes = torch.tensor([[0.0, 0, 9, 9]] * 3)
    for index in range(100):
        scores = torch.tensor([0.9, 0.8, 0.7]) / (1 + abs(index - 50))
        merger.add_tile(Tile((10 * index, 0, 10 * index + 10, 10)), Detections(boxes, scores, torch.tensor([0, 0, 1])))
        assert sum(map(len, merger._chunks)) <= 2 * PRE_NMS_FACTOR * 2
    merged = merger.merge_tiles()
    assert merged.boxes.tolist() == [[500, 0, 509, 9]] * 2
    assert merged.class_indices.tolist() == [0, 1]
