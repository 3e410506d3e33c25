from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from detectron2.structures import Boxes

from ovd_model.data.loading import BatchBoxes
from ovd_model.data.training_set import BoxSet
from ovd_model.layers.box_matching import match_reference_boxes
from ovd_model.serialization.loading import load_detector
from ovd_model.serialization.model_directory import SavedModel, read_model, write_model
from ovd_model.training.forward import Forward
from ovd_model.training.loop import train_detector
from ovd_model.training.schedule import Schedule
from tests import tiny_model
from tests.tiny_cake import CAKE, build_cake_detector, create_cake_losses
from tests.tiny_model import C4, FPN


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tiny_model.draw_squares(tmp_path_factory.mktemp("squares"))


@pytest.mark.parametrize("architecture", [FPN, C4], ids=["fpn", "c4"])
def test_cake_training_fills_bank_guides_rpn_and_is_saved(data, architecture, hardware, tmp_path):
    detector = build_cake_detector(architecture, hardware=hardware)
    distillation, updater, alignment = create_cake_losses(hardware.device)
    history = train_detector(
        detector,
        [tiny_model.create_detection_loss(hardware.device), distillation, updater, alignment],
        tiny_model.generate_batches(data, ["box"]),
        schedule=Schedule(step_count=3, learning_rate=0.002, warmup_steps=0),
        micro_batch_count=1,
        max_grad_norm=1,
        title="test",
        step_hooks=[updater.update_bank, alignment.update_guide],
    )
    first, _, last = history.records
    assert first["mu_spread"] == 0 < last["mu_spread"] and last["bank_fill"] > 0.5
    assert last["total"] == pytest.approx(
        sum(last[k] for k in ("rpn_cls", "rpn_loc", "cls", "box", "cd", "align")), abs=1e-4
    )

    config = replace(tiny_model.CONFIG, architecture=architecture, cake=CAKE)
    write_model(tmp_path, SavedModel(config, detector.state_dict()), history.to_rows())
    restored = load_detector(read_model(tmp_path), hardware)
    batch = tiny_model.load_batch("box", data)
    before, after = (Forward(model, batch).scan for model in (detector, restored))
    assert torch.equal(restored.bank.embeddings, detector.bank.embeddings)
    assert torch.equal(before.logits[0], after.logits[0]) and not torch.equal(after.logits[0], after.plain_logits[0])


@pytest.mark.parametrize("kind", ["box", "image"])
def test_cake_losses_skip_batch_without_teacher_boxes(data, kind):
    forward = Forward(build_cake_detector(), tiny_model.load_batch(kind, replace(data, teacher=BoxSet())))
    distillation, updater, alignment = create_cake_losses()
    assert [loss(forward) for loss in (distillation, updater, alignment)] == [{}] * 3
    assert updater.update_bank(forward.detector, 2) == {"bank_fill": 0}
    assert alignment.update_guide(forward.detector, 2) == {"guide_alpha": 1}


def test_cake_losses_run_no_rpn_on_image_batch(data):
    forward = Forward(build_cake_detector(), tiny_model.load_batch("image", data))
    forward.detector.rpn.register_forward_hook(lambda *_: pytest.fail("the RPN ran"))
    assert [list(loss(forward)) for loss in create_cake_losses()] == [["cd"], [], []]


def test_select_pre_nms_proposals_includes_final_proposals(data):
    forward = Forward(tiny_model.build_detector(), tiny_model.load_batch("box", data))
    candidates = forward.detector.select_pre_nms_proposals(forward.backbone_output)
    for boxes, logits, kept in zip(candidates.boxes, candidates.plain_logits, forward.proposals, strict=True):
        rows = torch.cat([boxes, logits.sigmoid()[:, None]], dim=1)
        expected = torch.cat([kept.proposal_boxes.tensor, kept.objectness_logits.sigmoid()[:, None]], dim=1)
        assert len(rows) > len(expected) and (expected[:, None] - rows).abs().amax(dim=2).amin(dim=1).max() < 1e-4


def test_select_pre_nms_proposals_has_logits_before_the_guide(data):
    detector = build_cake_detector()
    batch = tiny_model.load_batch("box", data)

    def compute_objectness():
        forward = Forward(detector, batch)
        return forward.scan.logits[0], detector.select_pre_nms_proposals(forward.backbone_output).plain_logits[0].max()

    plain_logits, before = compute_objectness()
    detector.objectness_guide.update_basis(tiny_model.TEXT)
    detector.objectness_guide.alpha.data.zero_()
    detector.objectness_guide.gamma.data.fill_(1)
    logits, after = compute_objectness()
    assert torch.allclose(logits, plain_logits + 4) and after == before


def test_guide_alignment_loss_is_l1_at_the_box_location(data):
    """C4's map of a 128×96 image has 8 columns, 16 pixels apart."""
    boxes = [Boxes(torch.tensor([box])) for box in ([32.0, 16, 64, 48], [72.0, 40, 120, 88])]
    teacher = BatchBoxes(boxes, [tiny_model.TEXT[[0]], tiny_model.TEXT[[1]]])
    forward = Forward(build_cake_detector(C4), replace(tiny_model.load_batch("box", data), teacher=teacher))
    f = forward.detector.objectness_guide.embed(forward.scan.hidden[0][[0, 1], [2 * 8 + 3, 4 * 8 + 6]])
    expected = 15 * (F.normalize(f) - F.normalize(tiny_model.TEXT[:2])).abs().mean()
    assert create_cake_losses()[2](forward)["align"].item() == pytest.approx(expected.item(), abs=1e-6)


def test_match_reference_boxes_breaks_ties_by_center():
    anchors = torch.tensor([[0.0, 0, 40, 40], [10, 10, 50, 50], [20, 20, 60, 60], [29, 29, 31, 31]])
    assert match_reference_boxes(torch.tensor([[25.0, 25, 35, 35], [0, 0, 38, 38]]), anchors).tolist() == [1, 0]
