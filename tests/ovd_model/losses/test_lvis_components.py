import json
from collections import Counter
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pytest
import torch
from detectron2.data.samplers import RepeatFactorTrainingSampler
from detectron2.modeling.poolers import ROIPooler
from detectron2.modeling.roi_heads.mask_head import mask_rcnn_loss
from detectron2.structures import PolygonMasks
from detectron2.utils.events import EventStorage
from hypothesis import given
from hypothesis import strategies as st

from ovd.pipeline.images import masks
from ovd_model.core.resizing import ShortestEdgeResizer
from ovd_model.data.cropping import Window
from ovd_model.data.frequencies import compute_repeat_factors
from ovd_model.data.instance_masks import InstanceMasks
from ovd_model.data.loading import load_micro_batch
from ovd_model.data.sampling import MicroBatchSpec, sample_micro_batches
from ovd_model.data.training_set import BoxSet
from ovd_model.inference.prediction import predict_batch
from ovd_model.layers.criteria.federated import sample_federated_classes
from ovd_model.training.forward import Forward
from tests import tiny_model, tiny_vit

WITH_MASKS = replace(tiny_model.FPN, mask_channels=8)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Each square's mask is its upper left half."""
    squares = tiny_model.draw_squares(tmp_path_factory.mktemp("squares"))
    halves = [json.dumps([[x1, y1, x2, y1, x1, y2]]) for x1, y1, x2, y2 in squares.ground_truth.boxes.tolist()]
    return replace(squares, masks=pa.chunked_array([halves]))


@given(st.sets(st.integers(0, 80), min_size=1, max_size=70), st.integers(0, 99))
def test_sample_federated_classes_includes_labels_and_counts_background(labels, seed):
    torch.manual_seed(seed)
    counts = torch.arange(80) % 5
    chosen = set(sample_federated_classes(torch.tensor([*labels] * 2), counts, 50).nonzero()[:, 0].tolist())
    assert labels - {80} <= chosen and all(counts[label] for label in chosen - labels)
    assert len(chosen) + (80 in labels) == max(50, len(labels))


def test_sample_federated_classes_follows_root_frequency():
    torch.manual_seed(0)
    drawn = sum(sample_federated_classes(torch.tensor([4]), torch.tensor([1, 4, 49, 0]), 2) for _ in range(4000))
    assert (drawn / 4000).tolist() == pytest.approx([0.1, 0.2, 0.7, 0], abs=0.02)


def test_federated_loss_skips_unsampled_classes(data, hardware):
    detector = tiny_model.build_detector().to(hardware.device)
    ones = torch.ones(3, device=hardware.device)
    forward = Forward(detector, tiny_model.load_batch("box", data, images=[0]).to(hardware.device))
    text = detector.classifier.zs_weight.requires_grad_()
    loss = tiny_model.create_detection_loss(hardware.device, federated_class_count=3, class_image_counts=ones)
    [gradient] = torch.autograd.grad(loss(forward)["cls"], text)
    assert gradient.any(dim=0).tolist() == [True, True, False, False]


@given(st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=4), min_size=1, max_size=20))
def test_compute_repeat_factors_matches_detectron2(images):
    records = [{"annotations": [{"category_id": label} for label in labels]} for labels in images]
    image = np.arange(len(images)).repeat(list(map(len, images)))
    actual = compute_repeat_factors(
        BoxSet(image, labels=np.concatenate(images)), image_count=len(images) + 1, class_count=6, threshold=0.5
    )
    np.testing.assert_allclose(
        actual, [*RepeatFactorTrainingSampler.repeat_factors_from_category_frequency(records, 0.5), 1], rtol=1e-6
    )


@pytest.mark.parametrize("kinds", [["box"], ["box", "image"]])
def test_sample_micro_batches_follows_repeat_factors(data, kinds):
    box_source, *others = (tiny_model.create_source(kind, data) for kind in kinds)
    specs = sample_micro_batches(
        [replace(box_source, repeat_factors=np.array([1, 1, 1.5, 4.5])), *others],
        data.images,
        micro_batch_count=2,
        seed=0,
    )
    seen = Counter(image for spec in islice(specs, 6000) if spec.source.kind == "box" for image in spec.image_indices)
    assert [8 * seen[image] / seen.total() for image in range(4)] == pytest.approx([1, 1, 1.5, 4.5], abs=0.15)


