import pytest
from hypothesis import given
from hypothesis import strategies as st

from ovd.pipeline.reporting.recommendation import choose_model, describe_recommendation
from ovd.pipeline.reporting.results_table import format_table

SCORES = st.tuples(st.floats(0, 100), st.floats(0, 100))


def make_metrics(**scores):
    """Each value is (novel AP50, all AP50)."""
    return {name: {"ap50_novel": novel, "ap50_all": overall} for name, (novel, overall) in scores.items()}


@pytest.mark.parametrize(
    ("base", "final", "expected"),
    [
        ((30, 40), (10, 45), "base"),
        ((30, 40), (30, 40), "final"),
        ((30.1, 20), (30, 60), "final"),
        ((0.2, 20), (0.1, 60), "final"),
        ((None, 50), (None, 40), "base"),
        ((None, None), (None, None), "final"),
    ],
)
def test_choose_model_ranks_by_novel_then_all_ap50(base, final, expected):
    assert choose_model(make_metrics(base=base, rkd=base, final=final, teacher=(99, 99))) == expected


@given(SCORES, SCORES, SCORES)
def test_choose_model_never_returns_dominated_model(base, rkd, final):
    scores = {"base": base, "rkd": rkd, "final": final}
    chosen = scores[choose_model(make_metrics(**scores))]
    assert not any(other != chosen and other[0] >= chosen[0] and other[1] >= chosen[1] for other in scores.values())


def test_describe_recommendation_names_whatever_scores_higher():
    assert describe_recommendation(make_metrics(base=(30, 40), final=(10, 45), teacher=(35, 20))) == [
        "Use base (novel AP50 30.0, all AP50 40.0): --model data/models/base",
        "Without that option, commands use final (novel AP50 10.0, all AP50 45.0).",
        "The teacher by itself scores higher than base in novel AP50: 35.0 against 30.0.",
        "final has the highest all AP50, 45.0: --model data/models/final",
    ]
    assert "No trained model reaches 5 in novel AP50." in describe_recommendation(make_metrics(final=(0, 45)))


def test_format_table_prints_names_verbatim():
    name = "[bold]a[/b]:cat:" + "x" * 200
    assert format_table(make_metrics(**{name: (1, None)})).splitlines()[1].split() == [name, "1.0", "–"]
