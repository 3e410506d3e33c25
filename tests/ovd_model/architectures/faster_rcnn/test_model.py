"""`FasterRcnn` against the same network from detectron2's model zoo. Every kernel must pass this in fp32."""

from dataclasses import replace

import pytest
import torch
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage

from benchmarks import stock, workload
from ovd.pipeline.runtime.hardware import Hardware
from ovd_model.architectures.faster_rcnn.model import BOX_CODER
from ovd_model.data.loading import BatchBoxes, MicroBatch
from ovd_model.inference.prediction import predict_batch
from ovd_model.layers.criteria.sampled import compute_box_loss, compute_classification_loss
from ovd_model.losses.rkd import RegionDistillationLoss, compute_l1_loss
from ovd_model.serialization.formats import decode_weights
from ovd_model.training.forward import Forward
from tests import tiny_model
from tests.tiny_model import TEXT

SIZES = [(100, 132), (90, 140)]
BOXES = [[[10.0, 20, 70, 90], [60, 5, 130, 40]], [[0.0, 0, 140, 90]]]
CLASSES = [[1, 0], [2]]


def build_model_pair(kind, rois, device, precision="fp32", *, kernels=True):
    """The same weights in both, and the text classifier on both."""
    config = stock.create_config(kind, device)
    config.MODEL.PIXEL_MEAN = list(workload.C4.convention.pixel_mean)
    config.MODEL.ROI_HEADS.NUM_CLASSES = len(TEXT)
    config.MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE = rois
    reference = stock.build_stock_model(config)
    for name, buffer in reference.named_buffers():
        if name.endswith(("norm.bias", "norm.running_mean")):
            buffer.normal_(std=0.05)
    hardware = Hardware(device, precision) if kernels else None
    detector = tiny_model.build_detector(replace(workload.ARCHITECTURES[kind], rois=rois), hardware).to(device)
    reference.roi_heads.box_predictor = stock.BoxPredictor(detector.classifier, detector.box_regressor)
    detector.load_state_dict(convert_names(reference.state_dict()))
    return detector, reference


def convert_names(tensors):
    """From detectron2's names to the detector's, which pass through unchanged."""
    stored = {name.replace("roi_heads.res5", "roi_heads.box_head"): tensor for name, tensor in tensors.items()}
    return decode_weights(stored, "faster_rcnn")


def create_micro_batch(device):
    generator = torch.Generator().manual_seed(0)
    images = [torch.randint(256, (3, *size), dtype=torch.uint8, generator=generator) for size in SIZES]
    ground_truth = BatchBoxes([Boxes(torch.tensor(item)) for item in BOXES], list(map(torch.tensor, CLASSES)))
    teacher = BatchBoxes(ground_truth.boxes, [TEXT[item] for item in CLASSES])
    return MicroBatch(
        "box",
        0,
        images,
        ground_truth,
        teacher,
        ground_truth,
        BatchBoxes([b[:0] for b in ground_truth.boxes], [v[:0] for v in ground_truth.values]),
    ).to(device)


def compute_detector_losses(detector, batch):
    forward = Forward(detector, batch)
    return tiny_model.create_detection_loss(detector.device)(forward) | {
        "l1": RegionDistillationLoss(1, 0)(forward)["l1"]
    }


