import math
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ovd.pipeline.storage import tables
from ovd_model.core.structures import DetectionLossConfig
from ovd_model.data.exhaustive_annotations import ExhaustiveAnnotationMask
from ovd_model.data.loading import load_micro_batch
from ovd_model.data.sampling import MicroBatchSpec
from ovd_model.data.training_set import BoxSet
from ovd_model.layers.criteria.matched import compute_aligned_targets, compute_focal_loss
from ovd_model.losses.detection import DetectionLoss
from ovd_model.training.forward import Forward
from tests import tiny_model, tiny_vit

CRITERIA = ("sampled", "matched")
DETECTORS = {"fpn": tiny_model.build_detector, "vit": tiny_vit.build_detector}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tiny_model.draw_squares(tmp_path_factory.mktemp("squares"))


def convert_to_dense(data, weight):
    rows = np.column_stack([data.ground_truth.labels, np.full(len(data.ground_truth.labels), weight)]).astype(
        np.float32
    )
    return replace(data, ground_truth=BoxSet(), dense=replace(data.ground_truth, labels=rows))


def test_compute_aligned_targets_matches_worked_example():
    ious = torch.tensor([[0.8], [0.5], [0.3]])
    scores = torch.tensor([[0.5, 0.01], [0.5, 0.64], [0.5, 0.99]])
    targets = compute_aligned_targets(ious, scores, gt_classes=torch.tensor([1]), weights=torch.tensor([0.5]))
    # Alignments are 0.064, 0.2 and none, and the best gets 0.8 × 0.5.
    torch.testing.assert_close(targets, torch.tensor([[0, 0.128], [0, 0.4], [0, 0]]))


def test_compute_focal_loss_matches_worked_example():
    loss = compute_focal_loss(torch.zeros(2, 2), torch.tensor([[1, 1], [0.25, 1]]), class_mask=torch.tensor([1, 0]))
    assert loss.item() == pytest.approx(math.log(2) * (0.25 + 0.0625) / 2)


@given(st.integers(0, 999), st.integers(0, 9), st.integers(0, 6))
def test_compute_aligned_targets_ignores_order_and_is_bounded(seed, proposals, boxes):
    torch.manual_seed(seed)
    ious = torch.rand(proposals, boxes)
    scores = torch.rand(proposals, 3)
    classes = torch.randint(2, [boxes])
    weights = torch.rand(boxes)
    order = torch.randperm(boxes)
    targets = compute_aligned_targets(ious, scores, classes, weights)
    assert torch.equal(targets, compute_aligned_targets(ious[:, order], scores, classes[order], weights[order]))
    assert not targets[:, 2].any() and (targets <= max(ious.flatten().tolist(), default=0) + 1e-6).all()


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("kind", DETECTORS)
def test_detection_loss_weights_dense_labels(data, kind, criterion, hardware):
    detector = DETECTORS[kind]().to(hardware.device)

    def compute_terms(data):
        batch = tiny_model.load_batch("box", data, images=range(4)).to(hardware.device)
        torch.manual_seed(0)
        actual = tiny_model.create_detection_loss(hardware.device, criterion=criterion)(Forward(detector, batch))
        sum(actual.values()).backward()
        assert all(p.grad.isfinite().all() for p in detector.parameters() if p.grad is not None)
        return {name: term.item() for name, term in actual.items()}

    true = compute_terms(data)
    empty = compute_terms(replace(data, ground_truth=BoxSet()))
    assert compute_terms(convert_to_dense(data, 1)) == pytest.approx(true) and compute_terms(
        convert_to_dense(data, 0)
    ) == pytest.approx(empty)
    assert true != pytest.approx(empty, rel=1e-9)


def test_matched_loss_ignores_masked_class(data):
    detector = tiny_vit.build_detector()
    batch = tiny_model.load_batch("box", data)
    loss = DetectionLoss(DetectionLossConfig(torch.tensor([1, 1, 0]), "matched"))
    before = loss(Forward(detector, batch))
    detector.classifier.zs_weight[:, 2] *= -1
    assert loss(Forward(detector, batch)) == before


def test_load_micro_batch_can_disable_flips(data):
    source = replace(tiny_model.create_source("box", data), flip=False)
    seen = {load_micro_batch(data, MicroBatchSpec(source, [0], seed)).images[0].numpy().tobytes() for seed in range(8)}
    assert len(seen) == 1


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("kind", DETECTORS)
def test_detection_loss_ignores_unannotated_class(data, kind, criterion, hardware):
    """The first image has no blue square."""
    detector = DETECTORS[kind]().to(hardware.device)
    objective = tiny_model.create_detection_loss(hardware.device, criterion=criterion)

    def depends_on_blue(labels):
        unannotated = pa.table({"images": [["0.png"]], "labels": [labels]})
        exhaustive_mask = ExhaustiveAnnotationMask.from_annotations(
            data.images, tiny_model.COLORS, np.arange(4), np.ones(3, bool), unannotated
        )
        batch = tiny_model.load_batch("box", replace(data, exhaustive_mask=exhaustive_mask), images=[0]).to(
            hardware.device
        )
        text = detector.classifier.zs_weight.requires_grad_()
        [gradient] = torch.autograd.grad(objective(Forward(detector, batch))["cls"], text)
        return bool(gradient[:, 2].any())

    assert depends_on_blue(["red"]) and not depends_on_blue(["blue"])


@pytest.mark.parametrize("kind", DETECTORS)
def test_detection_loss_has_no_negatives_in_unlabeled_image(data, kind):
    unannotated = tables.UNBOXED.empty_table()
    exhaustive_mask = ExhaustiveAnnotationMask.from_annotations(
        data.images, tiny_model.COLORS, np.array([3]), np.ones(3, bool), unannotated
    )
    batch = tiny_model.load_batch("box", replace(data, ground_truth=BoxSet(), exhaustive_mask=exhaustive_mask))
    for criterion in CRITERIA:
        loss = tiny_model.create_detection_loss(criterion=criterion)
        assert not any(loss(Forward(DETECTORS[kind](), batch)).values())
