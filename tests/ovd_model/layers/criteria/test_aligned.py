import math

import pytest
import torch
from detectron2.structures import Boxes, Instances
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_iou

from ovd_model.core.structures import DetectionLossConfig, Targets
from ovd_model.layers.criteria.aligned import assign_objects, compute_aligned_losses, pad_objects

CORNERS = 32.0 * torch.cartesian_prod(torch.arange(3), torch.arange(3))
EXTENTS = torch.cat([CORNERS, CORNERS + 32], dim=1)
ALL_VALID = torch.ones(1, 9, dtype=torch.bool)


def create_objects(boxes, classes, weights=None):
    boxes = Boxes(torch.tensor(boxes, dtype=torch.float32).reshape(-1, 4))
    weights = torch.tensor(weights or [1.0] * len(boxes))
    return Instances((96, 96), gt_boxes=boxes, gt_classes=torch.tensor(classes, dtype=torch.long), weights=weights)


def create_targets(objects, class_mask=(True, True), **options):
    config = DetectionLossConfig(torch.tensor(class_mask), criterion="aligned")
    return Targets(objects=objects, confident_objects=objects, loss_config=config, **options)


def test_compute_aligned_losses_matches_a_worked_example():
    """One location: IoU 0.5 with a hull that equals the union, a score of 0.25, and one side off by 16 pixels."""
    logits = torch.tensor([[[math.log(1 / 3), 0.0]]])
    boxes = torch.tensor([[[0.0, 0, 32, 32]]], requires_grad=True)
    targets = create_targets([create_objects([[0, 0, 32, 16]], [0])])
    losses = compute_aligned_losses(logits, boxes, EXTENTS[:1], ALL_VALID[:, :1], targets)
    positive = (0.5 - 0.25) ** 2 * -(0.5 * math.log(0.25) + 0.5 * math.log(0.75))
    assert losses["cls"].item() == pytest.approx(positive + 0.5**2 * math.log(2))
    assert losses["box"].item() == pytest.approx(2 * 0.5 + 5 * 16 / 768)


def test_assign_objects_takes_the_nearest_locations_for_an_object_that_no_box_overlaps():
    objects = pad_objects([create_objects([[70, 70, 74, 74]], [1], [0.5])])
    weights = assign_objects(torch.zeros(1, 9, 2), torch.full((1, 9, 2), 0.01), EXTENTS, ALL_VALID, objects)
    assert weights[0, :, 0].argmax() == 8 and weights.max() == 0.5
    assert weights[0, :, 0].count_nonzero() == 4 and not weights[..., 1].any()


@given(seed=st.integers(0, 10_000), counts=st.lists(st.integers(0, 5), min_size=1, max_size=3))
def test_assign_objects_is_independent_of_the_other_images(seed, counts):
    torch.manual_seed(seed)
    objects = []
    for count in counts:
        corners = 60 * torch.rand(count, 2)
        boxes = torch.cat([corners, corners + 1 + 30 * torch.rand(count, 2)], dim=1)
        objects.append(create_objects(boxes.tolist(), torch.randint(2, [count]).tolist()))
    boxes = EXTENTS + 10 * torch.rand(len(counts), 9, 4)
    scores = torch.rand(len(counts), 9, 2)
    is_valid = torch.rand(len(counts), 9) > 0.2

    def assign_images(rows):
        padded = pad_objects(objects[rows])
        return assign_objects(box_iou(boxes[rows], padded.boxes), scores[rows], EXTENTS, is_valid[rows], padded)

    together = assign_images(slice(None))
    assert not together[~is_valid].any()
    for index, count in enumerate(counts):
        torch.testing.assert_close(together[index, :, :count], assign_images(slice(index, index + 1))[0, :, :count])
        assert not together[index, :, count:].any()


def test_compute_aligned_losses_has_no_negatives_where_a_class_is_not_annotated():
    logits = torch.zeros(2, 9, 3, requires_grad=True)
    objects = [create_objects([[0, 0, 30, 30]], [0]), create_objects([], [])]
    exhaustive_mask = torch.tensor([[False, True, True, False], [True] * 4])
    targets = create_targets(objects, (True, True, False), exhaustive_mask=exhaustive_mask)
    losses = compute_aligned_losses(logits, EXTENTS.expand(2, -1, -1), EXTENTS, ALL_VALID.expand(2, -1), targets)
    losses["cls"].backward()
    assert list(losses) == ["cls"]
    assert logits.grad.count_nonzero(dim=1).tolist() == [[4, 9, 0], [9, 9, 0]]


def test_compute_aligned_losses_runs_without_reading_values():
    """A meta tensor has no values, so any operation that would make the CPU wait for a GPU raises."""
    logits, boxes = (torch.empty(1, 9, width, device="meta", requires_grad=True) for width in (2, 4))
    objects = [create_objects([[0, 0, 30, 30]], [0]).to("meta")]
    config = DetectionLossConfig(torch.ones(2, dtype=torch.bool, device="meta"))
    targets = Targets(objects=objects, confident_objects=objects, loss_config=config)
    losses = compute_aligned_losses(logits, boxes, EXTENTS.to("meta"), ALL_VALID.to("meta"), targets)
    assert {name: loss.shape for name, loss in losses.items()} == {"cls": (), "box": ()}
