"""The checks behind "What to look at first"."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ovd.pipeline.reporting.class_statistics import ClassStatistics
from ovd.pipeline.reporting.recommendation import NEAR_ZERO_AP50

# All in percent.
MIN_PRECISION = 50.0
MIN_RECALL = 25.0
SMALL_AP50_DROP = 2.0  # points; a smaller drop is never reported
LARGE_AP50_DROP = 10.0  # points; a larger drop always is
MIN_RELATIVE_AP50_DROP = 0.25  # decides between those two


class Diagnostic(NamedTuple):
    """A check that some classes failed. `examples` has each one's name, with the values that failed."""

    anchor: str
    title: str
    examples: list[str]
    advice: str


def find_class_problems(
    classes: Sequence[ClassStatistics], model_name: str, *, uses_pseudo_boxes: bool, is_measured: bool
) -> list[Diagnostic]:
    """Return the checks that at least one class failed.

    Args:
        classes: The scored classes.
        model_name: The recommended model.
        uses_pseudo_boxes: Whether the settings let `train_final` learn from the teacher's boxes.
        is_measured: Whether any class has a validation box.
    """

    def list_examples(describe: Callable[[ClassStatistics], str | None]) -> list[str]:
        details = ((row.name, describe(row)) for row in classes)
        return [f"{name} ({detail})" for name, detail in details if detail]

    def describe_low_ap(row: ClassStatistics) -> str | None:
        ap50 = row.ap50[model_name]
        return f"{ap50:.1f}" if ap50 is not None and ap50 < NEAR_ZERO_AP50 else None

    supervision_advice = (
        "Add images that show them, give them synonyms, or lower their train_final.thresholds."
        if uses_pseudo_boxes
        else "These settings train on no pseudo-box: see train_final.steps, .dense and .pis, and benchmark."
    )
    diagnostics = [
        Diagnostic(
            "near-zero",
            f"AP50 of {model_name} is below {NEAR_ZERO_AP50:g}",
            list_examples(describe_low_ap),
            "Compare its predictions with your labels below, and add training boxes of these classes.",
        ),
        Diagnostic(
            "bad-pseudo-boxes",
            f"Pseudo-boxes have a precision below {MIN_PRECISION:g} or a recall below {MIN_RECALL:g}",
            list_examples(_describe_bad_pseudo_boxes),
            "Measured against the held-out training boxes. Raise a class's train_final.thresholds for precision and "
            "lower it for recall. If both are low, give it a more descriptive synonym, or train on its boxes.",
        ),
        Diagnostic(
            "regressed",
            "Training lowered AP50",
            list_examples(_describe_regression),
            "An earlier model is better than final at these. The table of AP50 per class has every model's score.",
        ),
        Diagnostic(
            "below-teacher",
            f"The teacher has a higher AP50 than {model_name}",
            list_examples(lambda row: _describe_drop(row, "teacher", model_name)),
            "Add training images that show them, or raise train_final.steps.",
        ),
        Diagnostic(
            "unsupervised",
            "No training box and no pseudo-box",
            [row.name for row in classes if not row.train_box_count and not row.pseudo_box_count],
            f"These are detected by their name alone. {supervision_advice}",
        ),
        Diagnostic(
            "unmeasured",
            "No validation box, so not measured",
            [row.name for row in classes if is_measured and not row.val_box_count],
            "The scores leave these out. Label them in some validation images.",
        ),
    ]
    return [diagnostic for diagnostic in diagnostics if diagnostic.examples]


def _describe_bad_pseudo_boxes(row: ClassStatistics) -> str | None:
    """Low-weight boxes are imprecise by design, so precision is that of the confident ones if any was evaluated."""
    recall = row.all_matches.recall
    if not row.pseudo_box_count or recall is None:
        return None
    precision = row.confident_matches.precision
    if precision is None:
        precision = row.all_matches.precision
    if recall >= MIN_RECALL and (precision is None or precision >= MIN_PRECISION):
        return None
    return f"recall {recall:.1f}" if precision is None else f"precision {precision:.1f}, recall {recall:.1f}"


def _describe_regression(row: ClassStatistics) -> str | None:
    best_earlier_model = max(("base", "rkd"), key=lambda name: row.ap50.get(name) or 0)
    return _describe_drop(row, best_earlier_model, "final")


def _describe_drop(row: ClassStatistics, reference_model: str, model_name: str) -> str | None:
    reference_ap50 = row.ap50.get(reference_model)
    ap50 = row.ap50[model_name]
    if reference_ap50 is None or ap50 is None:
        return None
    min_drop = min(max(MIN_RELATIVE_AP50_DROP * reference_ap50, SMALL_AP50_DROP), LARGE_AP50_DROP)
    if reference_ap50 - ap50 < min_drop:
        return None
    return f"{reference_model} {reference_ap50:.1f}, {model_name} {ap50:.1f}"
