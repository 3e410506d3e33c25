"""Several batches in flight at once, each on its own thread.

On a CPU, one batch per core is faster than all cores on one batch, because no core waits for another. On a GPU, one
batch is copied or postprocessed while another computes.
"""

import math
from collections.abc import Callable, Iterable, Iterator

import torch

from ovd.pipeline.runtime.prefetch import prefetch

GPU_WORKERS = 2
MAX_CPU_WORKERS = 8  # each holds a batch's activations


class BatchThreadPool:
    def __init__(self, device: torch.device) -> None:
        is_cuda = device.type == "cuda"
        self.core_count = torch.get_num_threads()
        self.threads_per_worker = 1 if is_cuda else math.ceil(self.core_count / MAX_CPU_WORKERS)
        self.worker_count = GPU_WORKERS if is_cuda else self.core_count // self.threads_per_worker

    def map[T, R](self, function: Callable[[T], R], batches: Iterable[T]) -> Iterator[R]:
        """Yield `function(batch)` in the order of `batches`."""

        def process_batch(batch: T) -> R:
            torch.set_num_threads(self.threads_per_worker)
            return function(batch)

        try:
            yield from prefetch(process_batch, batches, threads=self.worker_count)
        finally:
            torch.set_num_threads(self.core_count)
