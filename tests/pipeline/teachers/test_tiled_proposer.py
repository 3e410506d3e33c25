from dataclasses import replace

import numpy as np
import pytest
import torch

from ovd.pipeline.images.tiling import count_image_tiles
from ovd.pipeline.labeling import worker
from ovd.pipeline.labeling.detection_task import DetectionTask
from ovd.pipeline.labeling.proposal_task import ProposalTask
from ovd.pipeline.runtime.weights import Weights
from ovd.pipeline.teachers.proposer import Candidates, Proposals
from ovd.pipeline.teachers.proposers import owlvit
from ovd.pipeline.teachers.protocols import ANY_OBJECT, InferenceRequest
from ovd.pipeline.teachers.tiled_proposer import TiledProposer
from tests.rectangles import BOXES, TILE_SIZE, draw_rectangles, find_rectangles

TASK = ProposalTask("owlvit", Weights(None), 1, "a {name}", tile_size=TILE_SIZE)


class RectangleProposer:
    """Only the prompt "a rectangle" has boxes."""

    precision = "fp32"

    def prepare(self, image):
        return np.asarray(image)[..., 0]

    def propose(self, inputs, labels):
        return list(map(self.propose_for_image, inputs, labels))

    def propose_for_image(self, gray_levels, prompts):
        boxes, scores = find_rectangles(gray_levels)
        objects = Candidates(boxes / torch.tensor(gray_levels.shape[::-1] * 2), scores)
        empty = Candidates(boxes[:0], scores[:0])
        return Proposals(objects, {prompt: objects if prompt == "a rectangle" else empty for prompt in prompts})


@pytest.fixture
def image_info(tmp_path, monkeypatch):
    monkeypatch.setattr(owlvit, "load", lambda file, hardware: RectangleProposer())
    worker._load_teacher.cache_clear()
    yield draw_rectangles(tmp_path)
    worker._load_teacher.cache_clear()


def run_task(task, image_info):
    [[outputs]] = worker.run_inference(task, [InferenceRequest(image_info, [ANY_OBJECT, "rectangle", "circle"])])
    return [output.array for output in outputs]


def test_proposal_task_scales_candidates_by_tiles_and_keeps_confident_boxes(image_info):
    objects, rectangles, circles = run_task(replace(TASK, keep_above=0.5), image_info)
    tile_count = count_image_tiles(image_info.width, image_info.height, TILE_SIZE)
    assert tile_count < len(BOXES)
    np.testing.assert_allclose(objects[:, :4], BOXES[:tile_count], atol=1)  # corners are truncated
    np.testing.assert_allclose(rectangles[:, :4], BOXES, atol=1)
    assert circles.shape == (0, 5)


def test_proposal_task_is_unchanged_for_single_tile(image_info):
    expected = run_task(replace(TASK, tile_size=None), image_info)
    np.testing.assert_equal(run_task(replace(TASK, tile_size=600), image_info), expected)


def test_detection_task_finds_each_object_once(image_info):
    [output] = DetectionTask(TASK, ("circle", "rectangle"), 100).detect([image_info])
    np.testing.assert_allclose(output.array[:, :4], BOXES, atol=1e-3)
    assert (output.array[:, 5] == 1).all()


def test_tiled_proposer_bounds_candidates_except_labels_above_keep_above(image_info):
    proposer = TiledProposer(
        RectangleProposer(), TILE_SIZE, batch_size=5, get_pre_nms_count=lambda tile_count: 3, keep_above=0.9
    )
    [proposals] = proposer.propose([proposer.prepare(image_info.open())], [["a rectangle"]])
    assert len(proposals.objects.scores) == 3
    assert (255 * proposals.named["a rectangle"].scores).round().unique().tolist() == list(range(230, 256))
