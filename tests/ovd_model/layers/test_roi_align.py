import pytest
import torch
import torch.nn.functional as F
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes
from hypothesis import given
from hypothesis import strategies as st

from ovd_model.layers.feature_maps import FeatureMaps
from ovd_model.layers.roi_align import SparseRoiAlign

# Inside, across and beyond the edges of a 320×448 image, and from empty to larger than it.
CORNERS = st.integers(-400, 4000).map(lambda x: x / 8.3)
SIDES = st.integers(0, 5000).map(lambda x: x / 7.7)
BOXES = st.lists(
    st.tuples(CORNERS, CORNERS, SIDES, SIDES).map(lambda b: (*b[:2], b[0] + b[2], b[1] + b[3])), max_size=6
)


def create_feature_maps(strides):
    generator = torch.Generator().manual_seed(0)
    levels = {str(s): torch.randn(2, 3, 320 // s, 448 // s, generator=generator).requires_grad_() for s in strides}
    return FeatureMaps(levels, [(320, 448)] * 2)


@pytest.mark.parametrize(
    "pooler",
    [SparseRoiAlign(output_size=7, strides=(4, 8, 16, 32)), SparseRoiAlign(output_size=14, strides=(16,), bin_step=2)],
)
@given(first=BOXES, second=BOXES.filter(len))
def test_sparse_roi_align_matches_detectron2(pooler, first, second):
    maps = create_feature_maps(pooler.strides)
    boxes = [Boxes(torch.tensor(corners)) for corners in (first, second)]
    levels = list(maps.levels.values())
    image_indices = torch.tensor([0] * len(first) + [1] * len(second))
    actual = pooler(maps, image_indices, Boxes.cat(boxes).tensor)
    stock = ROIPooler(pooler.output_size, [1 / stride for stride in pooler.strides], 0, "ROIAlignV2")
    expected = stock(levels, boxes)[..., :: pooler.bin_step, :: pooler.bin_step]
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    weights = torch.randn(actual.shape, generator=torch.Generator().manual_seed(1))
    torch.testing.assert_close(
        *(torch.autograd.grad(x, levels, weights) for x in (actual, expected)), atol=1e-3, rtol=0
    )


def test_sparse_roi_align_tolerates_non_finite_boxes():
    maps = create_feature_maps((8, 16))
    boxes = torch.tensor([[0, 0, torch.inf, 9], [torch.nan] * 4])
    assert SparseRoiAlign(output_size=7, strides=(8, 16))(maps, torch.tensor([0, 1]), boxes).isfinite().all()


def test_gather_windows_matches_unfold():
    maps = create_feature_maps((32, 64))
    unfolded = torch.cat([F.unfold(x, 3, padding=1).unflatten(1, (3, 9)) for x in maps.levels.values()], dim=3)
    image_indices, location = torch.cartesian_prod(torch.arange(2), torch.arange(maps.location_count)).T
    assert torch.equal(
        maps.gather_windows(image_indices, location.contiguous()), unfolded.permute(0, 3, 2, 1).flatten(2).flatten(0, 1)
    )
