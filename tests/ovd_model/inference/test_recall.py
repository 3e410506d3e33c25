from math import inf

import torch

from ovd_model.inference.recall import compute_proposal_ranks, compute_recall


def test_compute_recall_counts_objects_covered_by_top_proposals():
    objects = torch.tensor([[0.0, 0, 10, 10], [20, 20, 30, 30], [40, 40, 50, 50]])
    proposals = torch.tensor([[0.0, 0, 10, 5], *[[20, 20, 30, 24]] * 9, [20, 20, 30, 30]])
    assert (
        compute_proposal_ranks(objects, proposals) == [0, 10, inf]
        and compute_proposal_ranks(objects, proposals[:0]) == [inf] * 3
    )
    expected = {"novel_at_10": 33.33, "novel_at_100": 66.67, "base_at_10": None, "base_at_100": None}
    assert compute_recall({"novel": [0, 10, inf], "base": []}) == expected
