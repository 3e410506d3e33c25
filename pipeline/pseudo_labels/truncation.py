"""Finds the (image, class) box lists that `propose` cut off while their boxes were still confident."""

import math
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ovd.pipeline.pseudo_labels.thresholds import CONFIDENT_WEIGHT, Thresholds
from ovd.pipeline.runtime import layout
from ovd.pipeline.storage import shards
from ovd.pipeline.storage.overlaps import find_rows_in

LIST_COLUMNS = ["image", "label"]
UNRECORDED_IMPORT_MAX_BOXES = 20  # boxes of a class, in a results file that ovd 0.3.0 or earlier imported


def count_truncated_labels(data_directory: Path, thresholds: Thresholds, *, among_boxes: pa.Table | None = None) -> int:
    """Return the number of (image, class) lists in which a box that was not stored may be confident.

    Args:
        data_directory: holds the stages' tables, as `layout.DATA` does.
        thresholds: decide from which score a box is confident.
        among_boxes: a table with `image` and `label` columns. If given, only its pairs are counted.
    """
    proposals_directory = data_directory / layout.PROPOSALS.name
    teacher_config = shards.read_provenance(proposals_directory).get("recipe", {})
    default_max_boxes = UNRECORDED_IMPORT_MAX_BOXES if teacher_config.get("format") == "results" else None
    max_boxes = teacher_config.get("candidates", default_max_boxes)
    if max_boxes is None:
        return 0

    exceeds_max_boxes = pc.field("label").is_valid() & (pc.field("rank") >= max_boxes - 1)
    tails = shards.read_table(proposals_directory, where=exceeds_max_boxes)
    lists = tails.group_by(LIST_COLUMNS).aggregate([("score", "min")])
    dropped_score_bound = lists["score_min"].to_numpy().astype(np.float64)
    keep_above = teacher_config.get("keep_above")
    if keep_above is not None:
        dropped_score_bound = np.minimum(dropped_score_bound, np.nextafter(keep_above, 0))

    synonyms = shards.read_table(data_directory / layout.MANIFEST.name / "synonyms")
    synonym_indices = pc.index_in(lists["label"], synonyms["synonym"].combine_chunks())
    labels = pc.coalesce(synonyms["label"].take(synonym_indices), lists["label"])
    bounds = pa.table({"image": lists["image"], "label": labels, "score": dropped_score_bound})
    is_truncated = thresholds.compute_weights(bounds) >= CONFIDENT_WEIGHT
    if among_boxes is not None:
        is_truncated &= find_rows_in(bounds, among_boxes, LIST_COLUMNS)
    return len(bounds.filter(is_truncated).group_by(LIST_COLUMNS).aggregate([]))


def describe_truncation(truncated_count: int, data_directory: Path, thresholds: Thresholds) -> str:
    """Return a message about truncated box lists, with the change that stores every confident box.

    Args:
        truncated_count: A positive result of `count_truncated_labels`.
        data_directory: Holds the stages' tables, as `layout.DATA` does.
        thresholds: Determine the suggested value of `propose.keep_above`.
    """
    if "format" in shards.read_provenance(data_directory / layout.PROPOSALS.name)["recipe"]:
        remedy = "Run `ovd import proposals` again to store them all."
    else:
        keep_above = math.floor(thresholds.lowest_confident_score * 1000) / 1000
        remedy = f"Set propose.keep_above to {keep_above:g} to store them all; the teacher then runs again."
    return f"{truncated_count} (image, class) pairs may have more confident boxes than were stored. {remedy}"
