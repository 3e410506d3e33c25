"""Finds the teacher outputs that are missing from the cache, computes them, and writes the stage's shards.

Each pass streams the data set, so memory does not grow with it.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from ovd.pipeline.cache.shard_import import import_shards
from ovd.pipeline.cache.stored_outputs import find_stored_directories
from ovd.pipeline.cache.teacher_outputs import (
    CacheKey,
    TeacherOutput,
    TeacherOutputCache,
    get_max_cache_bytes,
    open_teacher_output_cache,
)
from ovd.pipeline.labeling.task import Task
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.environment import read_environment
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.runtime.progress import track_progress
from ovd.pipeline.storage import shards
from ovd.pipeline.teachers.protocols import InferenceRequest

logger = logging.getLogger(__name__)

type RequestFactory = Callable[[], Iterable[InferenceRequest]]  # each call gives the same requests, sorted by image


def run_labeling(
    task: Task, get_requests: RequestFactory, directory: Path, *, title: str, provenance: shards.Provenance
) -> None:
    """Write the table of `task`'s outputs for all requests to `directory`, computing only those that are not cached.

    Args:
        get_requests: Gives the same requests, sorted by image, on each call.
        title: Begins the progress lines.
        provenance: Recorded beside the task's.
    """
    keys = task.get_cache_keys()
    max_cache_bytes = get_max_cache_bytes()
    with open_teacher_output_cache() as cache:
        import_stored_outputs(cache, task, get_requests, directory)
        total_image_count = missing_image_count = missing_query_count = 0
        for requests in _split_into_shards(get_requests):
            missing = find_missing_requests(cache, keys, requests)
            total_image_count += len(requests)
            missing_image_count += len(missing)
            missing_query_count += sum(len(request.queries) for request in missing)
        logger.info(
            f"  {title}: {missing_query_count} new queries on {missing_image_count} images; the rest is reused",
        )

        if missing_image_count:
            batches = _run_inference(task, _find_incomplete_shards(cache, keys, get_requests))
            for batch in track_progress(batches, title=title, total=missing_image_count, unit="images", size=len):
                # One transaction for a batch, so that a resumed run forms the same batches.
                cache.put_outputs(keys[0].value, chain.from_iterable(batch))

        request_shards = track_progress(
            _split_into_shards(get_requests),
            title=f"{title}: writing",
            total=total_image_count,
            unit="images",
            size=len,
        )
        tables = (
            task.build_table((request.image_info, get_cached_outputs(cache, keys, request)) for request in requests)
            for requests in request_shards
        )
        shards.write_table(directory, tables, provenance | task.get_provenance())
        cache.mark_shards_imported(record["sha256"] for record in shards.read_shard_records(directory).values())
        cache.evict_oldest(max_cache_bytes)


def import_stored_outputs(cache: TeacherOutputCache, task: Task, get_requests: RequestFactory, directory: Path) -> None:
    """Fill `cache` from stored versions of the table in `directory`, until no output is missing.

    `task` gives the cache keys and parses the shards. `get_requests` gives the requests whose outputs are required.
    """
    keys = task.get_cache_keys()
    key_values = {key.value for key in keys}
    if not any(_find_incomplete_shards(cache, keys, get_requests)):
        return
    for read_file in find_stored_directories(layout.resolve_in_project(Path()), directory):
        imported_count = import_shards(cache, directory, read_file, task.parse_shard, keys=key_values)
        if imported_count and not any(_find_incomplete_shards(cache, keys, get_requests)):
            return


def find_missing_requests(
    cache: TeacherOutputCache, keys: Sequence[CacheKey], requests: Iterable[InferenceRequest]
) -> list[InferenceRequest]:
    """Return `requests` reduced to the queries that `cache` has under none of `keys`.

    Duplicate images are requested once.
    """
    requested: set[tuple[str, str]] = set()
    missing = []
    for request in requests:
        image_info = request.image_info
        new_queries = (query for query in request.queries if (image_info.image_hash, query) not in requested)
        queries = [query for query in new_queries if not cache.get_output(keys, image_info, query)]
        if queries:
            requested.update((image_info.image_hash, query) for query in queries)
            missing.append(InferenceRequest(image_info, queries))
    return missing


def get_cached_outputs(
    cache: TeacherOutputCache, keys: Sequence[CacheKey], request: InferenceRequest
) -> list[TeacherOutput]:
    """Return the output in `cache`, under `keys`, of each query of `request`. Raise InputError if one is missing."""
    outputs = list(filter(None, (cache.get_output(keys, request.image_info, query) for query in request.queries)))
    if len(outputs) < len(request.queries):
        raise InputError(
            f"Another run changed {layout.TEACHER_OUTPUT_CACHE} meanwhile. Raise OVD_REUSE_GB and run again."
        )
    return outputs


def _split_into_shards(get_requests: RequestFactory) -> Iterator[list[InferenceRequest]]:
    return shards.partition_by_path(get_requests(), path=lambda request: request.image_info.image)


def _find_incomplete_shards(
    cache: TeacherOutputCache, keys: Sequence[CacheKey], get_requests: RequestFactory
) -> Iterator[list[InferenceRequest]]:
    """The missing requests of each shard that has any."""
    return filter(None, (find_missing_requests(cache, keys, shard) for shard in _split_into_shards(get_requests)))


def _run_inference(task: Task, request_shards: Iterator[list[InferenceRequest]]) -> Iterator[list[list[TeacherOutput]]]:
    address = read_environment().ray_address
    if address:
        from ovd.pipeline.labeling.on_ray import run_inference_on_ray

        return run_inference_on_ray(address, task, request_shards)
    from ovd.pipeline.labeling.worker import run_inference

    return chain.from_iterable(run_inference(task, requests) for requests in request_shards)
