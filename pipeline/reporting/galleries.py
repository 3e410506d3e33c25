"""Selects the report's examples: pseudo-boxes, predictions beside the ground truth, and false positives."""

import json
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ovd.pipeline.datasets.formats.coco_results import read_results
from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.reporting import matching
from ovd.pipeline.reporting.thumbnails import Thumbnail
from ovd.pipeline.runtime import layout
from ovd.pipeline.storage import joins, manifest, shards, tables
from ovd.pipeline.storage.joins import Row

MAX_SCENES = 12
MAX_BOXES_PER_SCENE = 300
MAX_FALSE_POSITIVES = 18
MAX_FALSE_POSITIVES_PER_CLASS = 3
MAX_CROPS = 1600
MAX_CROPS_PER_CLASS = 8
SCENE_SIDE = 440  # pixels
FALSE_POSITIVE_SIDE = 170
CROP_SIDE = 104
DETECTIONS = pa.schema([tables.PROPOSALS.field(name) for name in ("image", "label", "box", "score")])

type Images = Mapping[str, ImageInfo]  # by path


class Crop(NamedTuple):
    thumbnail: Thumbnail
    box: Row


class Scene(NamedTuple):
    thumbnail: Thumbnail
    detections: list[Row]
    gt_boxes: list[Row]


class FalsePositive(NamedTuple):
    thumbnail: Thumbnail
    detection: Row
    reason: str
    gt_box: Row | None  # the one that `reason` refers to


def read_predictions(model_name: str) -> pa.Table:
    """Return the validation detections of `model_name` as `DETECTIONS`, best first.

    Boxes are (x1, y1, x2, y2) in image pixels. Without validation images, the detections are those of `final` in a
    few training images.
    """
    if layout.UNSCORED_EXAMPLES.is_file():
        detections = pa.Table.from_pylist(json.loads(layout.UNSCORED_EXAMPLES.read_bytes()), DETECTIONS)
    else:
        paths = {
            json.loads(row["id"]): row["image"] for row in shards.read_table(layout.MANIFEST / "val_images").to_pylist()
        }
        labels = {category_id: label for label, category_id in manifest.read_class_ids(layout.MANIFEST, "val").items()}
        results = read_results(layout.RESULTS / f"predictions/{model_name}.json")
        boxes = np.array([result.box for result in results], np.float32).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        columns = [
            [paths[result.image_id] for result in results],
            [labels[int(result.category_id)] for result in results],
            pa.FixedSizeListArray.from_arrays(boxes.ravel(), 4),
            [result.score for result in results],
        ]
        detections = pa.table(columns, schema=DETECTIONS)
    return detections.sort_by([("score", "descending")])


def select_crops(pseudo_boxes: pa.Table, class_names: Collection[str], images: Images) -> dict[str, list[Crop]]:
    """Select example pseudo-boxes of each class, evenly spaced from its highest score to its lowest.

    Args:
        pseudo_boxes: Rows with `image`, `label`, `score` and `box`, which is (x1, y1, x2, y2) in image pixels.
        class_names: The classes to include. Those without pseudo-boxes are omitted.
        images: The images of `pseudo_boxes`, by path.

    Returns:
        At most `MAX_CROPS_PER_CLASS` crops for each class name.
    """
    ordered = pseudo_boxes.sort_by([("label", "ascending"), ("score", "descending")])
    box_counts = Counter(ordered["label"].to_pylist())
    crops_per_class = min(max(MAX_CROPS // max(len(box_counts.keys() & class_names), 1), 1), MAX_CROPS_PER_CLASS)
    crops = {}
    start_index = 0
    for name, box_count in box_counts.items():
        if name in class_names:
            ranks = np.unique(np.linspace(0, box_count - 1, crops_per_class).round().astype(int))
            boxes = ordered.take(start_index + ranks).to_pylist()
            crops[name] = [Crop(Thumbnail.from_box(images[box["image"]], box["box"], CROP_SIDE), box) for box in boxes]
        start_index += box_count
    return crops


def select_scenes(
    detections: pa.Table,
    gt_boxes: pa.Table,
    image_paths: Sequence[str],
    images: Images,
    *,
    thresholds: Mapping[str, float],
) -> list[Scene]:
    """Return at most `MAX_SCENES` evenly spaced images, with their ground truth and detections.

    Args:
        detections: The result of `read_predictions`.
        gt_boxes: The manifest's `val_boxes`.
        image_paths: The paths to select from.
        images: The images of `image_paths`, by path.
        thresholds: The score that a detection must exceed, by class name. Other classes have `layout.SHOWN_SCORE`.
    """
    class_indices = pc.index_in(detections["label"], pa.array(list(thresholds), pa.string()))
    min_scores = pa.array(list(thresholds.values()), pa.float32()).take(class_indices).fill_null(layout.SHOWN_SCORE)
    confident_detections = detections.filter(pc.greater(detections["score"], min_scores))
    stride = max(math.ceil(len(image_paths) / MAX_SCENES), 1)
    return [
        Scene(
            Thumbnail.from_image(images[path], SCENE_SIDE),
            _get_image_rows(confident_detections, path),
            _get_image_rows(gt_boxes, path),
        )
        for path in image_paths[::stride]
    ]


def select_false_positives(detections: pa.Table, gt_boxes: pa.Table, images: Images) -> list[FalsePositive]:
    """Return the highest-scoring false positives of the measured classes, a few for each class.

    Args:
        detections: The result of `read_predictions`.
        gt_boxes: The manifest's `val_boxes`.
        images: The validation images, and any others.
    """
    detections = detections.filter(pc.field("label").isin(gt_boxes["label"].unique()))
    results = matching.match_boxes(detections, gt_boxes, shards.read_table(layout.MANIFEST / "val_unboxed"))
    verified = shards.read_table(layout.MANIFEST / "val_verified").to_pylist()
    non_exhaustive = {(row["image"], label) for row in verified for label in row["partial"]}
    class_counts = Counter[str]()
    false_positives: list[FalsePositive] = []
    for detection in joins.iterate_rows([detections.filter(results == matching.FALSE_POSITIVE)]):
        path = detection["image"]
        label = detection["label"]
        if (path, label) in non_exhaustive or class_counts[label] == MAX_FALSE_POSITIVES_PER_CLASS:
            continue
        class_counts[label] += 1
        thumbnail = Thumbnail.from_box(images[path], detection["box"], FALSE_POSITIVE_SIDE)
        reason, gt_box = matching.explain_false_positive(detection, _get_image_rows(gt_boxes, path))
        false_positives.append(FalsePositive(thumbnail, detection, reason, gt_box))
        if len(false_positives) == MAX_FALSE_POSITIVES:
            break
    return false_positives


def _get_image_rows(table: pa.Table, image_path: str) -> list[Row]:
    rows: list[Row] = table.filter(pc.field("image") == image_path).to_pylist()
    return rows
