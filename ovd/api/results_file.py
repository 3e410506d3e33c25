"""Scores a results file: another tool's, the evaluate stage's, or that of `ovd predict`."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from ovd.pipeline.datasets.formats.coco_results import Provenance, Result, ResultsFile
from ovd.pipeline.datasets.problems import format_examples
from ovd.pipeline.evaluation import result_ids
from ovd.pipeline.evaluation.box_tables import DetectionTable
from ovd.pipeline.evaluation.evaluator import DetectionEvaluator, Metrics
from ovd.pipeline.evaluation.result_formats import ResultColumns, ResultFormat, choose_format
from ovd.pipeline.evaluation.result_ids import UNKNOWN, UNSCORED, Identifier
from ovd.pipeline.evaluation.scored_set import ScoredSet
from ovd.pipeline.images.masks import convert_to_rle
from ovd.pipeline.runtime.errors import InputError

MAX_FRACTION = 2  # a file with no larger coordinate is in fractions of the image size


class CodedColumn:
    """One field of every record, as indices into its distinct values."""

    def __init__(self, length: int) -> None:
        self.codes = np.zeros(length, np.int64)
        self._code_of_value: dict[Identifier, int] = {}

    def set_value(self, row: int, value: Identifier) -> None:
        """Store the code of `value` at index `row`. A new value gets the next unused code."""
        self.codes[row] = self._code_of_value.setdefault(value, len(self._code_of_value))

    @property
    def identifiers(self) -> list[Identifier]:
        return list(self._code_of_value)


class ParsedResults:
    """The columns of the results file at `path`. Masks stay in `records`, since few of them may be needed."""

    def __init__(self, path: Path) -> None:
        file = ResultsFile(path)
        converted = file.convert_predict_output()
        self.path = path
        self.is_predict_output = converted is not None
        self.records: ResultsFile | list[Result] = file if converted is None else converted
        self.provenance: Provenance | None = None
        self.has_masks = False
        length = len(self.records)
        self.boxes = np.empty((length, 4))
        self.scores = np.empty(length)
        self.image_ids, self.file_names, self.category_ids, self.category_names = map(CodedColumn, [length] * 4)
        for row in range(length):
            result = self.records[row]
            self.boxes[row] = result.box
            self.scores[row] = result.score
            self.image_ids.set_value(row, result.image_id)
            self.file_names.set_value(row, result.file_name or "")
            self.category_ids.set_value(row, result.category_id)
            self.category_names.set_value(row, result.category_name or "")
            self.has_masks = self.has_masks or len(result.segmentation) > len("null")
            self.provenance = self.provenance or result.ovd
        if not (np.isfinite(self.boxes).all() and np.isfinite(self.scores).all()):
            row = int(np.argmin(np.isfinite(self.boxes).all(axis=1) & np.isfinite(self.scores)))
            raise InputError(f"{path}: [{row}] has a bbox or score that is not finite.")


def score_stage_results(results: ParsedResults, evaluator: DetectionEvaluator, min_score: float | None) -> Metrics:
    """Return the metrics of `results` from the evaluate stage, whose images and classes are those of `evaluator`.

    Only detections that score above `min_score` count. None applies no threshold.
    """
    images = [evaluator.image_index.get(str(name), UNSCORED) for name in results.file_names.identifiers]
    classes = result_ids.map_class_names(results.category_names.identifiers, evaluator.class_index)
    detections = DetectionTable(
        image_indices=np.array(images, np.int64)[results.file_names.codes],
        class_indices=classes[results.category_names.codes],
        boxes=results.boxes,
        scores=results.scores,
    )
    return _compute_metrics(results, detections, evaluator, min_score)


def score_results(
    results: ParsedResults,
    scored: ScoredSet,
    evaluator: DetectionEvaluator,
    requested: ResultFormat,
    min_score: float | None,
) -> tuple[Metrics, list[str]]:
    """Map a results file's images, classes and boxes to those of a data set, and score its detections.

    Args:
        results: The parsed file. Its boxes are in pixels, or in fractions of the image size if no coordinate exceeds
            `MAX_FRACTION`.
        scored: The data set, whose ids and names `results` refers to.
        evaluator: The evaluator for the tables of `scored`.
        requested: The id schemes and box format that the user gave, with None for each that is unspecified.
        min_score: A detection must score above this. None applies no threshold.

    Returns:
        The metrics, and notes for the user on how the file was read.
    """
    notes: list[str] = []
    in_fractions = results.boxes.max(initial=0) <= MAX_FRACTION
    if scored.in_fractions and not in_fractions:
        example = scored.sources[0].images[0].path
        raise InputError(f"{results.path} has boxes in pixels, so it needs the images, such as {example}.")
    image_scales = np.tile(np.array(evaluator.image_sizes).reshape(-1, 2)[:, ::-1], 2)
    columns = ResultColumns(
        image_indices=_map_images(results, scored, evaluator, requested.image_ids),
        class_indices=_map_classes(results, scored, evaluator, requested.class_ids, notes),
        boxes=results.boxes,
        scores=results.scores,
        image_scales=image_scales if in_fractions and not scored.in_fractions else None,
    )
    if results.provenance:  # ovd's own convention needs no check
        requested = ResultFormat("name", "name", "xywh")
    result_format, format_notes = choose_format(columns, requested, evaluator.ground_truth, str(results.path))
    if results.is_predict_output:
        notes.append(
            f"`ovd predict` left out the detections below its --min-score (the lowest here is "
            f"{results.scores.min(initial=1):.3g}), which lowers AP. `ovd evaluate --model` scores those too."
        )
    return _compute_metrics(results, columns.build_table(result_format), evaluator, min_score), notes + format_notes


def _compute_metrics(
    results: ParsedResults, detections: DetectionTable, evaluator: DetectionEvaluator, min_score: float | None
) -> Metrics:
    is_scored = (detections.image_indices >= 0) & (detections.class_indices >= 0)
    [rows] = (is_scored & (detections.scores > (-np.inf if min_score is None else min_score))).nonzero()
    rows = rows[evaluator.find_evaluated_rows(detections.select_rows(rows))]
    masks = None
    if results.has_masks and evaluator.has_masks:
        masks = [
            convert_to_rle(
                bytes(results.records[row].segmentation), *evaluator.image_sizes[detections.image_indices[row]]
            )
            for row in rows.tolist()
        ]
    return evaluator.compute_metrics(detections.select_rows(rows), masks)[1]


def _map_images(
    results: ParsedResults, scored: ScoredSet, evaluator: DetectionEvaluator, scheme: str | None
) -> dict[str, np.ndarray]:
    records = [image for source in scored.sources for image in source.images]
    paths = {image.path: evaluator.image_index.get(image.path, UNSCORED) for image in records}
    ids = [(image.id, paths[image.path]) for image in records if image.id is not None]
    expected = f"image of {scored.sources[0].name} that is scored, such as {records[0].path}"
    if "" not in results.file_names.identifiers and scheme in (None, "name"):
        by_name = result_ids.map_file_names(results.file_names.identifiers, paths)
        if results.provenance or results.is_predict_output or UNKNOWN not in by_name:
            field = "image" if results.is_predict_output else "file_name"
            return _select_schemes(
                {"name": by_name}, results.file_names, None, _bind_error_message(results, field, expected)
            )
    schemes = result_ids.map_image_ids(results.image_ids.identifiers, ids, paths)
    expected += f" with the id {ids[0][0]}" if ids else ""
    return _select_schemes(schemes, results.image_ids, scheme, _bind_error_message(results, "image_id", expected))


def _map_classes(
    results: ParsedResults, scored: ScoredSet, evaluator: DetectionEvaluator, scheme: str | None, notes: list[str]
) -> dict[str, np.ndarray]:
    vocabulary = scored.vocabulary
    ids = [
        (str(code), evaluator.class_index[vocabulary[name].label] if name in vocabulary else UNSCORED)
        for source in scored.sources
        for code, name in chain(source.categories.items(), source.codes.items())
    ]
    first_id, first_name = next(iter(scored.sources[0].categories.items()))
    expected = f"class of {scored.sources[0].name}, such as '{first_name}' with the id {first_id}"
    names = results.category_names.identifiers
    if "" not in names and scheme in (None, "name"):
        by_name = result_ids.map_class_names(names, evaluator.class_index)
        if (by_name != UNKNOWN).any():  # a model may know more classes than the data set has
            unknown = [str(name) for name, index in zip(names, by_name, strict=True) if index == UNKNOWN]
            notes += (
                [f"The data set lacks {format_examples(unknown)}, whose detections are not scored."] if unknown else []
            )
            by_name = np.maximum(by_name, UNSCORED)
        field = "label" if results.is_predict_output else "category_name"
        return _select_schemes(
            {"name": by_name}, results.category_names, None, _bind_error_message(results, field, expected)
        )
    schemes = result_ids.map_class_ids(results.category_ids.identifiers, ids, evaluator.class_index)
    return _select_schemes(schemes, results.category_ids, scheme, _bind_error_message(results, "category_id", expected))


def _bind_error_message(results: ParsedResults, field: str, expected: str) -> Callable[[int, Identifier], str]:
    def describe_unknown_value(row: int, value: Identifier) -> str:
        location = f"a detection's {field}" if results.is_predict_output else f"[{row}].{field}"
        return f"{results.path}: {location} is {value!r}, which names no single {expected}."

    return describe_unknown_value


def _select_schemes(
    schemes: Mapping[str, np.ndarray],
    column: CodedColumn,
    requested: str | None,
    describe_unknown_value: Callable[[int, Identifier], str],
) -> dict[str, np.ndarray]:
    """Return each entry's index under the schemes that know every value, without those that repeat an earlier one."""
    candidates: Sequence[str] = [requested] if requested else list(schemes)
    fitting: dict[str, np.ndarray] = {}
    for name in candidates:
        if UNKNOWN not in schemes[name] and not any(np.array_equal(schemes[name], each) for each in fitting.values()):
            fitting[name] = schemes[name]
    if not fitting:
        nearest = min(candidates[:2], key=lambda name: int((schemes[name] == UNKNOWN).sum()))
        code = int(np.argmax(schemes[nearest] == UNKNOWN))
        raise InputError(describe_unknown_value(int(np.argmax(column.codes == code)), column.identifiers[code]))
    return {name: indices[column.codes] for name, indices in fitting.items()}
