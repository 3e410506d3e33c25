"""A size-bounded directory of files by key, for features and predictions."""

import os
from contextlib import suppress
from pathlib import Path

FULL_FRACTION = 0.9


class FileStore:
    """Stops growing at `max_bytes`, since evicting during an epoch would drop what the next one needs.

    A store that is full when it is opened evicts its least recently used half. `writer_count` processes share the rest.
    """

    def __init__(self, directory: Path, *, max_bytes: float, writer_count: int = 1) -> None:
        self.directory = directory
        directory.mkdir(parents=True, exist_ok=True)
        self.free_bytes = (max_bytes - _evict_if_full(directory, max_bytes)) / writer_count

    def read_file(self, name: str) -> bytes:
        """Return the bytes of the file `name` and mark it as used, or return b"" if it is absent.

        The file may be truncated if its writer was killed.
        """
        try:
            os.utime(self.directory / name)
            return (self.directory / name).read_bytes()
        except OSError:
            return b""

    def write_file(self, name: str, file_bytes: bytes) -> None:
        """Store `file_bytes` as the file `name`, unless their length exceeds `free_bytes`."""
        if len(file_bytes) <= self.free_bytes:
            self.free_bytes -= len(file_bytes)
            (self.directory / name).write_bytes(file_bytes)


def _evict_if_full(directory: Path, max_bytes: float) -> int:
    """Return the bytes that remain in use."""
    files = []
    for path in directory.iterdir():
        with suppress(FileNotFoundError):  # another process may be evicting too
            status = path.stat()
            files.append((status.st_mtime_ns, status.st_size, path))
    used_bytes = sum(size for _, size, _ in files)
    if used_bytes > FULL_FRACTION * max_bytes:
        for _, size, path in sorted(files):
            if used_bytes > max_bytes / 2:
                path.unlink(missing_ok=True)
                used_bytes -= size
    return used_bytes
