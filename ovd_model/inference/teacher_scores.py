"""The proposer's own detections on the validation images, computed once for each image and for a whole team."""

import logging
from pathlib import Path

import numpy as np

from ovd.pipeline.cache.stored_outputs import find_stored_directories
from ovd.pipeline.cache.teacher_outputs import TeacherOutput, get_max_cache_bytes, open_teacher_output_cache
from ovd.pipeline.config.schema import Settings
from ovd.pipeline.evaluation.box_tables import DetectionTable
from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.labeling.detection_task import ALL_CLASSES, DetectionTask
from ovd.pipeline.labeling.executor import find_missing_requests, get_cached_outputs, import_stored_outputs
from ovd.pipeline.labeling.release_0_3_detections import import_release_0_3_detections
from ovd.pipeline.labeling.task_settings import build_proposal_task
from ovd.pipeline.runtime import distributed, layout
from ovd.pipeline.runtime.distributed import is_local_rank_zero
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.runtime.progress import track_progress
from ovd.pipeline.storage import shards
from ovd.pipeline.teachers.protocols import InferenceRequest
from ovd_model.inference.validation_set import ValidationSet

logger = logging.getLogger(__name__)


def compute_teacher_detections(settings: Settings, validation: ValidationSet) -> DetectionTable:
    """Run the proposer on the uncached validation images, and write the outputs for all images to `layout.TEACHER`.

    No threshold applies: a teacher's scores have their own scale.

    Args:
        settings: selects and configures the proposer.
        validation: provides the images, the classes, the evaluator and `max_detections`.

    Returns:
        The detections that the protocol evaluates, with the image and class indices of `validation`.
    """
    class_names = tuple(sorted(validation.roles))  # so that the order of the classes is in no cache key
    task = DetectionTask(build_proposal_task(settings), class_names, validation.max_detections)
    requests = [InferenceRequest(image_info, [ALL_CLASSES]) for image_info in validation.images]

    missing_images = distributed.broadcast_from_rank_zero(lambda: _find_missing_images(task, requests))
    new_outputs = _detect_on_all_ranks(task, missing_images) if missing_images else []
    outputs = distributed.broadcast_from_rank_zero(lambda: _update_cache(task, requests, new_outputs))
    if is_local_rank_zero():
        outputs_by_image = [(request.image_info, [output]) for request, output in zip(requests, outputs, strict=True)]
        output_shards = shards.partition_by_path(outputs_by_image, path=lambda pair: pair[0].image)
        shards.write_table(layout.TEACHER, map(task.build_table, output_shards), task.get_provenance())

    manifest_class_indices = np.argsort(list(validation.roles))
    image_tables = []
    for image_index, output in enumerate(outputs):
        corners, scores, sorted_class_indices = np.hsplit(output.array.reshape(-1, 6), [4, 5])  # the cached layout
        class_indices = manifest_class_indices[sorted_class_indices.ravel().astype(int)]
        image_tables.append(DetectionTable.from_corners(image_index, corners, scores.ravel(), class_indices))
    detections = DetectionTable.concatenate(image_tables)
    return detections.select_rows(validation.evaluator.find_evaluated_rows(detections))


def _find_missing_images(task: DetectionTask, requests: list[InferenceRequest]) -> list[ImageInfo]:
    keys = task.get_cache_keys()
    project = layout.resolve_in_project(Path())
    with open_teacher_output_cache() as cache:
        import_stored_outputs(cache, task, lambda: requests, layout.TEACHER)
        if find_missing_requests(cache, keys, requests):
            manifests = find_stored_directories(project, layout.MANIFEST)
            import_release_0_3_detections(cache, task, manifests, find_stored_directories(project, layout.TEACHER))
        missing_images = [request.image_info for request in find_missing_requests(cache, keys, requests)]
    logger.info("  teacher: %d new of %d validation images; the rest is reused", len(missing_images), len(requests))
    return missing_images


def _detect_on_all_ranks(task: DetectionTask, images: list[ImageInfo]) -> list[TeacherOutput]:
    weights_file = task.proposal_task.weights.file
    if weights_file and not weights_file.is_file():
        raise InputError(f"The teacher's row needs {weights_file}. Put it there, or set evaluate.teacher to false.")
    local_images = [images[index] for index in distributed.get_local_indices(len(images))]
    local_outputs = track_progress(
        task.detect(local_images), title="evaluate the teacher", total=len(local_images), unit="images"
    )
    return [output for rank_outputs in distributed.all_gather_object(list(local_outputs)) for output in rank_outputs]


def _update_cache(
    task: DetectionTask, requests: list[InferenceRequest], new_outputs: list[TeacherOutput]
) -> list[TeacherOutput]:
    """Store `new_outputs`, and return the output for each of `requests`."""
    keys = task.get_cache_keys()
    with open_teacher_output_cache() as cache:
        cache.put_outputs(keys[0].value, new_outputs)
        outputs = [output for request in requests for output in get_cached_outputs(cache, keys, request)]
        cache.evict_oldest(get_max_cache_bytes())
    return outputs
