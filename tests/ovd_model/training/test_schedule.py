import pytest

from ovd_model.training.schedule import Schedule


@pytest.mark.parametrize(
    ("step", "learning_rate"),
    [(0, 2e-5), (500, 0.01001), (1000, 0.02), (59999, 0.02), (60000, 0.002), (79999, 0.002), (80000, 0.0002)],
)
def test_schedule_matches_the_papers_1x(step, learning_rate):
    assert 0.02 * Schedule(step_count=90000, learning_rate=0.02, warmup_steps=1000).compute_factor(
        step
    ) == pytest.approx(learning_rate)


@pytest.mark.parametrize(("step", "learning_rate"), [(0, 2e-5), (30, 0.015), (45, 0.01), (90, 0)])
def test_schedule_follows_cosine(step, learning_rate):
    assert 0.02 * Schedule(step_count=90, learning_rate=0.02, warmup_steps=10, cosine=True).compute_factor(
        step
    ) == pytest.approx(learning_rate)
