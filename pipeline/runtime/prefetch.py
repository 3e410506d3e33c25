"""Decoding that overlaps with the model.

Threads suffice: Pillow and hashlib release the interpreter lock, and all workers share one copy of the labels.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from ovd.pipeline.runtime.environment import read_environment


def get_worker_count() -> int:
    """Return `OVD_WORKERS`, or else the core count, up to 16."""
    return read_environment().worker_count or min(os.cpu_count() or 1, 16)


def prefetch[T, R](function: Callable[[T], R], items: Iterable[T], *, ahead: int = 0, threads: int = 0) -> Iterator[R]:
    """Yield `map(function, items)` in order, computed on worker threads.

    Args:
        ahead: how many results are computed in advance; at least two for each thread.
        threads: the thread count, or 0 for `get_worker_count()`.
    """
    count = threads or get_worker_count()
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(count)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > max(ahead, 2 * count):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
