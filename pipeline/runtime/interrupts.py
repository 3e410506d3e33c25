"""SIGINT and SIGTERM as a stop request, which a loop handles at a safe point."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import psutil

POLL_SECONDS = 0.1


class Stopped(Exception):
    """The work ended early on request. The message says how to resume it."""


@contextmanager
def defer_stop_signals(on_signal: Callable[[], None] = lambda: None) -> Iterator[Callable[[], bool]]:
    """Yield a function that returns whether a stop was requested, by SIGINT or SIGTERM.

    The signal handler calls `on_signal` for each request. A second SIGINT instead kills all descendants at once and
    raises KeyboardInterrupt.
    """
    received: list[int] = []

    def handle_signal(signal_number: int, _: object) -> None:
        if signal_number == signal.SIGINT and signal_number in received:
            _signal_children(signal.SIGKILL, recursive=True)
            raise KeyboardInterrupt
        received.append(signal_number)
        on_signal()

    previous_handlers = {name: signal.signal(name, handle_signal) for name in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield lambda: bool(received)
    finally:
        for name, handler in previous_handlers.items():
            signal.signal(name, handler)


def forward_stop_signals() -> AbstractContextManager[Callable[[], bool]]:
    """Forward stop requests to children outside the terminal's process group. Without a child, stop at once."""

    def terminate_children() -> None:
        if not _signal_children(signal.SIGTERM):
            raise KeyboardInterrupt

    return defer_stop_signals(terminate_children)


def _signal_children(signal_number: int, *, recursive: bool = False) -> bool:
    children = psutil.Process().children(recursive)
    for child in children:
        with suppress(psutil.NoSuchProcess):
            child.send_signal(signal_number)
    return bool(children)


def stop_with_parent() -> None:
    """Send this process SIGTERM when its launcher dies. A killed DVC or torchrun would otherwise leave it running."""
    launched = psutil.Process()
    parent = launched.parent()
    if parent and parent.name().endswith("sh") and "-c" in parent.cmdline():
        launched = parent  # DVC starts a stage through a shell, and some, such as dash, do not exec the command
    launcher_pid = launched.ppid()

    def watch_launcher() -> None:
        with suppress(psutil.NoSuchProcess):
            while launched.ppid() == launcher_pid:
                time.sleep(POLL_SECONDS)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch_launcher, daemon=True).start()
