"""Where a training run keeps its checkpoint: outside DVC's outputs, which are deleted before a stage runs.

Runs of one name are interchangeable, but each running process locks a directory of its own.
"""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.checksums import compute_sha256
from ovd.pipeline.runtime.errors import InputError
from ovd_model.training.checkpoint import read_checkpoint_step

CHECKPOINT_FILE = "checkpoint.pt"
FINISHED_FILE = "finished"
LOCK_FILE = "lock"
DVC_LOCK = Path("dvc.lock")


@contextmanager
def acquire_checkpoint_path(run_name: str) -> Iterator[Path]:
    """Yield a path that holds the latest checkpoint of any run of `run_name`, even one that is still running.

    A finished run's checkpoint stays until DVC has recorded the result or another stage starts, because DVC may yet
    be killed.
    """
    root = layout.resolve_in_project(layout.RUNS)
    delete_finished_runs(keep=run_name)
    for directory in (root / f"{run_name}-{index}" for index in count()):
        directory.mkdir(parents=True, exist_ok=True)
        with _try_lock(directory) as is_locked:
            if not is_locked:
                continue
            path = directory / CHECKPOINT_FILE
            _copy_latest_checkpoint(list(root.glob(f"{run_name}-*/{CHECKPOINT_FILE}")), path)
            try:
                yield path
                (directory / FINISHED_FILE).write_text(_hash_dvc_lock())
            finally:
                if not path.exists():
                    shutil.rmtree(directory, ignore_errors=True)
            return


def delete_finished_runs(keep: str | None = None) -> None:
    """Delete the directories of finished runs and of earlier attempts at them, except `keep` until DVC records it."""
    root = layout.resolve_in_project(layout.RUNS)
    for marker in list(root.glob(f"*/{FINISHED_FILE}")):
        run_name = marker.parent.name.rpartition("-")[0]
        with suppress(FileNotFoundError):  # another process may be deleting too
            if run_name == keep and marker.read_text() == _hash_dvc_lock():
                continue
            for directory in list(root.glob(f"{run_name}-*")):
                with _try_lock(directory) as is_locked:
                    if is_locked:
                        shutil.rmtree(directory, ignore_errors=True)


def _hash_dvc_lock() -> str:
    return compute_sha256(DVC_LOCK) if DVC_LOCK.exists() else ""


def _copy_latest_checkpoint(checkpoints: list[Path], destination: Path) -> None:
    with suppress(FileNotFoundError):  # another process may have deleted it
        latest = max(checkpoints, key=read_checkpoint_step, default=destination)
        if latest != destination:
            Path(shutil.copyfile(latest, destination.with_suffix(".unfinished"))).replace(destination)


@contextmanager
def _try_lock(directory: Path) -> Iterator[bool]:
    """Yield whether this process holds the lock of `directory`. The kernel releases it however the process ends."""
    path = directory / LOCK_FILE
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path, blocking=False))
        except (Timeout, FileNotFoundError):
            is_locked = False
        except (OSError, NotImplementedError) as error:
            raise InputError(f"{path} cannot be locked: {error}. Its disk must allow flock.") from None
        else:
            is_locked = path.exists()
        yield is_locked
