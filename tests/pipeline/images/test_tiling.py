import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ovd.pipeline.datasets.resolution import TILE_SIZES
from ovd.pipeline.images.tiling import MAX_TILE_COUNT, Tile, compute_tiles, count_image_tiles, override_tile_size
from ovd.pipeline.runtime.errors import InputError

IMAGE_SIDES = st.integers(1, 3000)
TILE_SIDES = st.integers(128, 800)


@given(IMAGE_SIDES, IMAGE_SIDES, TILE_SIDES)
def test_compute_tiles_covers_image_with_finest_level(width, height, tile_size):
    tiles = compute_tiles(width, height, tile_size)
    is_covered = np.zeros((height, width), bool)
    for left, top, right, bottom in (tile.box for tile in tiles if not tile.min_box_side):
        assert 0 <= left < right <= width and 0 <= top < bottom <= height
        assert max(right - left, bottom - top) <= 1.25 * tile_size
        is_covered[top:bottom, left:right] = True
    assert is_covered.all()
    assert tiles[-1].box == (0, 0, width, height)
    assert len(tiles) == count_image_tiles(width, height, tile_size)


@given(IMAGE_SIDES, IMAGE_SIDES, TILE_SIDES, st.integers(0, 2**32 - 1))
def test_find_reported_boxes_reports_every_box_whole(width, height, tile_size, seed):
    rng = np.random.default_rng(seed)
    image_size = np.array([width, height])
    sizes = image_size ** rng.random((500, 2))  # log-uniform, from one pixel to the whole side
    origins = rng.uniform(-0.1, 1.1, (500, 2)).clip(0, 1) * (image_size - sizes)  # some touch the image's border
    boxes = np.hstack([origins, np.minimum(origins + sizes, image_size)])
    is_reported = np.zeros(len(boxes), bool)
    for tile in compute_tiles(width, height, tile_size):
        mask = tile.find_reported_boxes(boxes)
        assert (boxes[mask, :2] >= tile.box[:2]).all() and (boxes[mask, 2:] <= tile.box[2:]).all()
        is_reported |= mask
    assert is_reported.all()


def test_find_reported_boxes_drops_truncated_and_small_boxes():
    first_tile, *_, whole_image = compute_tiles(1000, 400, 400)
    boxes = np.array([[0, 0, 30, 30], [300, 0, 400, 50]])
    assert first_tile.find_reported_boxes(boxes).tolist() == [True, False]
    assert whole_image.find_reported_boxes(boxes).tolist() == [False, True]


@pytest.mark.parametrize("tile_size", [None, 400, 9000])
def test_compute_tiles_keeps_small_image_whole(tile_size):
    assert compute_tiles(500, 300, tile_size) == [Tile((0, 0, 500, 300))]


@pytest.mark.parametrize("function", [compute_tiles, count_image_tiles])
def test_compute_tiles_rejects_too_many_tiles_without_building_them(function):
    with pytest.raises(InputError, match=rf"maximum is {MAX_TILE_COUNT}\. Raise tile_size"):
        function(10**9, 10**9, 128)


@pytest.mark.parametrize("width", [500, 13_000, 40_000])
def test_count_image_tiles_accepts_largest_decodable_image_at_automatic_size(width):
    assert count_image_tiles(width, 2 * Image.MAX_IMAGE_PIXELS // width, min(TILE_SIZES)) <= MAX_TILE_COUNT


@pytest.mark.parametrize(("tile_size", "expected"), [(None, 768), (0, None), (128, 128), (np.int64(500), 500)])
def test_override_tile_size_defaults_to_model(tile_size, expected):
    assert override_tile_size(768, tile_size) == expected


@pytest.mark.parametrize("tile_size", [-1, 127, 256.5, "auto", True])
def test_override_tile_size_rejects_invalid_value(tile_size):
    with pytest.raises(InputError, match="0 for whole images"):
        override_tile_size(None, tile_size)
