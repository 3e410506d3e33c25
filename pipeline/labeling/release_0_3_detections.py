"""Converts the teacher's validation detections of ovd 0.3.0 into outputs for single images.

0.3.0 stored one array for the whole validation set. It refers to images and classes by their index in the manifest,
and the file's name is a key that covers both lists, so a manifest that did not make the file never matches it.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from safetensors.numpy import load

from ovd.pipeline.cache.release_0_3 import compute_release_0_3_digest, compute_release_0_3_key
from ovd.pipeline.cache.stored_outputs import FileReader, suppress_remote_errors
from ovd.pipeline.cache.teacher_outputs import TeacherOutput, TeacherOutputCache
from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.labeling.detection_task import ALL_CLASSES, DetectionTask
from ovd.pipeline.runtime import layout
from ovd.pipeline.storage import shards

REQUESTED_PRECISIONS = ("", "fp32", "bf16", "fp16")  # the values of OVD_PRECISION, which was part of the key
UNRECORDED_PRECISION = "unknown"


class ValidationIndex(NamedTuple):
    images: pa.Table  # a manifest's `val_images`
    class_names: list[str]


def import_release_0_3_detections(
    cache: TeacherOutputCache, task: DetectionTask, manifests: Iterable[FileReader], results: Iterable[FileReader]
) -> None:
    """Add to `cache` the detections that 0.3.0 computed with `task`'s settings, for any order of its classes.

    Args:
        manifests: versions of `layout.MANIFEST`, one of which may have made the detections.
        results: versions of `layout.TEACHER`. `layout.SCORES` is searched too.
    """
    if not task.matches_release_0_3():
        return
    provenance = task.proposal_task.get_release_0_3_provenance()
    candidates = {}
    for index in _read_validation_indices(manifests):
        digest = compute_release_0_3_digest(index.images)
        for precision in REQUESTED_PRECISIONS:
            key_fields = [provenance, index.class_names, task.max_detections, digest, precision]
            file_name = compute_release_0_3_key(key_fields, ["zero_shot"])[:16] + ".safetensors"
            candidates[file_name] = (index, precision)

    for file_name, detections in _load_detection_files(list(candidates), results):
        index, precision = candidates[file_name]
        sorted_task = replace(task, class_names=tuple(sorted(index.class_names)))
        outputs = _split_by_image(detections, index, precision or UNRECORDED_PRECISION)
        cache.import_outputs(sorted_task.get_converted_key(), outputs)


def _read_validation_indices(manifests: Iterable[FileReader]) -> Iterator[ValidationIndex]:
    for read_file in manifests:
        with suppress_remote_errors(layout.MANIFEST):
            if not read_file(f"val_images/{shards.INDEX}"):
                continue
            images = _read_table(read_file, "val_images")
            class_names = _read_table(read_file, "classes")["label"].to_pylist()
            yield ValidationIndex(images, class_names)
            # 0.3.0 left images without a box out, so a newer manifest also gives its list.
            annotated_images = _read_table(read_file, "val_boxes")["image"].unique()
            yield ValidationIndex(images.filter(pc.field("image").isin(annotated_images)), class_names)


def _read_table(read_file: FileReader, name: str) -> pa.Table:
    shard_records = json.loads(read_file(f"{name}/{shards.INDEX}") or b"")["shards"]
    return pa.concat_tables(
        shards.decode_shard(
            layout.MANIFEST / name / file_name, read_file(f"{name}/{file_name}") or b"", record["sha256"]
        )
        for file_name, record in shard_records.items()
    )


def _load_detection_files(file_names: list[str], results: Iterable[FileReader]) -> Iterator[tuple[str, np.ndarray]]:
    for file_name in file_names:
        path = layout.resolve_in_project(layout.SCORES) / f"teacher-{file_name}"
        with suppress_remote_errors(layout.SCORES):
            if path.is_file():
                yield file_name, load(path.read_bytes())["detections"]
    for read_file in results:
        with suppress_remote_errors(layout.TEACHER):
            for file_name in file_names:
                file_bytes = read_file(file_name)
                if file_bytes:
                    yield file_name, load(file_bytes)["detections"]


def _split_by_image(detections: np.ndarray, index: ValidationIndex, precision: str) -> Iterator[TeacherOutput]:
    """`detections` has rows of (image index, x, y, width, height, score, class index), sorted by image."""
    sorted_indices = {name: position for position, name in enumerate(sorted(index.class_names))}
    class_indices = np.array([sorted_indices[name] for name in index.class_names])[detections[:, 6].astype(int)]
    origins = detections[:, 1:3]
    detection_rows = np.column_stack([origins, origins + detections[:, 3:5], detections[:, 5], class_indices])
    starts = np.searchsorted(detections[:, 0], np.arange(len(index.images) + 1))
    for image_index, row in enumerate(index.images.to_pylist()):
        image_info = ImageInfo(Path(), row["image"], row["sha256"], row["width"], row["height"], row["upright"])
        image_rows = detection_rows[starts[image_index] : starts[image_index + 1]].astype(np.float32)
        yield TeacherOutput(image_info.image_hash, ALL_CLASSES, image_rows, precision)
