"""Runs a teacher on one shard's requests, in the stage's own process or on a Ray worker."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import batched
from typing import Any

from ovd.pipeline.cache.teacher_outputs import TeacherOutput
from ovd.pipeline.labeling.task import Task
from ovd.pipeline.runtime.batch_thread_pool import BatchThreadPool
from ovd.pipeline.runtime.hardware import Hardware, detect_hardware
from ovd.pipeline.runtime.prefetch import prefetch
from ovd.pipeline.teachers.protocols import InferenceRequest, Teacher

GPU_BATCH_SIZE = 32
TILED_DECODING_THREAD_COUNT = 2


@lru_cache(maxsize=1)
def _load_teacher(task: Task, hardware: Hardware) -> Teacher:
    return task.load(hardware)


def run_inference(task: Task, requests: Sequence[InferenceRequest]) -> Iterator[list[list[TeacherOutput]]]:
    """Run the teacher of `task` on `requests`, in batches on the detected hardware.

    Args:
        task: Describes the teacher, which stays loaded between calls with an equal task.
        requests: The images, each with its queries.

    Yields:
        A list for each batch, which holds each request's outputs in the order of its queries.
    """
    hardware = detect_hardware()
    teacher = _load_teacher(task, hardware)
    thread_pool = BatchThreadPool(hardware.device)
    batch_size = GPU_BATCH_SIZE if hardware.device.type == "cuda" else teacher.cpu_batch_size
    decoding_thread_count = 0  # the default
    if getattr(task, "tile_size", None):  # its inputs are large decoded images, and it batches their tiles itself
        batch_size = 1
        decoding_thread_count = TILED_DECODING_THREAD_COUNT

    def run_batch(batch: tuple[tuple[InferenceRequest, Any], ...]) -> list[list[TeacherOutput]]:
        batch_requests, inputs = zip(*batch, strict=True)
        arrays = iter(teacher.run_inference(batch_requests, inputs))
        return [
            [
                TeacherOutput(request.image_info.image_hash, query, next(arrays), teacher.precision)
                for query in request.queries
            ]
            for request in batch_requests
        ]

    prepared = prefetch(
        teacher.prepare, requests, ahead=batch_size * thread_pool.worker_count, threads=decoding_thread_count
    )
    yield from thread_pool.map(run_batch, batched(zip(requests, prepared, strict=True), batch_size))
