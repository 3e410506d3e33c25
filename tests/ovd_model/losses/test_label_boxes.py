from dataclasses import replace

import pytest
import torch

from ovd_model.data.training_set import BoxSet
from ovd_model.losses.label_boxes import BOX_SELECTORS, MAX_PROPOSALS
from ovd_model.training.forward import Forward
from tests import tiny_model


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tiny_model.draw_squares(tmp_path_factory.mktemp("squares"))


def test_box_selectors_pick_largest_or_highest_scoring(data):
    forward = Forward(tiny_model.build_detector(), tiny_model.load_batch("image", data, images=[0]))
    [proposals] = forward.proposals
    [teacher] = forward.batch.teacher.boxes
    [labels] = forward.batch.pseudo.values
    candidates = proposals.proposal_boxes[:MAX_PROPOSALS]
    chosen = {name: select_boxes(forward)[0] for name, select_boxes in BOX_SELECTORS.items()}
    assert chosen["teacher_largest"].area().tolist() == [teacher.area().max()] * 2
    assert chosen["rpn_largest"].area().tolist() == [candidates.area().max()] * 2

    def compute_scores(boxes):
        return forward.detector.classifier(forward.region_features([boxes]))[:, labels]

    torch.testing.assert_close(
        compute_scores(chosen["rpn_max_score"]).diagonal(), compute_scores(candidates).amax(dim=0)
    )


def test_box_selector_falls_back_to_whole_image(data):
    forward = Forward(
        tiny_model.build_detector(), tiny_model.load_batch("image", replace(data, teacher=BoxSet()), images=[0])
    )
    assert BOX_SELECTORS["teacher_largest"](forward)[0].tensor.tolist() == [[0, 0, 128, 96]] * 2
