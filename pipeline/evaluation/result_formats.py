"""Chooses one reading of a results file's image ids, class ids and boxes, and checks it against the ground truth.

Overlap with the ground truth never selects among readings, which would inflate the score. It only refuses one.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from ovd.pipeline.evaluation.box_tables import DetectionTable, GroundTruthTable, convert_corners_to_xywh, pair_boxes
from ovd.pipeline.evaluation.result_ids import POSITIONAL_SCHEMES
from ovd.pipeline.runtime.errors import InputError, format_bullets
from ovd.pipeline.storage.overlaps import compute_iou

SAMPLE_SIZE = 5000  # of the highest-scoring detections, on which readings are compared
IOU_THRESHOLD = 0.5
MIN_CLASS_AGREEMENT = 0.8  # of the located objects, for a class scheme that neither the data nor the user has named
CHANCE_OVERLAP = 0.02  # the fraction of objects that boxes of another scale may overlap by chance
MAX_CHOICES = 4
BOX_FORMATS: dict[str, Callable[[np.ndarray], np.ndarray]] = {  # each converts [N, 4] boxes to xywh
    "xywh": lambda boxes: boxes,
    "xyxy": convert_corners_to_xywh,
    "yxyx": lambda boxes: convert_corners_to_xywh(boxes[:, [1, 0, 3, 2]]),
    "cxcywh": lambda boxes: np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, 2:]]),
}


class ResultFormat(NamedTuple):
    """The values of the options of `ovd evaluate`. None where the user has not given one."""

    image_ids: str | None = None
    class_ids: str | None = None
    box_format: str | None = None

    def format_options(self) -> str:
        """Return the fields that are set as command-line options, such as `--box-format xywh`."""
        return " ".join(f"--{name.replace('_', '-')} {value}" for name, value in self._asdict().items() if value)


@dataclass(frozen=True)
class ResultColumns:
    """N entries of a results file. Each scheme fits all of them; the first of each kind is the one to prefer."""

    image_indices: Mapping[str, np.ndarray]  # [N] by scheme
    class_indices: Mapping[str, np.ndarray]  # [N] by scheme
    boxes: np.ndarray  # [N, 4] as written
    scores: np.ndarray  # [N]
    image_scales: np.ndarray | None  # [images, 4] from fractions of each image to pixels, if the boxes need that

    def build_table(self, result_format: ResultFormat, rows: np.ndarray | slice = slice(None)) -> DetectionTable:
        """Return those `rows` as `result_format` reads them. Indices of unscored images and classes are negative."""
        image_indices = self.image_indices[str(result_format.image_ids)][rows]
        boxes = BOX_FORMATS[str(result_format.box_format)](self.boxes[rows])
        if self.image_scales is not None:
            boxes = boxes * self.image_scales[image_indices]
        class_indices = self.class_indices[str(result_format.class_ids)][rows]
        return DetectionTable(image_indices, class_indices, boxes, self.scores[rows])


def choose_format(
    columns: ResultColumns, requested: ResultFormat, ground_truth: GroundTruthTable, file_name: str
) -> tuple[ResultFormat, list[str]]:
    """Return the reading of `columns`, with notes for the user, or raise InputError with the choices.

    A reading is refused if another matches clearly more objects, or if it matches none, unless it was `requested`.

    Args:
        columns: The results file's entries under each id scheme.
        requested: The options that the user gave.
        ground_truth: The boxes that each reading is checked against.
        file_name: The results file's name, for the notes and error messages.
    """
    box_formats = [requested.box_format] if requested.box_format else list(BOX_FORMATS)
    formats = [ResultFormat(*indices) for indices in product(columns.image_indices, columns.class_indices, box_formats)]
    chosen = formats[0]
    if len(columns.scores) == 0 or len(ground_truth) == 0:
        return chosen, [f"{file_name} has no detections."] if len(ground_truth) else []
    sample = np.argsort(-columns.scores, kind="stable")[:SAMPLE_SIZE]
    counts = {each: count_matched_objects(columns.build_table(each, sample), ground_truth) for each in formats}
    matched_count = counts[chosen]
    located_count = count_matched_objects(
        _merge_classes(columns.build_table(chosen, sample)), _merge_classes(ground_truth)
    )

    guesses_images = chosen.image_ids in POSITIONAL_SCHEMES and not requested.image_ids
    guesses_classes = chosen.class_ids in POSITIONAL_SCHEMES and not requested.class_ids
    is_uncertain = guesses_images or (
        guesses_classes and (len(columns.class_indices) > 1 or matched_count < MIN_CLASS_AGREEMENT * located_count)
    )
    has_better_format = max(counts.values()) > matched_count + math.sqrt(matched_count)  # by more than chance
    if any(counts.values()) and (is_uncertain or has_better_format):
        best = sorted((each for each in formats if counts[each]), key=counts.__getitem__, reverse=True)[:MAX_CHOICES]
        choices = [
            f"{each.format_options()} (matches {counts[each]} objects)" for each in dict.fromkeys([*best, chosen])
        ]
        raise InputError(
            format_bullets(f"{file_name} can be read in several ways. Add the options that describe it:", choices)
        )
    is_unrelated = located_count <= CHANCE_OVERLAP * min(len(sample), len(ground_truth))
    if is_unrelated and (is_uncertain or not requested.box_format):
        raise InputError(
            f"The boxes in {file_name} overlap {located_count} of {len(ground_truth)} objects. Its first bbox is "
            f"{columns.boxes[0].tolist()}. Boxes must be in pixels of the original image, or in fractions of it, and "
            f"the ids must be this data set's. If both hold, add {chosen.format_options()} to score it as it is."
        )
    if matched_count == 0 and located_count and not requested.class_ids:
        raise InputError(
            f"The boxes in {file_name} overlap {located_count} labeled objects, but none has the object's class, so "
            f"its AP would be 0. Write class names as category_id, or add {chosen.format_options()} to accept that."
        )

    notes = []
    if guesses_classes:
        notes.append(f"{file_name} was read with {chosen.format_options()}.")
    if matched_count < located_count / 2:
        notes.append(
            f"Only {matched_count} of the {located_count} objects that {file_name} locates have the right class. "
            f"Check its category_id values."
        )
    return chosen, notes


def count_matched_objects(detections: DetectionTable, ground_truth: GroundTruthTable) -> int:
    """Return how many `ground_truth` boxes match one of the `detections` of their image and class.

    A match is an IoU of at least `IOU_THRESHOLD`. One detection may match several boxes.
    """
    detection_rows, gt_rows = pair_boxes(detections, ground_truth)
    ious = compute_iou(
        detections.corners[detection_rows], ground_truth.corners[gt_rows], crowd=ground_truth.is_crowd[gt_rows]
    )
    return len(np.unique(gt_rows[ious >= IOU_THRESHOLD]))


def _merge_classes[Table: (DetectionTable, GroundTruthTable)](table: Table) -> Table:
    return replace(table, class_indices=np.zeros(len(table), np.int64))
