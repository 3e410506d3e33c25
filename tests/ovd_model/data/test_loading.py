from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ovd_model.core.resizing import ShortestEdgeResizer
from ovd_model.data.loading import load_micro_batch
from ovd_model.data.sampling import MicroBatchSpec
from ovd_model.data.training_set import BoxSet
from tests import tiny_model


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tiny_model.draw_squares(tmp_path_factory.mktemp("squares"))


@given(seed=st.integers(0, 1000), side=st.integers(64, 200))
def test_load_micro_batch_transforms_all_boxes_with_the_image(data, seed, side):
    source = replace(tiny_model.create_source("box", data), resizer=ShortestEdgeResizer(side, 240))
    batch = load_micro_batch(data, MicroBatchSpec(source, [2, 0], seed))
    for group in (batch.truth, batch.teacher, batch.pseudo):
        for image, boxes, classes in zip(batch.images, group.boxes, batch.truth.values, strict=True):
            for box, channel in zip(boxes.tensor, classes, strict=True):
                ys, xs = torch.where(image[channel] > 192)
                extent = torch.stack([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])
                assert (box - extent).abs().max() <= 1


def test_load_micro_batch_clips_and_keeps_outside_boxes(data):
    outside = BoxSet(np.array([0, 0]), np.array([[-9, -9, 999, 50], [0, 200, 128, 300]], np.float32), np.array([0, 1]))
    batch = tiny_model.load_batch("image", replace(data, pseudo=outside))
    assert [boxes.tensor.tolist() for boxes in batch.pseudo.boxes] == [[[0, 0, 128, 50], [0, 96, 128, 96]], []]


def test_load_micro_batch_flips_half_the_images(data):
    images = tiny_model.load_batch("box", data, images=[0] * 200).images
    assert 80 < sum(torch.equal(image, images[0]) for image in images) < 120


@pytest.mark.parametrize(
    ("size", "shape"), [((640, 480), (800, 1067)), ((300, 900), (1333, 444)), ((9000, 2), (1, 1333))]
)
def test_shortest_edge_resizer_limits_both_sides(size, shape):
    assert ShortestEdgeResizer(800, 1333)(Image.new("RGB", size)).shape == (3, *shape)
