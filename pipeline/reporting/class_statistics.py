"""Each class's supervision, scores and pseudo-box quality."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from ovd.pipeline.pseudo_labels.selection import IS_CONFIDENT
from ovd.pipeline.reporting import matching
from ovd.pipeline.runtime import layout
from ovd.pipeline.storage import shards
from ovd.pipeline.storage.overlaps import find_rows_in


@dataclass(frozen=True)
class MatchCounts:
    """Pseudo-boxes against held-out boxes. Precision and recall are in percent, and None without a denominator."""

    gt_count: int = 0
    evaluated_count: int = 0  # true and false positives
    true_positive_count: int = 0

    @property
    def precision(self) -> float | None:
        return 100 * self.true_positive_count / self.evaluated_count if self.evaluated_count else None

    @property
    def recall(self) -> float | None:
        return 100 * self.true_positive_count / self.gt_count if self.gt_count else None


@dataclass(frozen=True)
class ClassStatistics:
    name: str
    role: str
    train_box_count: int
    pseudo_box_count: int  # all that training used
    confident_box_count: int
    val_box_count: int
    ap50: dict[str, float | None]  # by model, in percent
    all_matches: MatchCounts
    confident_matches: MatchCounts


def sum_match_counts(counts: Iterable[MatchCounts]) -> MatchCounts:
    """Return the field-wise sum of `counts`."""
    rows = [(item.gt_count, item.evaluated_count, item.true_positive_count) for item in counts]
    return MatchCounts(*map(sum, zip(*rows, strict=True)))


def compute_class_statistics(pseudo_boxes: pa.Table, model_names: list[str]) -> list[ClassStatistics]:
    """Return a row for each scored class of the project, the novel classes first.

    Args:
        pseudo_boxes: The result of `select_trained_boxes`.
        model_names: The keys of `metrics.json`.
    """
    train_boxes = shards.read_table(layout.MANIFEST / "train_boxes")
    val_boxes = shards.read_table(layout.MANIFEST / "val_boxes")
    confident_boxes = pseudo_boxes.filter(IS_CONFIDENT)
    train_counts = _count_labels(train_boxes.filter(~pc.field("crowd")))
    val_counts = _count_labels(val_boxes.filter(~matching.find_ignored_objects(val_boxes)))
    pseudo_counts = _count_labels(pseudo_boxes)
    confident_counts = _count_labels(confident_boxes)
    all_matches = _match_held_out_boxes(pseudo_boxes, train_boxes)
    confident_matches = _match_held_out_boxes(confident_boxes, train_boxes)
    statistics = []
    for row in json.loads(layout.CLASS_AP.read_bytes()):
        name = row["class"]
        statistics.append(
            ClassStatistics(
                name=name,
                role=row["role"],
                train_box_count=train_counts[name],
                pseudo_box_count=pseudo_counts[name],
                confident_box_count=confident_counts[name],
                val_box_count=val_counts[name],
                ap50={model_name: row[model_name] for model_name in model_names},
                all_matches=all_matches.get(name, MatchCounts()),
                confident_matches=confident_matches.get(name, MatchCounts()),
            )
        )
    return sorted(statistics, key=lambda row: (row.role != "novel", row.name.casefold()))


def has_federated_labels() -> bool:
    """Return whether, as in LVIS, an image's lack of a box does not mean that the class is absent."""
    return bool(len(shards.read_table(layout.MANIFEST / "frequencies")))


def _match_held_out_boxes(pseudo_boxes: pa.Table, train_boxes: pa.Table) -> dict[str, MatchCounts]:
    """Evaluate the pseudo-boxes of each held-out class in the annotated training images, background included."""
    held_out_boxes = shards.read_table(layout.MANIFEST / "held_out_boxes")
    background = shards.read_table(layout.MANIFEST / "train_background")
    annotated_images = pa.concat_arrays(
        [table["image"].unique() for table in (train_boxes, held_out_boxes, background)]
    )
    is_held_out_class = pc.field("label").isin(held_out_boxes["label"].unique())
    boxes = pseudo_boxes.filter(pc.field("image").isin(annotated_images) & is_held_out_class)
    # Where a held-out class also has training boxes, from corrections, those are its labels and none is held out.
    is_evaluated = ~find_rows_in(boxes, train_boxes.filter(is_held_out_class), ["image", "label"])
    if has_federated_labels():
        is_evaluated &= find_rows_in(boxes, held_out_boxes, ["image", "label"])
    boxes = boxes.filter(is_evaluated)
    results = matching.match_boxes(boxes, held_out_boxes, shards.read_table(layout.MANIFEST / "held_out_unboxed"))
    gt_counts = _count_labels(held_out_boxes.filter(~matching.find_ignored_objects(held_out_boxes)))
    evaluated_counts = _count_labels(boxes.filter(results != matching.IGNORED))
    true_positive_counts = _count_labels(boxes.filter(results == matching.TRUE_POSITIVE))
    return {
        name: MatchCounts(gt_counts[name], evaluated_counts[name], true_positive_counts[name]) for name in gt_counts
    }


def _count_labels(table: pa.Table) -> Counter[str]:
    return Counter({row["values"]: row["counts"] for row in table["label"].value_counts().to_pylist()})
