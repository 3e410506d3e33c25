"""Progress with rate and time left: a bar on a terminal, plain lines in a log."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator

from tqdm import tqdm

SECONDS_BETWEEN_LINES = 15


def track_progress[T](
    items: Iterable[T], *, title: str, total: int, unit: str, size: Callable[[T], int] = lambda _: 1
) -> Iterator[T]:
    """Yield `items`, and report progress on standard error.

    Args:
        items: The iterable to track.
        title: The prefix of the progress bar or of each log line.
        total: The expected count of `unit`, over all items.
        unit: The name of what is counted, as shown in the rate.
        size: Returns how many of `unit` one item holds.
    """
    terminal = sys.stderr.isatty()
    start = printed = time.monotonic()
    done = 0
    with tqdm(desc=title, total=total, unit=unit, smoothing=0.05, dynamic_ncols=True, disable=not terminal) as bar:
        for item in items:
            yield item
            bar.update(size(item))
            done += size(item)
            now = time.monotonic()
            if not terminal and done and (done == total or now - printed >= SECONDS_BETWEEN_LINES):
                throughput = done / max(now - start, 1e-6)
                left = tqdm.format_interval((total - done) / throughput)
                tqdm.write(f"{title}: {done}/{total}, {throughput:.1f} {unit}/s, {left} left", file=sys.stderr)
                printed = now
