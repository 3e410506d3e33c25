import threading
from itertools import count, islice

import pytest

from ovd.pipeline.runtime.prefetch import prefetch


def test_prefetch_preserves_order():
    assert list(prefetch(lambda n: n * n, range(100))) == [n * n for n in range(100)]


def test_prefetch_overlaps_with_consumer():
    second_done = threading.Event()
    results = prefetch(lambda n: second_done.set() if n == 1 else None, count())
    next(results)
    assert second_done.wait(10)


def test_prefetch_bounds_read_ahead():
    counter = count()
    assert list(islice(prefetch(str, counter), 2)) == ["0", "1"]
    assert next(counter) < 40


def test_prefetch_propagates_errors():
    with pytest.raises(ZeroDivisionError):
        list(prefetch(lambda n: 1 / n, [1, 0]))
