import torch
from hypothesis import given
from hypothesis import strategies as st

from ovd.pipeline.teachers.proposer import Candidates
from ovd.pipeline.teachers.selection import select_boxes


def compute_inclusive_iou(a, b):
    def area(x1, y1, x2, y2):
        return max(x2 - x1 + 1, 0) * max(y2 - y1 + 1, 0)

    shared = area(max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3]))
    return shared / (area(*a) + area(*b) - shared)


@given(st.integers(0, 10_000))
def test_select_boxes_matches_greedy_nms_on_whole_unclipped_pixels(seed):
    generator = torch.Generator().manual_seed(seed)
    corners = torch.rand(30, 2, generator=generator) * 0.6 - 0.2
    boxes = torch.cat([corners, corners + torch.rand(30, 2, generator=generator)], dim=1)
    scores = torch.rand(30, generator=generator)
    expected = []
    for index in scores.argsort(descending=True):
        box = [int(value * side) for value, side in zip(boxes[index], (16, 8, 16, 8), strict=True)]
        if all(compute_inclusive_iou(box, kept) <= 0.5 for kept in expected):
            expected.append(box)
    actual = select_boxes(Candidates(boxes, scores), width=16, height=8, count=12)
    assert actual[:, :4].tolist() == expected[:12]
    assert actual[:, 4].tolist() == sorted(actual[:, 4].tolist(), reverse=True)


@given(st.integers(0, 10_000), st.integers(1, 20), st.floats(0, 1))
def test_select_boxes_keeps_count_and_every_further_box_above_threshold(seed, count, keep_above):
    generator = torch.Generator().manual_seed(seed)
    origins = torch.rand(300, 2, generator=generator)
    candidates = Candidates(torch.cat([origins, origins + 0.05], dim=1), torch.rand(300, generator=generator))
    survivors = select_boxes(candidates, width=640, height=480, count=300).tolist()
    actual = select_boxes(candidates, width=640, height=480, count=count, keep_above=keep_above).tolist()
    assert actual == [row for rank, row in enumerate(survivors) if rank < count or row[4] > keep_above]
