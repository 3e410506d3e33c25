from dataclasses import replace
from itertools import repeat

import numpy as np
import pytest
import torch
from torchvision.ops import box_convert

from benchmarks.evaluate import score_arrays
from ovd.pipeline.runtime.errors import InputError
from ovd_model.architectures.faster_rcnn import pretrained
from ovd_model.data.training_set import BoxSet
from ovd_model.inference.prediction import predict_batch
from ovd_model.losses.pms import PseudoMaxScoreLoss
from ovd_model.losses.rkd import RegionDistillationLoss
from ovd_model.serialization.building import optimize_for_hardware
from ovd_model.training.forward import Forward
from ovd_model.training.loop import train_detector
from ovd_model.training.optimizer import WEIGHT_DECAY
from ovd_model.training.schedule import Schedule
from tests import tiny_model
from tests.tiny_model import C4, FPN

LOSSES = [tiny_model.create_detection_loss(), RegionDistillationLoss(0.15, 0.15), PseudoMaxScoreLoss(0.1)]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tiny_model.draw_squares(tmp_path_factory.mktemp("squares"))


def flatten_parameters(detector):
    return torch.cat([parameter.detach().flatten() for parameter in detector.parameters()])


def train_steps(detector, batches, *, steps, losses=LOSSES, lr=0.002, warmup_steps=0, micro_batch_count=1, clip=None):
    schedule = Schedule(step_count=steps, learning_rate=lr, warmup_steps=warmup_steps)
    return train_detector(
        detector,
        losses,
        batches,
        schedule=schedule,
        micro_batch_count=micro_batch_count,
        max_grad_norm=clip,
        title="test",
    )


# C4 is slow, so it gets few RoIs and learns less.
@pytest.mark.parametrize(
    ("architecture", "ap50"),
    [(FPN, 70), (replace(C4, rois=4), 45)],
    ids=["fpn", "c4"],
)
def test_train_detector_overfits_few_images(data, architecture, ap50, hardware):
    detector = tiny_model.build_detector(replace(architecture, rpn_test=(100, 50)), hardware=None)
    pretrained.download_timm_resnet("resnet18.a1_in1k").load_into(detector)
    optimize_for_hardware(detector, tiny_model.CONFIG, hardware)
    losses = [tiny_model.create_detection_loss(hardware.device)]
    train_steps(
        detector, tiny_model.generate_batches(data, ["box"]), steps=200, losses=losses, lr=0.05, warmup_steps=20, clip=1
    )
    batch = tiny_model.load_batch("box", data, images=range(4)).to(hardware.device)
    detections = predict_batch(detector.eval(), batch.images, score_threshold=0.05, max_detections=100)
    ground_truth = []
    actual = []
    for image, (output, _) in enumerate(detections):
        ground_truth += convert_to_rows(
            image, batch.truth.boxes[image].tensor, torch.ones(2), batch.truth.values[image]
        )
        actual += convert_to_rows(image, output.boxes, output.scores, output.class_indices)
    assert (
        score_arrays(np.pad(ground_truth, [(0, 0), (0, 1)]), np.array(actual), images=4, classes=3).ap50.mean() > ap50
    )


def convert_to_rows(image, boxes, scores, classes):
    columns = torch.column_stack([box_convert(boxes, "xyxy", "xywh"), scores.to(boxes.device), classes])
    return [[image, *row] for row in columns.tolist()]


@pytest.mark.parametrize("architecture", [FPN, C4], ids=["fpn", "c4"])
def test_train_detector_leaves_frozen_parameters_unchanged(data, architecture, hardware):
    detector = tiny_model.build_detector(architecture, transfer=True, hardware=hardware)
    before = {name: tensor.clone() for name, tensor in detector.state_dict().items()}
    losses = [tiny_model.create_detection_loss(hardware.device), *LOSSES[1:]]
    history = train_steps(
        detector,
        tiny_model.generate_batches(data, ["box", "image"], micro_batch_count=4),
        steps=2,
        losses=losses,
        micro_batch_count=4,
    )
    assert set().union(*history.records) == {"step", "total", "rpn_cls", "rpn_loc", "cls", "box", "l1", "irm", "pms"}
    for name, tensor in detector.state_dict().items():
        frozen = any(substring in name for substring in (".norm.", ".stem.", ".res2.", ".linear.", "zs_weight"))
        if frozen or name.endswith("weight"):
            assert torch.equal(tensor, before[name]) == frozen, name


