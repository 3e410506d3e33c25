"""What every stage and command begins with: quiet libraries, and errors without a traceback."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.runtime.interrupts import Stopped

LOGGED_PACKAGES = ("ovd", "ovd_model")


class _ConsoleHandler(logging.Handler):
    """Writes progress messages to standard output and warnings to standard error, wherever those are redirected."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr if record.levelno >= logging.WARNING else sys.stdout, flush=True)


_CONSOLE_HANDLER = _ConsoleHandler()


def configure_logging() -> None:
    """Print ovd's log messages from the level INFO up, without a prefix."""
    for name in LOGGED_PACKAGES:
        logger = logging.getLogger(name)
        logger.setLevel(logging.INFO)
        logger.addHandler(_CONSOLE_HANDLER)
        logger.propagate = False  # libraries add handlers to the root logger, which would print each message twice


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """Configure logging and libraries, and turn an error that the user can fix into an exit with one line."""
    configure_logging()
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "0" if sys.stderr.isatty() else "1")
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # DDP warns about each of its options
    warnings.filterwarnings("ignore", "torch.meshgrid")  # raised by detectron2's anchors
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name != "detectron2":
            raise
        sys.exit("ovd: detectron2 is not installed. Run `ovd setup`, which gets it from conda-forge.")
    except (InputError, OSError, Stopped) as error:
        sys.exit(f"ovd: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
