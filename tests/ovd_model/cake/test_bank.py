import math
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ovd_model.cake.bank import FeatureBank
from ovd_model.cake.quality import quality_scores
from tests.project import ROOT, read_code_examples


def insert_candidates(bank, qualities, *, step=0, label=0):
    """Each candidate's embedding is (1, its quality)."""
    quality = torch.tensor(qualities)
    embeddings = torch.stack([torch.ones_like(quality), quality], dim=1)
    bank.update(embeddings, torch.full([len(quality)], label), quality, step=step, min_quality=1, half_life=10)
    return pytest.approx(bank.quality[label, : bank.counts[label]].tolist())


def test_quality_scores_match_worked_example():
    """The proposals overlap the first box by 0.9, 1, 0.8 and 0.5; the second has one match and the third none."""
    proposals = torch.tensor([[0.0, 0, 10, 9], [0, 0, 10, 10], [0, 0, 10, 8], [0, 0, 10, 5]])
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 4], [50, 50, 60, 60]])
    others = (math.exp(1) * 0.5 + math.exp(0.8) * 0.2) / (math.exp(1) + math.exp(0.8))
    actual = quality_scores(boxes, proposals, torch.tensor([0.9, 0.5, 0.2, 0.99]))
    assert actual.tolist() == pytest.approx([0.9 + others, 0.99, 0])


def test_quality_scores_are_zero_without_overlap():
    empty = torch.tensor([[5.0, 5, 5, 5]])
    assert quality_scores(empty, empty, torch.ones(1)).tolist() == [0]
    assert quality_scores(empty, empty[:0], torch.ones(0)).tolist() == [0]


def test_feature_bank_update_matches_worked_example():
    bank = FeatureBank(clusters=2, capacity=2, width=2)
    assert insert_candidates(bank, [1.0, 1.5, 1.25]) == [1.5, 1.25]  # the threshold is strict
    assert insert_candidates(bank, [1.25, 1.125]) == [1.5, 1.25]  # and so is the comparison
    assert insert_candidates(bank, [1.75, 1.625]) == [1.625, 1.75]
    assert insert_candidates(bank, [1.125], step=5) == [1.625, 1.75]  # 1.625 / √2 is 1.149
    assert insert_candidates(bank, [1.125], step=6) == [1.125, 1.75]
    assert (bank.fill(), bank.steps[0].tolist()) == (0.5, [6, 0])
    angle = (math.atan(1.125) + math.atan(1.75)) / 2
    torch.testing.assert_close(bank.compute_centers(), torch.tensor([[math.cos(angle), math.sin(angle)]]))


@given(st.lists(st.tuples(st.integers(0, 2), st.lists(st.integers(0, 32), max_size=6)), max_size=8))
def test_feature_bank_keeps_best_within_capacity(offers):
    bank = FeatureBank(clusters=3, capacity=3, width=2)
    seen = {0: [], 1: [], 2: []}
    for label, sixteenths in offers:
        seen[label] += [n / 16 for n in sixteenths if n > 16]
        assert (
            sorted(insert_candidates(bank, [n / 16 for n in sixteenths], label=label).expected)
            == sorted(seen[label])[-3:]
        )


def test_feature_bank_is_frozen_in_eval_mode():
    assert insert_candidates(FeatureBank(clusters=1, capacity=2, width=2).eval(), [1.5]) == []


def test_documented_example_runs_without_detectron2():
    check = "import sys; assert 'detectron2' not in sys.modules and bank.fill() > 0 and student.grad.any()"
    subprocess.run(
        [sys.executable, "-c", read_code_examples("docs/method/cake.md", "python")[0] + check], cwd=ROOT, check=True
    )
