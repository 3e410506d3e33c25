"""Runs a trained model on training images, and stores its boxes of the classes that are not annotated there."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.pseudo_labels.annotation_index import AnnotationIndex
from ovd.pipeline.runtime import distributed, layout
from ovd.pipeline.runtime.hardware import select_detector_hardware
from ovd.pipeline.runtime.memory import translate_out_of_memory
from ovd.pipeline.runtime.progress import track_progress
from ovd.pipeline.runtime.weights import compute_fingerprint
from ovd.pipeline.storage import shards, tables
from ovd_model.core.structures import Detections
from ovd_model.inference.prediction import predict_images
from ovd_model.serialization.loading import load_detector
from ovd_model.serialization.model_directory import WEIGHTS_FILE, SavedModel, read_model

# Boxes above this multiple of their class's threshold are stored. It is well below the multiple from which they count,
# so that `train_final.thresholds` can lower a threshold without another run.
STORED_SCORE_FACTOR = 0.1


class _ImageBoxes(NamedTuple):
    """An image's N boxes, sorted by class index and then by descending score."""

    corners: np.ndarray  # [N, 4] (x1, y1, x2, y2), in original pixels
    scores: np.ndarray  # [N]
    class_indices: np.ndarray  # [N]


def relabel_images(
    model_directory: Path, images: Sequence[ImageInfo], annotation_index: AnnotationIndex, output_directory: Path
) -> None:
    """Write a model's boxes as a table of `tables.PROPOSALS`. Each rank runs a subset, and each node writes them all.

    The provenance has the model's name, the hash of its weights, and the `thresholds` of the classes with ground truth.

    Args:
        model_directory: holds the model.
        images: the images to run it on, sorted by path.
        annotation_index: selects the (image, class) pairs whose boxes are stored.
        output_directory: the table's directory.
    """
    model = read_model(model_directory)
    class_names = list(model.config.classes)
    annotated_classes = set(annotation_index.annotated_classes.to_pylist())
    thresholds = {
        name: model.config.thresholds.get(name, layout.SHOWN_SCORE) for name in class_names if name in annotated_classes
    }
    min_scores = np.array([STORED_SCORE_FACTOR * thresholds.get(name, np.inf) for name in class_names])
    local_images = [images[index] for index in distributed.get_local_indices(len(images))]
    rank_results = distributed.all_gather_object(_predict_boxes(model, local_images, min_scores))
    if not distributed.is_local_rank_zero():
        return

    boxes_by_image = {path: boxes for results in rank_results for path, boxes in results.items()}
    precision = select_detector_hardware().precision
    unfiltered_shards = (
        _build_shard(shard_images, boxes_by_image, class_names, precision)
        for shard_images in shards.partition_by_path(images, path=lambda image: image.image)
    )
    provenance = {
        "stage": "relabel",
        "model": model_directory.name,
        "revision": compute_fingerprint(model_directory / WEIGHTS_FILE),
        "thresholds": thresholds,
    }
    filtered_shards = (shard.filter(annotation_index.find_unannotated_boxes(shard)) for shard in unfiltered_shards)
    shards.write_table(output_directory, filtered_shards, provenance)


def _predict_boxes(model: SavedModel, images: Sequence[ImageInfo], min_scores: np.ndarray) -> dict[str, _ImageBoxes]:
    """Return, by image path, the boxes that score above the entry of their class in the [C] `min_scores`."""
    detector = load_detector(model, select_detector_hardware())
    outputs = predict_images(
        detector,
        images,
        resizer=model.config.test_size,
        score_threshold=float(min_scores.min()),
        max_detections=layout.MAX_DETECTIONS,
        tile_size=model.config.tile_size,
    )
    boxes_by_image = {}
    with translate_out_of_memory("Lower model.rpn_test or batches.box.short_side, or set OVD_DEVICE=cpu."):
        for image, output in track_progress(outputs, title="relabel", total=len(images), unit="images"):
            boxes_by_image[image.image] = _select_boxes(output.detections, min_scores)
    return boxes_by_image


def _select_boxes(detections: Detections, min_scores: np.ndarray) -> _ImageBoxes:
    box_min_scores = torch.from_numpy(min_scores)[detections.class_indices]
    kept = detections[detections.scores > box_min_scores]
    kept = kept[kept.scores.argsort(descending=True, stable=True)]
    kept = kept[kept.class_indices.argsort(stable=True)]
    return _ImageBoxes(kept.boxes.numpy(), kept.scores.numpy(), kept.class_indices.numpy())


def _build_shard(
    images: Sequence[ImageInfo], boxes_by_image: Mapping[str, _ImageBoxes], class_names: Sequence[str], precision: str
) -> pa.Table:
    image_boxes = [boxes_by_image[image.image] for image in images]
    corners = np.concatenate([boxes.corners for boxes in image_boxes])
    scores = np.concatenate([boxes.scores for boxes in image_boxes])
    class_indices = np.concatenate([boxes.class_indices for boxes in image_boxes])
    image_indices = np.arange(len(images)).repeat([len(boxes.scores) for boxes in image_boxes])
    list_indices = image_indices * len(class_names) + class_indices  # ascending; equal within an (image, class) pair
    columns = {
        "image": pa.array([image.image for image in images]).take(image_indices),
        "content": pa.array([image.image_hash for image in images]).take(image_indices),
        "label": pa.array(class_names).take(class_indices),
        "rank": np.arange(len(scores)) - list_indices.searchsorted(list_indices),
        "box": pa.FixedSizeListArray.from_arrays(corners.ravel(), 4),
        "score": scores,
        "precision": pa.repeat(precision, len(scores)),
    }
    return pa.table(columns, schema=tables.PROPOSALS)
