import torch
from detectron2.layers import batched_nms
from hypothesis import given
from hypothesis import strategies as st

from ovd_model.layers.nms import select_top_k_after_nms, vote_boxes


@given(st.integers(0, 999), st.integers(0, 600), st.integers(1, 30), st.sampled_from([2.0, 20.0, 200.0]))
def test_select_top_k_after_nms_matches_full_nms(seed, count, k, spread):
    torch.manual_seed(seed)
    corner = spread * torch.rand(count, 2)
    scores = torch.randperm(count).float()
    groups = torch.randint(3, [count])
    boxes = torch.cat([corner, corner + 10], dim=1)
    kept = select_top_k_after_nms(boxes, scores, groups, iou_threshold=0.5, k=k)
    assert torch.equal(kept, batched_nms(boxes, scores, groups, 0.5)[:k])


def test_vote_boxes_uses_only_overlapping_boxes():
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 15], [20, 20, 30, 30], [5, 5, 5, 5]])
    scores = torch.tensor([[0.8, 0.4, 0.9, 0.9]] * 2)
    torch.testing.assert_close(
        vote_boxes(boxes[[0, 3]], boxes, scores, iou_threshold=0.5), torch.tensor([[0.0, 0, 10, 11], [5] * 4])
    )