def test_load_micro_batch_jitters_sizes_with_masks(data):
    source = replace(
        tiny_model.create_source("box", data), jitter=[ShortestEdgeResizer(side, 999) for side in (64, 96, 128)]
    )
    sizes = set()
    for seed in range(6):
        batch = load_micro_batch(data, MicroBatchSpec(source, [0, 1], seed))
        sizes.add(tuple(image.shape[1] for image in batch.images))
        for boxes, instance_masks in zip(batch.truth.boxes, batch.masks, strict=True):
            vertices = instance_masks.shapes[0][0].reshape(-1, 2)
            np.testing.assert_allclose([*vertices.min(axis=0), *vertices.max(axis=0)], boxes.tensor[0], atol=1e-3)
    assert {side for pair in sizes for side in pair} == {64, 96, 128} and any(a != b for a, b in sizes)


@pytest.mark.parametrize("flip", [False, True])
def test_instance_masks_agree_for_rle_and_polygon(flip):
    polygon = json.dumps([[10, 10, 110, 10, 10, 80]])
    rle = masks.convert_to_rle(polygon, 96, 128)
    instance_masks = InstanceMasks.from_stored(
        [polygon, json.dumps(masks.encode_mask(masks.decode_mask(rle))), None], Window(0, 0, 128, 96), (192, 256), flip
    )
    first, second, third = (
        instance_masks.crop_and_resize(index, np.array([30.0, 10, 240, 170]), 28) for index in range(3)
    )
    assert (first != second).float().mean() < 0.03 and 0.3 < first.float().mean() < 0.5 and third is None


def test_mask_loss_matches_detectron2(data, hardware):
    detector = tiny_model.build_detector(WITH_MASKS).to(hardware.device)
    head = detector.mask_head
    forward = Forward(detector, tiny_model.load_batch("box", data).to(hardware.device))
    torch.nn.init.normal_(head.predictor.weight)
    chosen = [rois[rois.gt_classes < 3] for rois in forward.sampled.rois]
    for rois, instance_masks in zip(chosen, forward.batch.masks, strict=True):
        rois.gt_masks = PolygonMasks([instance_masks.shapes[index] for index in rois.gt_index.tolist()])
    pooler = ROIPooler(14, [1 / 8, 1 / 16, 1 / 32], 0, "ROIAlignV2")
    with EventStorage(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        logits = head.layers(pooler(list(forward.features.values())[:3], [rois.proposal_boxes for rois in chosen]))
        losses = [tiny_model.create_detection_loss(hardware.device)(forward)["mask"], mask_rcnn_loss(logits, chosen)]
        weights = [head.deconv.weight, head.mask_fcn1.weight, detector.backbone.fpn_output3.weight]
        gradients = [torch.autograd.grad(loss, weights, retain_graph=True) for loss in losses]
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(("module", "architecture"), [(tiny_model, tiny_model.C4), (tiny_vit, tiny_vit.VIT)])
def test_mask_head_works_in_each_architecture_and_skips_missing_masks(data, module, architecture):
    detector = module.build_detector(replace(architecture, mask_channels=8))
    loss = tiny_model.create_detection_loss()
    assert loss(Forward(detector, tiny_model.load_batch("box", data, images=range(4))))["mask"] > 0
    without_masks = replace(data, masks=pa.chunked_array([[None] * 8], pa.string()))
    assert "mask" not in loss(Forward(detector, tiny_model.load_batch("box", without_masks)))
    images = tiny_model.load_batch("box", data).images[:1]
    for score_threshold, count in ((0, 5), (1, 0)):
        [(detections, _)] = predict_batch(detector.eval(), images, score_threshold=score_threshold, max_detections=5)
        assert detections.masks.shape == (count, 28, 28)
