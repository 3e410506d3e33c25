import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ovd_model.layers.criteria.sampled import compute_classification_loss
from ovd_model.losses.pms import compute_pms_loss
from ovd_model.losses.rkd import compute_irm_loss, compute_l1_loss

SEEDS = st.integers(0, 10_000)


@pytest.mark.parametrize("loss", [compute_l1_loss, compute_irm_loss])
@given(seed=SEEDS, rows=st.integers(2, 12))
def test_distillation_losses_ignore_scale_and_order(loss, seed, rows):
    torch.manual_seed(seed)
    student = torch.randn(rows, 8)
    teacher = torch.randn(rows, 8)
    order = torch.randperm(rows)
    lengths = torch.rand(rows, 1) + 0.5
    torch.testing.assert_close(
        loss(lengths * student[order], teacher[order]), loss(student, teacher), atol=1e-3, rtol=1e-4
    )
    assert loss(lengths * teacher, teacher) < 1e-4 and loss(student, teacher) > 0


@given(SEEDS)
def test_classification_loss_skips_masked_classes_and_background(seed):
    torch.manual_seed(seed)
    logits = torch.randn(9, 7, requires_grad=True)
    mask = torch.rand(6) < 0.5
    compute_classification_loss(logits, torch.randint(7, (9,)), mask).backward()
    assert logits.grad.any(dim=0).tolist() == [*mask.tolist(), False]


def test_pms_loss_averages_over_images_without_boxes():
    logits = torch.randn(1, 4)
    zero = torch.tensor([0])
    labels = torch.tensor([[True, False, False], [False, False, False]])
    torch.testing.assert_close(
        compute_pms_loss(logits, zero, zero, labels), compute_pms_loss(logits, zero, zero, labels[:1]) / 2
    )
