"""`ovd evaluate`: a model's or a results file's metrics on any data set, by that set's protocol."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from ovd.api.results_file import ParsedResults, score_results, score_stage_results
from ovd.pipeline.config import presets, reader
from ovd.pipeline.datasets import reading
from ovd.pipeline.datasets.formats import open_images
from ovd.pipeline.datasets.formats.coco_results import Provenance
from ovd.pipeline.datasets.records import Dataset
from ovd.pipeline.evaluation import scored_set
from ovd.pipeline.evaluation.evaluator import DetectionEvaluator, Metrics
from ovd.pipeline.evaluation.result_formats import ResultFormat
from ovd.pipeline.evaluation.result_ids import map_class_names, map_file_names
from ovd.pipeline.evaluation.results_provenance import rebuild_validation_set
from ovd.pipeline.evaluation.scored_set import ScoredSet
from ovd.pipeline.evaluation.subsets import select_images
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.storage import manifest
from ovd.project import context
from ovd.project.data_settings import PathOptions

if TYPE_CHECKING:
    from ovd_model.core.config import ModelConfig

logger = logging.getLogger(__name__)


class Evaluation(NamedTuple):
    metrics: Metrics
    tables: Mapping[str, pa.Table]  # of the validation set
    origin: str  # where that set comes from, and its protocol
    notes: list[str]


def evaluate(
    data: str | Path,
    *,
    model: str | Path | None = None,
    predictions: str | Path | None = None,
    min_score: float | None = None,
    image_ids: str | None = None,
    class_ids: str | None = None,
    box_format: str | None = None,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    background: Sequence[str] = (),
    unfinished: Sequence[str] = (),
) -> dict[str, Any]:
    """Score a model or a results file on a data set, and return what `ovd evaluate --json` prints.

    The validation set and the protocol are logged as warnings.

    Args:
        data: A directory of images and their labels, or one annotation file.
        model: A model's directory. By default, this project's final model.
        predictions: A COCO results file, in place of a model.
        min_score: A detection must score above this, from 0 to 1. By default, that of the model's preset.
        image_ids: What each `image_id` of `predictions` is, where that is ambiguous: id, name, from-0 or from-1.
        class_ids: The same for each `category_id`.
        box_format: What each `bbox` is: xywh (the default), xyxy, yxyx or cxcywh.
        include: Paths or patterns within the data to read although ovd would ignore them.
        exclude: Paths or patterns to ignore.
        background: Sources whose images without a box show none of their classes.
        unfinished: Sources whose images without a box are not labeled yet.

    Returns:
        `ap`, `ap50_all`, `ap50_base` and `ap50_novel` in percent, None where undefined, and `validation`.

    Raises:
        InputError: If the data, the model or the results file cannot be used.
    """
    options = PathOptions(include, exclude, background, unfinished)
    result_format = ResultFormat(image_ids, class_ids, box_format)
    if model and predictions:
        raise InputError("Give --model or --predictions, not both.")
    if predictions:
        evaluation = _evaluate_results(ParsedResults(Path(predictions)), Path(data), options, result_format, min_score)
    elif any(result_format):
        raise InputError(f"{result_format.format_options()} describes a results file, so it needs --predictions.")
    else:
        model_directory = context.require_model_directory(Path(model or layout.MODELS / "final"))
        evaluation = _evaluate_model(model_directory, Path(data), options, min_score)
    name = manifest.name_validation_set(evaluation.tables)
    for line in (f"Validation set: {name}, from {evaluation.origin}.", *evaluation.notes):
        logger.warning(line)
    return {**evaluation.metrics, "validation": name}


def _evaluate_results(
    results: ParsedResults, path: Path, options: PathOptions, result_format: ResultFormat, min_score: float | None
) -> Evaluation:
    if results.provenance:
        tables = rebuild_validation_set(results.provenance, *reading.split_data_path(path))
        if tables:
            metrics = score_stage_results(results, DetectionEvaluator(tables), min_score)
            return Evaluation(metrics, tables, f"{path}, with the split and classes of {results.path}", [])
    data = _read_data(path, options)
    scored = scored_set.build_scored_set(data, None, needs_images=False)
    if results.provenance:
        _apply_provenance(scored, results.provenance)
        data.problems.notes = [f"Only the images and classes that {results.path} was made for are scored."]
    metrics, notes = score_results(results, scored, _build_evaluator(scored), result_format, min_score)
    return Evaluation(metrics, scored.tables, _describe_origin(scored), data.problems.notes + notes)


def _apply_provenance(scored: ScoredSet, provenance: Provenance) -> None:
    """Keep the images that the evaluate stage scored, and give each class the role that it had there."""
    paths = scored.tables["val_images"]["image"].to_pylist()
    indices = map_file_names(provenance.images, {path: index for index, path in enumerate(paths)})
    scored.tables = select_images(scored.tables, [paths[index] for index in indices if index >= 0])
    classes = scored.tables["classes"]
    roles = list(provenance.roles.values())
    names = {name: index for index, name in enumerate(provenance.roles)}
    indices = map_class_names(classes["label"].to_pylist(), names)
    column = pa.array([roles[index] if index >= 0 else "unscored" for index in indices])
    scored.tables["classes"] = classes.set_column(classes.column_names.index("role"), "role", column)


def _evaluate_model(model_directory: Path, path: Path, options: PathOptions, min_score: float | None) -> Evaluation:
    from ovd.pipeline.runtime.hardware import select_detector_hardware
    from ovd.pipeline.runtime.memory import keep_freed_memory
    from ovd_model.inference.validation_set import ValidationSet
    from ovd_model.inference.vocabulary import replace_vocabulary
    from ovd_model.serialization.loading import load_detector
    from ovd_model.serialization.model_directory import read_model  # a results file needs no torch

    keep_freed_memory()
    data = _read_data(path, options)
    model = read_model(model_directory)
    scored = scored_set.build_scored_set(data, model.config.classes, needs_images=True)
    evaluator = _build_evaluator(scored)
    model = replace_vocabulary(model, list(evaluator.roles), context.get_path_setting("clip"))
    validation = ValidationSet(
        scored.tables,
        data.root,
        evaluator,
        score_threshold=_get_default_min_score(model.config, evaluator) if min_score is None else min_score,
        max_detections=evaluator.protocol_max_detections,
    )
    detector = load_detector(model, select_detector_hardware())
    if not evaluator.has_masks:
        detector.mask_head = None
    predictions = validation.run_detector(detector, model.config, title="evaluate")
    _, metrics = evaluator.compute_metrics(predictions.detections, predictions.decode_masks())
    notes = [*data.problems.notes, *filter(None, [validation.describe_raised_max_proposals()])]
    return Evaluation(metrics, scored.tables, _describe_origin(scored), notes)


def _read_data(path: Path, options: PathOptions) -> Dataset:
    """The project's own data is read with the project's choice of paths."""
    root, only = reading.split_data_path(path)
    config = presets.get_default_ingest()
    project_data = context.get_path_setting("data")
    if project_data and project_data.resolve() == root.resolve():
        config = reader.load_settings(layout.PARAMS).ingest
    config = options.apply_to(config.model_copy(update={"only": only, "unlisted": False}), root)
    data = reading.read_dataset(root, config, with_masks=True)
    data.problems.notes.clear()
    return data


def _build_evaluator(scored: ScoredSet) -> DetectionEvaluator:
    return DetectionEvaluator(scored.tables, open_images=scored.protocol == open_images.FORMAT)


def _describe_origin(scored: ScoredSet) -> str:
    return f"{' and '.join(source.name for source in scored.sources)}. Protocol: {scored.protocol}"


def _get_default_min_score(config: "ModelConfig", evaluator: DetectionEvaluator) -> float:
    """That of the preset which trains such a model. On LVIS every model gets LVIS's."""
    from ovd_model.core.registry import get_architecture

    if evaluator.frequencies:
        return 0.0001
    return get_architecture(config.architecture_name).get_score_threshold(config.architecture)
