"""Scores each model and the teacher on the validation set, and compares the models' embeddings with CLIP's."""

import json
import logging
import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from msgspec import Raw

from ovd.pipeline.cache.score_cache import Arrays, get_or_compute_arrays
from ovd.pipeline.cache.stage_key import compute_stage_key
from ovd.pipeline.config.proposer_files import IMPORTED
from ovd.pipeline.config.schema import Settings
from ovd.pipeline.datasets.formats.coco_results import NO_SEGMENTATION, Result, write_results
from ovd.pipeline.evaluation.metrics import compute_mean
from ovd.pipeline.evaluation.results_provenance import build_provenance
from ovd.pipeline.runtime import distributed, layout
from ovd.pipeline.runtime.distributed import is_local_rank_zero
from ovd.pipeline.runtime.hardware import select_detector_hardware
from ovd.pipeline.storage import manifest, shards
from ovd.pipeline.storage.region_reader import RegionReader
from ovd_model.inference import similarity
from ovd_model.inference.feature_cache import enable_feature_cache
from ovd_model.inference.prediction import convert_to_records, predict_images
from ovd_model.inference.similarity import Region
from ovd_model.inference.similarity_plot import save_similarity_plot
from ovd_model.inference.teacher_scores import compute_teacher_detections
from ovd_model.inference.validation_set import Predictions, ValidationSet
from ovd_model.serialization.loading import load_detector
from ovd_model.serialization.model_directory import SavedModel, read_model
from ovd_model.training.run_directory import delete_finished_runs

logger = logging.getLogger(__name__)

EXAMPLES = 12


def run(settings: Settings) -> None:
    """Evaluate the models, and write metrics, predictions, RPN recall and the similarity plot to `layout.RESULTS`.

    The teacher is evaluated too if `settings.evaluate.teacher` is set, the proposals are not imported and there are
    validation images. Cached detections are reused for an unchanged model.
    """
    delete_finished_runs()
    validation = ValidationSet.from_manifest(settings)
    note = validation.describe_raised_max_proposals()
    if note:
        logger.info("  %s", note)
    base = read_model(layout.MODELS / "base")
    regions = _sample_regions(settings, base)

    predictions = {}
    embeddings = {}
    for name in layout.MODEL_NAMES:
        others = [layout.MODELS / other for other in layout.MODEL_NAMES if other != name]
        key = compute_stage_key("evaluate", settings, excluded=[*others, layout.PROPOSALS])
        arrays, reused = get_or_compute_arrays(
            f"{key}-{distributed.broadcast_from_rank_zero(select_detector_hardware).precision}",
            partial(_run_model, name, validation, regions),
        )
        if reused:
            logger.info("  %s is unchanged, so its detections are reused", name)
        embeddings[name] = list(torch.tensor(arrays.pop("embeddings")))
        predictions[name] = Predictions.from_arrays(arrays)
    scored = dict(predictions)
    if settings.evaluate.teacher and settings.propose.proposer != IMPORTED and validation.images:
        scored["teacher"] = Predictions(compute_teacher_detections(settings, validation))
    if is_local_rank_zero():
        layout.TEACHER.mkdir(parents=True, exist_ok=True)  # DVC needs it even when it is empty
        _write_scores(settings, validation, scored)
        if not validation.images:
            _write_json(layout.UNSCORED_EXAMPLES, _predict_examples(settings))
        recalls = {name: validation.compute_rpn_recall(output) for name, output in predictions.items()}
        _write_json(layout.RECALL, recalls, indent=1)
        save_similarity_plot(layout.SIMILARITY, regions, embeddings, base.config.classes)


def _sample_regions(settings: Settings, base: SavedModel) -> list[Region]:
    """None unless the models' embeddings are in CLIP's space."""
    if base.config.text["model"] != shards.read_provenance(layout.REGIONS)["model"]:
        return []
    stored = RegionReader(layout.REGIONS, boxes=settings.embed_regions.boxes, width=base.text_embeddings.shape[1])
    images = list(manifest.iterate_images(layout.MANIFEST, "train", layout.get_image_root(settings.paths.data)))
    return similarity.sample_regions(images, stored, base.config.classes, base.text_embeddings)


def _run_model(name: str, validation: ValidationSet, regions: list[Region]) -> Arrays:
    model = read_model(layout.MODELS / name)
    detector = enable_feature_cache(load_detector(model, select_detector_hardware()), model.config)
    predictions = validation.run_detector(detector, model.config, title=f"evaluate {name}")
    embeddings = similarity.embed_sampled_regions(detector, regions, model.config.test_size)
    return predictions.to_arrays() | {"embeddings": np.array([row.numpy() for row in embeddings])}


def _predict_examples(settings: Settings) -> list[dict[str, Any]]:
    """Return the detections of `final` in a few training images, for the report to show in place of scores."""
    images = list(manifest.iterate_images(layout.MANIFEST, "train", layout.get_image_root(settings.paths.data)))
    model = read_model(layout.MODELS / "final")
    outputs = predict_images(
        load_detector(model, select_detector_hardware()),
        images[:: math.ceil(len(images) / EXAMPLES)],
        resizer=model.config.test_size,
        tile_size=model.config.tile_size,
        score_threshold=settings.evaluate.min_score,
        max_detections=settings.evaluate.detections,
    )
    return [
        {"image": image.image} | detection._asdict()
        for image, output in outputs
        for detection in convert_to_records(output.detections, image, list(model.config.classes))
    ]


def _write_scores(settings: Settings, validation: ValidationSet, predictions: dict[str, Predictions]) -> None:
    scores = {
        name: validation.evaluator.compute_metrics(output.detections, output.decode_masks())
        for name, output in predictions.items()
    }
    per_class = [
        {"class": label, "role": role} | {name: compute_mean(ap.ap50[[index]]) for name, (ap, _) in scores.items()}
        for index, (label, role) in enumerate(validation.roles.items())
        if role != "unscored"
    ]
    _write_json(layout.CLASS_AP, per_class)
    scored_on = {"validation": manifest.name_validation_set(validation.tables)}
    _write_json(layout.METRICS, {name: metrics | scored_on for name, (_, metrics) in scores.items()}, indent=1)
    provenance = build_provenance(settings, validation.tables)
    for name, output in predictions.items():
        write_results(layout.RESULTS / f"predictions/{name}.json", _convert_to_results(validation, output), provenance)


def _convert_to_results(validation: ValidationSet, predictions: Predictions) -> Iterator[Result]:
    """With the ids of the user's validation file, and with names, because that file may have no ids or lack a class."""
    classes = list(manifest.read_class_ids(layout.MANIFEST, "val").items())
    detections = predictions.detections
    masks = predictions.decode_masks()
    for row in range(len(detections)):
        image_index = detections.image_indices[row]
        class_name, category_id = classes[detections.class_indices[row]]
        yield Result(
            image_id=validation.evaluator.image_ids[image_index],
            category_id=category_id,
            score=float(detections.scores[row]),
            bbox=tuple(detections.boxes[row].tolist()),
            segmentation=Raw(json.dumps(masks[row])) if masks else NO_SEGMENTATION,
            file_name=validation.images[image_index].image,
            category_name=class_name,
        )


def _write_json(path: Path, document: Any, indent: int | None = None) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document, indent=indent) + "\n")
