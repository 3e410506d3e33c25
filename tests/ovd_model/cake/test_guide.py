import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ovd_model.cake.guide import CategoryGuide, compute_membership, compute_subspace

PLANE = torch.tensor([[1.0, 0, 0], [1, 1, 0], [2, 1, 0]])  # of rank 2
HIDDEN = torch.tensor([[[3.0, 0, 4], [0, 0, 2]]])  # cosines of 0.6 and 0 with the plane
LOGITS = torch.tensor([[-2.0, 3, 0, -1]])  # two anchors at each location
MU = 1 / (1 + math.exp(-0.6 / 5))


def build_guide(printed=False):
    module = CategoryGuide(channels=3, width=3, rank=3, tau=5, printed=printed)
    module.embed.load_state_dict({"weight": torch.eye(3), "bias": torch.zeros(3)})
    return module


@given(st.integers(0, 10**6), st.integers(1, 5))
def test_compute_membership_matches_explicit_projection(seed, count):
    rows = torch.randn(count + 4, 8, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    centers = rows[:count]
    f = rows[count:]
    expected = (torch.cosine_similarity(f, f @ centers.pinverse() @ centers) / 5).sigmoid()
    torch.testing.assert_close(compute_membership(f, compute_subspace(centers, 6), 5), expected)


def test_compute_subspace_drops_weakest_directions():
    basis = compute_subspace(torch.diag(torch.tensor([1.0, 3, 2])), 2)
    torch.testing.assert_close(basis @ basis.T, torch.diag(torch.tensor([0.0, 1, 1])))


def test_category_guide_matches_worked_example():
    logit_form = build_guide()
    printed = build_guide(printed=True)
    for module in (logit_form, printed):
        module.update_basis(PLANE)
    shift = 4 * (MU - 0.5)
    assert logit_form(HIDDEN, LOGITS)[0].tolist() == pytest.approx([-2 + shift, 3 + shift, 0, -1], abs=1e-5)
    expected = [1 / (1 + math.exp(2)) + MU, 1, 1, 1 / (1 + math.e) + 0.5]
    assert printed(HIDDEN, LOGITS).sigmoid()[0].tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("printed", [False, True])
def test_category_guide_is_identity_with_empty_bank(printed):
    module = build_guide(printed)
    module.gamma.data.fill_(0.3)
    module.update_basis(PLANE[:0])
    assert torch.equal(module(HIDDEN, LOGITS), LOGITS)


def test_category_guide_gradient_skips_the_embedding():
    module = build_guide()
    module.update_basis(PLANE)
    module(HIDDEN, LOGITS).sum().backward()
    assert module.embed.weight.grad is None
    assert (module.alpha.grad.item(), module.gamma.grad.item()) == pytest.approx((8 * (MU - 0.5), 16), abs=1e-5)
