"""Weights the boxes that `relabel` stored from the model `base`. A new threshold therefore does not rerun it."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ovd.pipeline.pseudo_labels.pseudo_boxes import find_boxes_excluded_by_tags
from ovd.pipeline.pseudo_labels.thresholds import WEIGHT_FIELD
from ovd.pipeline.runtime import layout
from ovd.pipeline.storage import shards, tables

# Both are multiples of the threshold of a box's class.
MIN_SCORE_FACTOR = 0.5  # a box must score above this
FULL_SCORE_FACTOR = 2.0  # the score of weight 1, so a box at the threshold has `CONFIDENT_WEIGHT`


def compute_base_weights(boxes: pa.Table, thresholds: Mapping[str, float]) -> np.ndarray:
    """Return [N] float32 weights in [0, 1]. Weight 0 excludes a box.

    Args:
        boxes: N rows with `label` and `score`.
        thresholds: By class name, the score from which a box is confident. It must have every label of `boxes`.
    """
    class_indices = pc.index_in(boxes["label"], pa.array(list(thresholds), pa.string())).to_numpy()
    box_thresholds = np.array(list(thresholds.values()), np.float32)[class_indices]  # the precision of the scores
    scores = boxes["score"].to_numpy()
    weights = np.minimum(scores / (FULL_SCORE_FACTOR * box_thresholds).clip(min=1e-9), 1)
    return np.where(scores > MIN_SCORE_FACTOR * box_thresholds, weights, 0)


def read_base_labels(data_directory: Path, thresholds: Mapping[str, float]) -> pa.Table:
    """Return the boxes of `base` that count, as rows of `tables.PROPOSALS` with a further `weight` in (0, 1].

    Args:
        data_directory: Holds the outputs of `ingest`, `tag` and `relabel`.
        thresholds: By relabeled class, the score from which a box is confident. If it is empty, nothing is read.
    """
    if not thresholds:
        return tables.PROPOSALS.append(WEIGHT_FIELD).empty_table()
    image_labels = shards.read_table(data_directory / layout.TAGS.name)
    tags = shards.read_table(data_directory / layout.MANIFEST.name / "tags")

    def select_boxes(boxes: pa.Table) -> pa.Table:
        weights = compute_base_weights(boxes, thresholds)
        boxes = boxes.append_column(WEIGHT_FIELD, pa.array(weights, pa.float32())).filter(weights > 0)
        return boxes.filter(~find_boxes_excluded_by_tags(boxes, image_labels, tags))

    return pa.concat_tables(map(select_boxes, shards.iterate_shards(data_directory / layout.RELABELED.name)))
