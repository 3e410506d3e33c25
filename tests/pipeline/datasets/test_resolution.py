import pyarrow as pa
import pytest

from ovd.pipeline.datasets.resolution import MedianBox, choose_resolution, describe_resolution, measure_median_box
from ovd.pipeline.storage import tables


@pytest.mark.parametrize(
    ("median_box", "expected"),
    [
        pytest.param(MedianBox(100, 0.2, 640), (180, None), id="large objects"),
        pytest.param(MedianBox(55, 0.1, 640), (300, None), id="medium objects"),
        pytest.param(MedianBox(60, 0.07, 1024), (576, None), id="small objects"),
        pytest.param(MedianBox(400, 0.12, 4000), (180, None), id="large objects in large images"),
        pytest.param(MedianBox(55, 0.016, 4000), (576, 768), id="small objects in large images"),
        pytest.param(MedianBox(4, 0.001, 4000), (576, 384), id="minimum tile size"),
        pytest.param(MedianBox(8, 0.02, 416), (576, None), id="small objects in small images"),
        pytest.param(None, (576, None), id="no boxes"),
    ],
)
def test_choose_resolution_follows_median_box(median_box, expected):
    resolution = choose_resolution(median_box)
    assert resolution == expected
    assert f"patches: {expected[0]}, tile_size: {expected[1] or 'null'}" in describe_resolution(resolution, median_box)


def test_measure_median_box_uses_each_boxs_image_and_ignores_crowds():
    images = pa.table({"image": ["a", "b"], "width": [100, 800], "height": [100, 200]})
    rows = [
        {"image": "b", "box": [0, 0, 40, 10], "crowd": False},
        {"image": "b", "box": [5, 5, 45, 45], "crowd": False},
        {"image": "a", "box": [0, 0, 30, 30], "crowd": False},
        {"image": "a", "box": [0, 0, 99, 99], "crowd": True},
    ]
    boxes = pa.Table.from_pylist(rows, tables.BOXES)
    assert measure_median_box(boxes, images) == pytest.approx((30, 0.1, 800))
    assert measure_median_box(boxes.slice(3), images) is None
