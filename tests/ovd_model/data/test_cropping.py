import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ovd.pipeline.images import masks
from ovd.pipeline.images.decoding import ImageInfo
from ovd_model.architectures.dense_vit.preprocessing import PatchGridResizer
from ovd_model.data.cropping import Window, sample_windows
from ovd_model.data.loading import load_micro_batch
from ovd_model.data.sampling import MicroBatchSpec
from tests import tiny_model

NO_BOXES = np.empty((0, 4), np.float32)
SIDES = st.integers(1, 5000)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Every other square has a polygon, and the rest a run-length encoding."""
    dataset = tiny_model.draw_squares(tmp_path_factory.mktemp("squares"))
    polygons = [
        json.dumps([[x1, y1, x2, y1, x2, y2, x1, y2]]) for x1, y1, x2, y2 in dataset.ground_truth.boxes.tolist()
    ]
    bitmaps = [masks.decode_mask(masks.convert_to_rle(polygon, 96, 128)) for polygon in polygons[::2]]
    polygons[::2] = [json.dumps(masks.encode_mask(bitmap)) for bitmap in bitmaps]
    return replace(dataset, masks=pa.chunked_array([polygons]))


def create_image_info(width, height):
    return ImageInfo(Path(), "image.jpg", "", width, height, True)


@given(seed=st.integers(0, 1000), tile_size=st.sampled_from([None, 64]))
def test_load_micro_batch_keeps_boxes_and_masks_on_their_objects_in_crops(dataset, seed, tile_size):
    source = replace(tiny_model.create_source("box", dataset), zoom=(0.5, 2.5), tile_size=tile_size)
    batch = load_micro_batch(dataset, MicroBatchSpec(source, [2, 0], seed))
    for index, image in enumerate(batch.images):
        assert torch.equal(batch.teacher.boxes[index].tensor, batch.truth.boxes[index].tensor)
        assert len(batch.masks[index].shapes) == len(batch.truth.boxes[index])
        for row, (box, channel) in enumerate(zip(batch.truth.boxes[index], batch.truth.values[index], strict=True)):
            ys, xs = torch.where(image[channel] > 192)
            assert (box - torch.stack([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])).abs().max() <= 1
            assert batch.masks[index].crop_and_resize(row, box.numpy(), 7).float().mean() > 0.9


def test_find_visible_boxes_requires_a_quarter_of_the_area():
    corners = np.array([[0, 0, 20, 20], [0, 0, 30, 30], [200, 0, 220, 20], [50, 50, 50, 60]], np.float32)
    assert Window(10, 10, 100, 100).find_visible_boxes(corners).tolist() == [False, True, False, False]


@given(sizes=st.lists(st.tuples(SIDES, SIDES), min_size=1, max_size=4), seed=st.integers(0, 1000))
def test_sample_windows_overlap_their_images(sizes, seed):
    images = [create_image_info(*size) for size in sizes]
    rng = np.random.default_rng(seed)
    windows = sample_windows(images, [NO_BOXES] * len(images), zoom=(0.5, 2), tile_size=768, rng=rng)
    for image, window in zip(images, windows, strict=True):
        for start, length, side in (
            (window.left, window.width, image.width),
            (window.top, window.height, image.height),
        ):
            assert min(start + length, side) - max(start, 0) == min(length, side)


def test_sample_windows_give_a_batch_one_shape():
    images = [create_image_info(*size) for size in [(640, 480), (500, 333), (512, 512), (1280, 720), (800, 600)]]
    windows = sample_windows(images, [NO_BOXES] * 5, zoom=(0.6, 1.6), tile_size=None, rng=np.random.default_rng(0))
    blank_images = [window.crop_image(Image.new("RGB", (1, 1))) for window in windows]
    assert {PatchGridResizer(300)(image).shape for image in blank_images} == {(3, 480, 640)}


def test_sample_windows_find_a_rare_object_in_a_large_image():
    box = np.array([[5000, 3000, 5040, 3040]], np.float32)
    images = [create_image_info(8000, 6000)] * 200
    windows = sample_windows(images, [box] * 200, zoom=(1, 1), tile_size=768, rng=np.random.default_rng(0))
    assert 80 < sum(window.find_visible_boxes(box).item() for window in windows) < 140
