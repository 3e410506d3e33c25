import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ovd_model.cake.clusters import assign, cluster_loss, compute_centers

SEEDS = st.integers(0, 10**6)
COUNTS = st.integers(1, 12)


def create_regions(seed, count):
    generator = torch.Generator().manual_seed(seed)
    student, teacher = torch.randn(2, count, 8, generator=generator)
    return student, teacher, torch.randint(4, [count], generator=generator)


def test_assign_picks_nearest_name_by_angle():
    assert assign(torch.tensor([[3.0, 4], [4, 3]]), torch.tensor([[10.0, 0], [0, 1]])).tolist() == [1, 0]


def test_compute_centers_returns_unit_mean():
    actual = compute_centers(torch.tensor([[5.0, 0], [3, 4], [0, 2]]), torch.tensor([7, 2, 7]))
    torch.testing.assert_close(actual, torch.tensor([[0.6, 0.8], [0.5**0.5, 0.5**0.5]]))


def test_cluster_loss_matches_worked_example():
    """δ(w_a, u_a') is [[.6, 1, 1], [.4, 0, 1], [1.2, 1, 0]]: 0.6 on the diagonal and 5.6 off it."""
    student = torch.tensor([[1.0, 0], [0, 1], [-1, 0]])
    teacher = torch.tensor([[3.0, 4], [0, 1], [-1, 0]])
    assert cluster_loss(student, teacher, torch.arange(3)).item() == pytest.approx(100 * (0.6 / 3 - 5.6 / 6))
    assert cluster_loss(student, teacher, torch.arange(3), printed=True).item() == pytest.approx(100 * (0.6 - 5.6) / 3)


@given(SEEDS, COUNTS)
def test_cluster_loss_ignores_order(seed, count):
    batch = create_regions(seed, count)
    order = torch.randperm(count, generator=torch.Generator().manual_seed(seed))
    shuffled = cluster_loss(*(column[order] for column in batch))
    torch.testing.assert_close(shuffled, cluster_loss(*batch), atol=1e-4, rtol=0)


@given(SEEDS, COUNTS, st.sampled_from([0.01, 0.3, 100]))
def test_cluster_loss_is_minimal_at_the_teacher(seed, count, distance):
    noise, teacher, labels = create_regions(seed, count)
    assert cluster_loss(teacher + distance * noise, teacher, labels) >= cluster_loss(teacher, teacher, labels) - 1e-4


def test_cluster_loss_printed_form_rewards_leaving_the_teacher():
    teacher = torch.tensor([[1.0, 0], [1, 0.1], [1, -0.1]])
    labels = torch.arange(3)
    assert cluster_loss(-teacher, teacher, labels, printed=True) < cluster_loss(teacher, teacher, labels, printed=True)


@pytest.mark.parametrize("count", [0, 1, 5])
def test_cluster_loss_has_finite_gradients_with_few_classes(count):
    student, teacher, _ = create_regions(0, count)
    loss = cluster_loss(student.requires_grad_(), teacher, torch.zeros(count, dtype=torch.long))
    loss.backward()
    assert loss.isfinite() and student.grad.isfinite().all() and student.grad.any() == (count > 0)