def test_train_detector_averages_micro_batch_gradients(data):
    batches = [tiny_model.load_batch("box", data, seed=1), tiny_model.load_batch("image", data, (2, 3), seed=2)]

    def train_one_step(chosen):
        detector = tiny_model.build_detector()
        train_steps(detector, iter(chosen), steps=1, lr=0.1, micro_batch_count=len(chosen))
        return flatten_parameters(detector)

    torch.testing.assert_close(train_one_step(batches), (train_one_step(batches[:1]) + train_one_step(batches[1:])) / 2)


def test_train_detector_decays_unused_rpn(data):
    detector = tiny_model.build_detector()
    detector.rpn.register_forward_hook(lambda *_: pytest.fail("the RPN ran"))
    weight = detector.rpn.rpn_head.conv.weight
    expected = weight.detach() * (1 - 0.1 * WEIGHT_DECAY)
    train_steps(detector, repeat(tiny_model.load_batch("image", data)), steps=1, lr=0.1)
    torch.testing.assert_close(weight.detach(), expected, rtol=1e-6, atol=0)


@pytest.mark.parametrize("architecture", [FPN, C4], ids=["fpn", "c4"])
def test_joint_pooling_changes_no_loss(data, architecture):
    detector = tiny_model.build_detector(architecture)
    batch = tiny_model.load_batch("image", data)
    batch = replace(batch, teacher=tiny_model.load_batch("image", data, (2, 3)).teacher)
    (rkd, pms) = LOSSES[1:]
    first = Forward(detector, batch)
    second = Forward(detector, batch)
    torch.testing.assert_close(pms(first) | rkd(first), rkd(second) | pms(second), rtol=1e-4, atol=1e-6)


def test_train_detector_is_determined_by_the_seed(data):
    def train_with_seed(seed):
        detector = tiny_model.build_detector()
        train_steps(detector, tiny_model.generate_batches(data, ["box", "image"], seed=seed), steps=6)
        return flatten_parameters(detector)

    first = train_with_seed(0)
    assert torch.equal(first, train_with_seed(0)) and not torch.equal(first, train_with_seed(1))


@pytest.mark.parametrize("architecture", [FPN, C4], ids=["fpn", "c4"])
@pytest.mark.parametrize("kind", ["box", "image"])
def test_losses_are_finite_without_boxes(data, architecture, kind):
    batch = tiny_model.load_batch(kind, replace(data, ground_truth=BoxSet(), teacher=BoxSet(), pseudo=BoxSet()))
    forward = Forward(tiny_model.build_detector(architecture), batch)
    terms = [term for loss in LOSSES for term in loss(forward).values()]
    assert terms and all(term.isfinite() for term in terms)


def test_train_detector_names_nan_loss_and_step(data):
    values = iter([0.0, 0.0, float("nan"), 0.0, 0.0])
    losses = [*LOSSES, lambda forward: {"custom": torch.tensor(next(values))}]
    with pytest.raises(InputError, match="step 3: the loss custom is nan"):
        train_steps(tiny_model.build_detector(), tiny_model.generate_batches(data, ["box"]), steps=5, losses=losses)


def test_train_detector_reports_divergence(data):
    with pytest.raises(InputError, match=r"diverged at step \d+.*Lower its lr"):
        train_steps(tiny_model.build_detector(), tiny_model.generate_batches(data, ["box"]), steps=20, lr=1e6)


def test_train_detector_clips_gradient(data):
    detector = tiny_model.build_detector()
    before = flatten_parameters(detector)
    train_steps(detector, tiny_model.generate_batches(data, ["box"]), steps=1, lr=1, clip=0.5)
    moved = flatten_parameters(detector) - before
    assert moved.norm().item() == pytest.approx(0.5, abs=0.02)