def compute_reference_losses(model, batch):
    heads = model.roi_heads
    images = model.preprocess_image([{"image": image} for image in batch.images])
    ground_truth = zip(SIZES, batch.truth.boxes, batch.truth.values, strict=True)
    targets = [Instances(size, gt_boxes=boxes, gt_classes=classes) for size, boxes, classes in ground_truth]
    features = model.backbone(images.tensor)
    with EventStorage():
        proposals, rpn = model.proposal_generator(images, features, targets)
        rois = heads.label_and_sample_proposals(proposals, targets)

    def pool_boxes(boxes):
        maps = [features[name] for name in heads.in_features]
        if hasattr(heads, "res5"):
            return heads._shared_roi_transform(maps, boxes).mean((2, 3))
        return heads.box_head(heads.box_pooler(maps, boxes))

    logits, deltas = heads.box_predictor(pool_boxes([item.proposal_boxes for item in rois]))
    classes = torch.cat([item.gt_classes for item in rois])
    ends = (
        Boxes.cat([item.get(field) for item in rois]).tensor[classes < 3] for field in ("proposal_boxes", "gt_boxes")
    )
    return {
        "rpn_cls": rpn["loss_rpn_cls"],
        "rpn_loc": rpn["loss_rpn_loc"],
        "cls": compute_classification_loss(logits, classes, logits.new_ones(3)),
        "box": compute_box_loss(deltas[classes < 3], BOX_CODER.get_deltas(*ends), len(classes)),
        "l1": compute_l1_loss(
            heads.box_predictor.cls_score.linear(pool_boxes(batch.teacher.boxes)), torch.cat(batch.teacher.values)
        ),
    }


def compute_losses_and_gradients(model, compute_losses, batch):
    torch.manual_seed(0)
    losses = compute_losses(model, batch)
    trained = convert_names({name: value for name, value in model.named_parameters() if value.requires_grad})
    return losses, dict(zip(trained, torch.autograd.grad(sum(losses.values()), list(trained.values())), strict=True))


# With 1 RoI C4 pools first. With more, res5's opening convolutions run on the map.
@pytest.mark.parametrize(("kind", "rois"), [("c4", 1), ("c4", 16), ("fpn", 64)])
@pytest.mark.parametrize("kernels", [False, True], ids=["plain", "kernels"])
def test_compute_losses_and_gradients_match_detectron2(kind, rois, kernels, hardware, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    (detector, reference) = build_model_pair(kind, rois, hardware.device, kernels=kernels)
    batch = create_micro_batch(hardware.device)
    losses, gradients = compute_losses_and_gradients(detector, compute_detector_losses, batch)
    expected_losses, expected = compute_losses_and_gradients(reference, compute_reference_losses, batch)
    torch.testing.assert_close(losses, expected_losses, rtol=1e-4, atol=1e-6)
    assert gradients.keys() == expected.keys()
    for name, gradient in gradients.items():  # rounding flips a few ReLUs, so the bound is on the whole
        assert (gradient - expected[name]).norm() <= 5e-3 * expected[name].norm(), name


@pytest.mark.parametrize("kind", ["c4", "fpn"])
def test_generate_proposals_matches_detectron2(kind):
    (detector, reference) = build_model_pair(kind, 1, torch.device("cpu"))
    images = create_micro_batch("cpu").images
    with torch.no_grad():
        padded = reference.preprocess_image([{"image": image} for image in images])
        reference_proposals, _ = reference.proposal_generator.eval()(padded, reference.backbone(padded.tensor))
    for (_, actual), expected in zip(
        predict_batch(detector.eval(), images, score_threshold=0.5, max_detections=1), reference_proposals, strict=True
    ):
        assert len(actual.boxes) == len(expected)
        assert torch.cdist(actual.boxes, expected.proposal_boxes.tensor, p=1).amin(dim=1).max() < 0.01


@pytest.mark.parametrize("kind", ["c4", "fpn"])
def test_reduced_precision_keeps_boxes_and_losses_in_fp32(kind, hardware):
    if hardware.precision != "bf16":
        pytest.skip("emulated bf16 takes minutes")
    batch = create_micro_batch(hardware.device)
    exact, reduced = (build_model_pair(kind, 4, hardware.device, precision)[0] for precision in ("fp32", "bf16"))
    (expected, _), (losses, gradients) = (
        compute_losses_and_gradients(model, compute_detector_losses, batch) for model in (exact, reduced)
    )
    assert {value.dtype for value in (losses | gradients).values()} == {torch.float32}
    assert Forward(reduced, batch).proposals[0].proposal_boxes.tensor.dtype == torch.float32
    for name in ("rpn_cls", "rpn_loc", "l1"):  # the others depend on which RoIs are drawn
        assert losses[name].item() == pytest.approx(expected[name].item(), rel=0.02)
