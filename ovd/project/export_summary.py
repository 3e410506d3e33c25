"""Says what `ovd export labels` wrote for each class, and why anything is missing."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ovd.pipeline.config.schema import Settings
from ovd.pipeline.pseudo_labels import selection
from ovd.pipeline.pseudo_labels.pseudo_boxes import CROSS_CLASS_IOU_THRESHOLD, KNOWN_OBJECT_IOU_THRESHOLD
from ovd.pipeline.pseudo_labels.thresholds import CONFIDENT_WEIGHT, Thresholds
from ovd.pipeline.pseudo_labels.truncation import count_truncated_labels, describe_truncation
from ovd.pipeline.runtime import layout
from ovd.pipeline.storage import manifest, shards
from ovd.pipeline.storage.columns import convert_to_matrix
from ovd.pipeline.storage.overlaps import (
    compute_iou,
    find_members_of,
    find_overlapping_boxes,
    find_row_pairs,
    find_unannotated_rows,
)

SUGGESTED_SCORE_FRACTION = 0.5  # of a class's best score


@dataclass
class RejectedProposals:
    """What the labeler stored for a class that got no box."""

    best_score: float = 0  # among the boxes that were not exported as another class
    winning_classes: Counter[str] = field(default_factory=Counter)  # as which its confident boxes were exported
    known_object_count: int = 0  # of its confident boxes, those that overlap known objects of other classes


def summarize_export(settings: Settings, labels: Sequence[str], pseudo_boxes: pa.Table) -> list[str]:
    """Return a line for each class, and one for each limit that left boxes out.

    Args:
        settings: The project's settings, which determine the score thresholds and whether labels are dense.
        labels: The class of each exported box.
        pseudo_boxes: The rows that the export was made from.
    """
    thresholds = selection.resolve_thresholds(settings)
    box_counts = Counter(labels)
    class_names = manifest.read_class_names(layout.MANIFEST)
    missing_classes = [name for name in class_names if not box_counts[name]]
    reasons = _explain_missing_classes(missing_classes, settings, thresholds, pseudo_boxes) if missing_classes else {}
    lines = [
        f"  {box_counts[name]:>7} {name}" + (f": {reasons[name]}" if name in reasons else "") for name in class_names
    ]
    teacher_boxes = pseudo_boxes.filter(~selection.IS_RELABELED)
    if not settings.train_final.dense:
        lines.append(
            "An image has at most one box of a class, because train_final.dense is false. "
            "For every object, set it to true and propose.names to all."
        )
    elif truncated_count := count_truncated_labels(layout.DATA, thresholds, among_boxes=teacher_boxes):
        lines.append(describe_truncation(truncated_count, layout.DATA, thresholds))
    return lines


def _explain_missing_classes(
    class_names: list[str], settings: Settings, thresholds: Thresholds, pseudo_boxes: pa.Table
) -> dict[str, str]:
    gt_boxes = shards.read_table(layout.MANIFEST / "train_boxes")
    annotated_classes = set(gt_boxes["label"].unique().to_pylist())
    base_thresholds = selection.resolve_base_thresholds(settings)
    known_objects = selection.read_known_objects(pseudo_boxes) if settings.uses_base_labeler else None
    rejected = {name: RejectedProposals() for name in class_names}
    teacher_classes = [name for name in class_names if name not in base_thresholds]
    for boxes in _read_proposals(teacher_classes, gt_boxes, dense=settings.train_final.dense):
        if known_objects is not None:
            is_dropped = find_overlapping_boxes(boxes, known_objects, iou_threshold=KNOWN_OBJECT_IOU_THRESHOLD)
            is_dropped &= ~find_members_of(boxes["label"], pa.array(list(annotated_classes), pa.string()))
            is_confident = thresholds.compute_weights(boxes) >= CONFIDENT_WEIGHT
            for name in boxes["label"].filter(is_dropped & is_confident).to_pylist():
                rejected[name].known_object_count += 1
            boxes = boxes.filter(~is_dropped)
        _add_proposals(rejected, boxes, pseudo_boxes, thresholds)
    if base_thresholds:
        for boxes in shards.iterate_shards(layout.RELABELED, where=pc.field("label").isin(class_names)):
            _update_best_scores(rejected, boxes)

    unscored_classes = set(manifest.read_class_names(layout.MANIFEST, role="unscored"))
    reasons = {}
    for name, proposals in rejected.items():
        if name in unscored_classes:
            reasons[name] = "It is in ingest.unscored. Move it to ingest.novel to label it."
        elif proposals.best_score or proposals.winning_classes or proposals.known_object_count:
            threshold = base_thresholds.get(name, thresholds.per_class.get(name, thresholds.confident_score))
            reasons[name] = _explain_rejection(name, proposals, threshold)
        elif name in base_thresholds:
            reasons[name] = "The model base found it in no image that lacks your labels, which are not exported."
        elif name in annotated_classes:
            reasons[name] = "Your own labels cover it wherever the teacher found it, and are not exported."
        elif settings.propose.names == "all":
            reasons[name] = "The teacher found it nowhere but on other classes' boxes. Add names in ingest.synonyms."
        else:
            reasons[name] = "The teacher was not asked for it, or did not find it. Set propose.names to all."
    return reasons


def _read_proposals(class_names: list[str], gt_boxes: pa.Table, *, dense: bool) -> Iterator[pa.Table]:
    """Yield each shard's proposals of `class_names` and their synonyms, except where the user's labels apply."""
    annotated_images = shards.read_table(layout.MANIFEST / "train_background")["image"]
    if dense:
        annotated_images = pa.chunked_array([annotated_images.unique(), gt_boxes["image"].unique()])
    unboxed = shards.read_table(layout.MANIFEST / "train_unboxed")
    synonyms = manifest.read_synonyms(layout.MANIFEST)
    class_of_query = {query: name for name in class_names for query in (name, *synonyms[name])}
    queries = pa.array(list(class_of_query), pa.string())
    row_filter = pc.field("label").isin(queries) & (pc.scalar(dense) | (pc.field("rank") == 0))
    for boxes in shards.iterate_shards(layout.PROPOSALS, where=row_filter):
        labels = pa.array(list(class_of_query.values()), pa.string()).take(pc.index_in(boxes["label"], queries))
        boxes = boxes.set_column(boxes.column_names.index("label"), "label", labels)
        is_annotated = find_members_of(boxes["image"], annotated_images) & find_members_of(labels, gt_boxes["label"])
        yield boxes.filter(~is_annotated | find_unannotated_rows(boxes, unboxed))


def _add_proposals(
    rejected: dict[str, RejectedProposals], boxes: pa.Table, pseudo_boxes: pa.Table, thresholds: Thresholds
) -> None:
    rows, exported_rows = find_row_pairs(boxes, pseudo_boxes, ["image"])
    ious = compute_iou(
        convert_to_matrix(boxes["box"], 4)[rows], convert_to_matrix(pseudo_boxes["box"].take(exported_rows), 4)
    )
    is_same_box = ious > CROSS_CLASS_IOU_THRESHOLD
    is_suppressed = np.isin(np.arange(len(boxes)), rows[is_same_box])
    _update_best_scores(rejected, boxes.filter(~is_suppressed))

    is_lost = is_same_box & (thresholds.compute_weights(boxes) >= CONFIDENT_WEIGHT)[rows]
    winners = pseudo_boxes["label"].take(exported_rows[is_lost]).to_pylist()
    for name, winner in zip(boxes["label"].take(rows[is_lost]).to_pylist(), winners, strict=True):
        rejected[name].winning_classes[winner] += 1


def _update_best_scores(rejected: dict[str, RejectedProposals], boxes: pa.Table) -> None:
    for row in boxes.group_by("label").aggregate([("score", "max")]).to_pylist():
        rejected[row["label"]].best_score = max(rejected[row["label"]].best_score, row["score_max"])


def _explain_rejection(name: str, proposals: RejectedProposals, threshold: float) -> str:
    sentences = []
    if proposals.winning_classes:
        winners = ", ".join(f"{count} as {winner}" for winner, count in proposals.winning_classes.most_common(3))
        sentences.append(f"Other classes score higher on its confident boxes, which were exported: {winners}.")
    if proposals.known_object_count:
        sentences.append(f"{proposals.known_object_count} of its confident boxes lie on objects of annotated classes.")
    best_score = f"Its best {'other ' if sentences else ''}score is {proposals.best_score:.3g}"
    if proposals.best_score > threshold:
        sentences.append(
            f"{best_score}, but that image's captions or tags do not name it. Tag the images that show it."
        )
    elif proposals.best_score:
        threshold_setting = (
            f"{json.dumps(name, ensure_ascii=False)}: {SUGGESTED_SCORE_FRACTION * proposals.best_score:.2g}"
        )
        sentences.append(
            f"{best_score}, and the threshold is {threshold:g}. Add {threshold_setting} to train_final.thresholds."
        )
    elif proposals.winning_classes:
        sentences.append("Relabel those, or raise the other classes in train_final.thresholds.")
    else:
        sentences.append("Add names in ingest.synonyms, or label it in a few images.")
    return " ".join(sentences)
