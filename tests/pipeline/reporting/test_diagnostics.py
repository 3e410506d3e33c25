from dataclasses import replace

import pytest

from ovd.pipeline.reporting.class_statistics import ClassStatistics, MatchCounts
from ovd.pipeline.reporting.diagnostics import find_class_problems

GOOD_CLASS = ClassStatistics(
    name="cat",
    role="novel",
    train_box_count=0,
    pseudo_box_count=100,
    confident_box_count=10,
    val_box_count=10,
    ap50={"base": 50, "rkd": 50, "final": 48, "teacher": 52},
    all_matches=MatchCounts(10, 100, 9),
    confident_matches=MatchCounts(10, 10, 8),
)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, {}),
        ({"confident_matches": MatchCounts(10, 10, 2)}, {"bad-pseudo-boxes": "cat (precision 20.0, recall 90.0)"}),
        ({"confident_matches": MatchCounts(10, 0, 0)}, {"bad-pseudo-boxes": "cat (precision 9.0, recall 90.0)"}),
        (
            {"all_matches": MatchCounts(10, 0, 0), "confident_matches": MatchCounts(10, 0, 0)},
            {"bad-pseudo-boxes": "cat (recall 0.0)"},
        ),
        ({"ap50": {"base": 0, "rkd": 0, "final": 0.4}}, {"near-zero": "cat (0.4)"}),
        ({"ap50": {"base": 9, "rkd": 18, "final": 6}}, {"regressed": "cat (rkd 18.0, final 6.0)"}),
        ({"ap50": {"base": 9, "final": 70, "teacher": 81}}, {"below-teacher": "cat (teacher 81.0, final 70.0)"}),
        ({"pseudo_box_count": 0}, {"unsupervised": "cat"}),
        ({"val_box_count": 0, "ap50": {"base": None, "final": None}}, {"unmeasured": "cat"}),
    ],
)
def test_find_class_problems_names_failed_checks(changes, expected):
    diagnostics = find_class_problems(
        [replace(GOOD_CLASS, **changes)], "final", uses_pseudo_boxes=True, is_measured=True
    )
    assert {diagnostic.anchor: ", ".join(diagnostic.examples) for diagnostic in diagnostics} == expected
