"""The file from which a run resumes. Rank 0 writes it, and replaces it atomically."""

import io
import os
import time
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch

from ovd.pipeline.runtime import distributed
from ovd.pipeline.runtime.errors import InputError


class Checkpoint:
    """Reads `path` on construction, if it exists.

    Components are objects with `state_dict` and `load_state_dict`, by name.
    """

    def __init__(self, path: Path, *, interval_seconds: float) -> None:
        self.path = path
        self.interval_seconds = interval_seconds
        self._state: dict[str, Any] = distributed.broadcast_from_rank_zero(lambda: _read_state(path))
        self.step: int = self._state.get("step", 0)  # the last that the file holds, or 0 if there is no file
        self._save_time = time.monotonic()

    def is_due(self) -> bool:
        """Return whether `interval_seconds` have elapsed since construction or the last save."""
        return time.monotonic() - self._save_time >= self.interval_seconds

    def restore_components(self, components: dict[str, Any]) -> None:
        """Load the saved state of each of `components` by its name, if the file existed.

        The loaded states are released, so call this once.
        """
        if self._state:
            for name, component in components.items():
                component.load_state_dict(self._state.pop(name))

    def save_components(self, step: int, components: dict[str, Any]) -> None:
        """Save the states of `components` by name, with `step` as the last completed step.

        Only rank 0 writes the file; every rank updates `self.step` and restarts the interval.
        """
        if distributed.get_rank() == 0:
            self._write_state({"step": step} | {name: component.state_dict() for name, component in components.items()})
        self.step = step
        self._save_time = time.monotonic()

    def describe_recovery(self) -> str:
        """Return a sentence for an error message, or "" if nothing is saved."""
        return f"The checkpoint of step {self.step} is kept in {self.path.parent}." if self.step else ""

    def _write_state(self, state: dict[str, Any]) -> None:
        buffer = io.BytesIO()
        torch.save(state, buffer)
        temporary_path = self.path.with_suffix(".unfinished")
        try:
            with temporary_path.open("wb") as file:
                file.write(buffer.getbuffer())
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            temporary_path.unlink(missing_ok=True)
            raise InputError(f"{self.path} cannot be written: {error.strerror}. {self.describe_recovery()}") from None
        temporary_path.replace(self.path)


def read_checkpoint_step(path: Path) -> int:
    """Return the last step that the checkpoint at `path` holds, or 0 if there is no file."""
    return int(_read_state(path, mmap=True).get("step", 0))


def _read_state(path: Path, *, mmap: bool = False) -> dict[str, Any]:
    try:
        return dict(torch.load(path, map_location="cpu", weights_only=True, mmap=mmap))
    except (UnpicklingError, RuntimeError, EOFError, OSError, KeyError):
        if not path.exists():
            return {}
        raise InputError(f"{path} is damaged. Delete it, and run the stage again.") from None
