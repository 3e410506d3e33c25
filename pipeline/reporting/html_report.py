"""Gathers a project's results and renders them as one offline page."""

import base64
import json
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import pyarrow as pa
from jinja2 import Environment, PackageLoader, StrictUndefined

from ovd.pipeline.config.schema import Settings
from ovd.pipeline.pseudo_labels.base_labels import MIN_SCORE_FACTOR
from ovd.pipeline.pseudo_labels.pseudo_boxes import KNOWN_OBJECT_IOU_THRESHOLD
from ovd.pipeline.pseudo_labels.selection import (
    IS_CONFIDENT,
    IS_RELABELED,
    resolve_base_thresholds,
    resolve_thresholds,
    select_trained_boxes,
)
from ovd.pipeline.pseudo_labels.truncation import count_truncated_labels, describe_truncation
from ovd.pipeline.reporting import galleries, recommendation, results_table
from ovd.pipeline.reporting.class_statistics import compute_class_statistics, has_federated_labels, sum_match_counts
from ovd.pipeline.reporting.convergence import describe_unconverged_training, read_loss_records
from ovd.pipeline.reporting.diagnostics import Diagnostic, find_class_problems
from ovd.pipeline.reporting.loss_history import read_loss_histories
from ovd.pipeline.reporting.thumbnails import encode_thumbnails
from ovd.pipeline.runtime import layout
from ovd.pipeline.storage import manifest, shards

RECALL_COLUMNS = {f"{role}_at_{k}": f"{role.title()}, best {k}" for role in ("novel", "base") for k in (10, 100)}
MAX_THUMBNAIL_BYTES = 6_000_000  # keeps the page under 10 MB


class Report(NamedTuple):
    html: str
    diagnostics: list[Diagnostic]
    convergence_warning: str | None


def build_report(settings: Settings) -> Report:
    """Return the HTML and diagnostics for the project in the working directory, which has `settings`.

    Its `evaluate` stage must have run.
    """
    metrics = results_table.read_metrics()
    is_measured = recommendation.is_measured(metrics)
    model_name = recommendation.choose_model(metrics)
    pseudo_boxes = select_trained_boxes(settings)
    classes = compute_class_statistics(pseudo_boxes, list(metrics))
    uses_pseudo_boxes = settings.uses_dense_labels or settings.uses_pseudo_boxes
    diagnostics = find_class_problems(classes, model_name, uses_pseudo_boxes=uses_pseudo_boxes, is_measured=is_measured)
    convergence_warning = describe_unconverged_training(settings, metrics, read_loss_records())
    class_thresholds = json.loads((layout.MODELS / model_name / "model.json").read_bytes()).get("thresholds", {})
    has_similarity_plot = settings.embed_text.encoder == "clip" and settings.embed_regions.boxes
    template = _create_environment().get_template("report.html")
    html = template.render(
        settings=settings,
        metrics=metrics,
        is_measured=is_measured,
        model_name=model_name,
        recommendation=recommendation.describe_recommendation(metrics),
        teachers=results_table.describe_teachers(metrics),
        diagnostics=diagnostics,
        convergence_warning=convergence_warning,
        classes=classes,
        class_thresholds=class_thresholds,
        default_threshold=layout.SHOWN_SCORE,
        score_rows=results_table.build_rows(metrics),
        recall_rows=results_table.build_rows(json.loads(layout.RECALL.read_bytes()), RECALL_COLUMNS),
        reading=json.loads((layout.MANIFEST / "reading.json").read_bytes()),
        counts=manifest.read_summary(layout.MANIFEST),
        loss_histories={name: read_loss_histories(layout.MODELS / name) for name in layout.MODEL_NAMES},
        similarity=base64.b64encode(layout.SIMILARITY.read_bytes()).decode() if has_similarity_plot else None,
        **_describe_pseudo_boxes(settings, pseudo_boxes),
        **_build_galleries(settings, model_name, pseudo_boxes, {row.name for row in classes}, class_thresholds),
    )
    return Report(html, diagnostics, convergence_warning)


def _create_environment() -> Environment:
    loader = PackageLoader("ovd.pipeline.reporting", "")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["percent"] = results_table.format_percent
    environment.filters["sum_match_counts"] = sum_match_counts
    return environment


def _describe_pseudo_boxes(settings: Settings, pseudo_boxes: pa.Table) -> dict[str, Any]:
    thresholds = resolve_thresholds(settings)
    truncation = None
    if settings.uses_dense_labels:
        truncated_count = count_truncated_labels(
            layout.DATA, thresholds, among_boxes=pseudo_boxes.filter(~IS_RELABELED)
        )
        truncation = describe_truncation(truncated_count, layout.DATA, thresholds) if truncated_count else None
    return {
        "pseudo_box_count": len(pseudo_boxes),
        "confident_box_count": len(pseudo_boxes.filter(IS_CONFIDENT)),
        "pseudo_image_count": len(pseudo_boxes["image"].unique()),
        "relabeled_box_count": len(pseudo_boxes.filter(IS_RELABELED)),
        "base_thresholds": resolve_base_thresholds(settings) if settings.uses_dense_labels else {},
        "base_min_score_factor": MIN_SCORE_FACTOR,
        "known_object_iou": KNOWN_OBJECT_IOU_THRESHOLD,
        "proposals": shards.read_provenance(layout.PROPOSALS),
        "thresholds": thresholds,
        "truncation": truncation,
        "is_federated": has_federated_labels(),
    }


def _build_galleries(
    settings: Settings,
    model_name: str,
    pseudo_boxes: pa.Table,
    class_names: set[str],
    class_thresholds: dict[str, float],
) -> dict[str, Any]:
    root = layout.get_image_root(settings.paths.data)
    val_images = {image.image: image for image in manifest.iterate_images(layout.MANIFEST, "val", root)}
    images = {image.image: image for image in manifest.iterate_images(layout.MANIFEST, "train", root)} | val_images
    detections = galleries.read_predictions(model_name)
    gt_boxes = shards.read_table(layout.MANIFEST / "val_boxes")
    scene_paths = list(val_images) or sorted(detections["image"].unique().to_pylist())
    scenes = galleries.select_scenes(detections, gt_boxes, scene_paths, images, thresholds=class_thresholds)
    false_positives = galleries.select_false_positives(detections, gt_boxes, images)
    crops = galleries.select_crops(pseudo_boxes, class_names, images)

    # Every class's first crop precedes any second one, in case the size limit is reached.
    interleaved_crops = filter(None, chain.from_iterable(zip_longest(*crops.values())))
    thumbnails = [scene.thumbnail for scene in scenes]
    thumbnails += [false_positive.thumbnail for false_positive in false_positives]
    thumbnails += [crop.thumbnail for crop in interleaved_crops]
    encode_thumbnails(thumbnails, max_bytes=MAX_THUMBNAIL_BYTES)
    return {
        "has_val_images": bool(val_images),
        "scenes": scenes,
        "max_scene_boxes": galleries.MAX_BOXES_PER_SCENE,
        "false_positives": false_positives,
        "crops": crops,
        "omitted_thumbnail_count": sum(not thumbnail.data_uri for thumbnail in thumbnails),
    }
