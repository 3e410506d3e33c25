import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ovd_model.losses.self_distillation import SCORE_SCALE, SelfDistillationLoss, compute_score_loss
from ovd_model.training.forward import Forward
from tests import tiny_model, tiny_vit


def test_compute_score_loss_matches_a_worked_example():
    """At the temperature 2, the teacher's four probabilities are 0.5 and the student's 0.75."""
    divergence = 0.5 * math.log(0.5 / 0.75) + 0.5 * math.log(0.5 / 0.25)
    loss = compute_score_loss(torch.full((4, 1), 2 * math.log(3)), torch.zeros(4, 1), torch.ones(1))
    assert loss.item() == pytest.approx(SCORE_SCALE * 4 * (4 * divergence) / (4 * 0.5))


@given(st.integers(0, 10_000))
def test_compute_score_loss_is_least_at_the_teachers_logits(seed):
    student, teacher = 8 * torch.randn(2, 6, 3, generator=torch.Generator().manual_seed(seed))
    assert (
        compute_score_loss(teacher, teacher, torch.ones(3)) == 0 < compute_score_loss(student, teacher, torch.ones(3))
    )


def test_self_distillation_loss_measures_drift_on_the_teachers_names(tmp_path):
    batch = tiny_model.load_batch("box", tiny_model.draw_squares(tmp_path))
    student = tiny_vit.build_detector(hardware=None)
    teacher = tiny_vit.build_detector().eval()
    teacher.set_vocabulary(torch.randn(5, tiny_vit.WIDTH))

    def compute_terms(beta1, beta2):
        loss = SelfDistillationLoss(
            teacher=teacher, name_weights=torch.ones(5), image_fraction=0.5, beta1=beta1, beta2=beta2
        )
        return loss(Forward(student, batch))

    initial = compute_terms(1, 1)
    student.encoder.blocks[0].fc2.weight.data *= 3
    drifted = compute_terms(1, 1)
    assert all(drifted[name] > 20 * initial[name].abs() for name in ("l1", "scores"))
    torch.testing.assert_close(compute_terms(2, 3), {"l1": 2 * drifted["l1"], "scores": 3 * drifted["scores"]})
    drifted["scores"].backward()
    assert student.encoder.blocks[0].fc2.weight.grad.any() and student.class_count == 3
