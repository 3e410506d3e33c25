"""The predictions of the last few models that `evaluate` ran, so that it runs only those that have changed."""

from collections.abc import Callable

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from ovd.pipeline.cache.file_store import FileStore
from ovd.pipeline.runtime import distributed, layout

MAX_BYTES = 2 * 10**9  # on COCO a model's take 28 MB

type Arrays = dict[str, np.ndarray]


def get_or_compute_arrays(key: str, compute_arrays: Callable[[], Arrays]) -> tuple[Arrays, bool]:
    """Return the arrays for `key`, and whether they were cached. Either all ranks call `compute_arrays` or none."""
    store = FileStore(layout.resolve_in_project(layout.SCORES), max_bytes=MAX_BYTES)
    file_name = f"{key}.safetensors"

    def read_arrays() -> Arrays | None:
        try:
            return load(store.read_file(file_name))
        except SafetensorError:  # absent or truncated
            return None

    cached_arrays = distributed.broadcast_from_rank_zero(read_arrays)
    if cached_arrays:
        return cached_arrays, True
    arrays = compute_arrays()
    if distributed.get_rank() == 0:
        store.write_file(file_name, save(arrays))
    return arrays, False
