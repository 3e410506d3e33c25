"""Every teacher output of a project, in one SQLite file of bounded size.

A row is found by a hash of the teacher's cache key, the image hash and the query, so none can be stale.
"""

import hashlib
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import NamedTuple

import numpy as np

from ovd.pipeline.cache.release_0_3 import decodes_as_in_release_0_3
from ovd.pipeline.images.decoding import DECODING_ERRORS, ImageInfo
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.environment import BYTES_PER_GB, read_environment
from ovd.pipeline.runtime.errors import InputError

MAX_UNSAVED_DECODING_CHECKS = 4096
SCHEMA = """
PRAGMA page_size = 16384;  -- an embedding is just over half of the default page
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS answers (key BLOB UNIQUE NOT NULL, precision TEXT NOT NULL, value BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS imported_shards (sha256 TEXT, precision TEXT, PRIMARY KEY (sha256, precision)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS decoding_checks (image_hash TEXT PRIMARY KEY, is_unchanged INTEGER NOT NULL) WITHOUT ROWID;
"""


class TeacherOutput(NamedTuple):
    image_hash: str  # `ImageInfo.image_hash`
    query: str
    array: np.ndarray  # float32
    precision: str


class CacheKey(NamedTuple):
    """A key under which a task's outputs may be stored, with the conditions for using them."""

    value: str
    is_from_release_0_3: bool = False  # then only for images that still decode to the same pixels
    accepts: Callable[[TeacherOutput], bool] | None = None


class TeacherOutputCache:
    """If `precision` is not empty, outputs that were computed in another precision count as missing."""

    def __init__(self, database: sqlite3.Connection, precision: str = "") -> None:
        self.database = database
        self.precision = precision
        self._unsaved_decoding_checks: dict[str, bool] = {}

    def get_output(self, keys: Sequence[CacheKey], image_info: ImageInfo, query: str) -> TeacherOutput | None:
        """Return the output for `image_info` and `query` under the first of `keys` that has a usable one, or None.

        Its `array` is one-dimensional float32.
        """
        for key in keys:
            output = self._select_output(key.value, image_info.image_hash, query)
            if output is None or (key.accepts and not key.accepts(output)):
                continue
            if not key.is_from_release_0_3 or self._is_decoding_unchanged(image_info):
                return output
        return None

    def put_outputs(self, key: str, outputs: Iterable[TeacherOutput]) -> None:
        """Store `outputs` under `key` in one transaction."""
        rows = []
        for output in outputs:
            if self.precision not in ("", output.precision):
                raise InputError(f"OVD_PRECISION is {self.precision}, but the teacher runs in {output.precision}.")
            row_key = _compute_row_key(key, output.image_hash, output.query)
            rows.append((row_key, output.precision, output.array.astype("<f4").tobytes()))
        with self.database:
            self.database.executemany("INSERT OR REPLACE INTO answers VALUES (?, ?, ?)", rows)

    def import_outputs(self, key: str, outputs: Iterable[TeacherOutput]) -> None:
        """Store those of `outputs` that have a usable precision and are not yet stored under `key`."""
        usable = (output for output in outputs if self.precision in ("", output.precision))
        missing = (output for output in usable if not self._select_output(key, output.image_hash, output.query))
        self.put_outputs(key, missing)

    def mark_shards_imported(self, shard_hashes: Iterable[str]) -> None:
        """Record that the cache has every output of the shards whose SHA-256 digests are `shard_hashes`.

        They are then not read again for this `precision`.
        """
        rows = [(shard_hash, self.precision) for shard_hash in shard_hashes]
        with self.database:
            self.database.executemany("INSERT OR IGNORE INTO imported_shards VALUES (?, ?)", rows)

    def is_shard_imported(self, shard_hash: str) -> bool:
        """Return whether the shard with the SHA-256 digest `shard_hash` is marked as imported for this `precision`."""
        statement = "SELECT 1 FROM imported_shards WHERE sha256 = ? AND precision = ?"
        return self.database.execute(statement, (shard_hash, self.precision)).fetchone() is not None

    def evict_oldest(self, max_bytes: float) -> None:
        """Delete the oldest outputs until the file has at most `max_bytes`, or no output is left."""
        select_size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        delete_oldest = "DELETE FROM answers WHERE rowid IN (SELECT rowid FROM answers ORDER BY rowid LIMIT ?)"
        while (excess_bytes := self.database.execute(select_size).fetchone()[0] - max_bytes) > 0:
            row_count = min(int(excess_bytes) // 4096 + 1, 100_000)
            with self.database:
                self.database.execute("DELETE FROM imported_shards")  # they may hold what is evicted
                if not self.database.execute(delete_oldest, (row_count,)).rowcount:
                    return

    def save_decoding_checks(self) -> None:
        """Write the buffered results of `decodes_as_in_release_0_3` in one transaction, and clear the buffer."""
        rows = self._unsaved_decoding_checks.items()
        with self.database:
            self.database.executemany("INSERT OR REPLACE INTO decoding_checks VALUES (?, ?)", rows)
        self._unsaved_decoding_checks.clear()

    def _select_output(self, key: str, image_hash: str, query: str) -> TeacherOutput | None:
        statement = "SELECT value, precision FROM answers WHERE key = ? AND ? IN ('', precision)"
        row = self.database.execute(statement, (_compute_row_key(key, image_hash, query), self.precision)).fetchone()
        return row and TeacherOutput(image_hash, query, np.frombuffer(row[0], "<f4"), row[1])

    def _is_decoding_unchanged(self, image_info: ImageInfo) -> bool:
        """Each image file is opened once in a project's life."""
        if image_info.sha256 in self._unsaved_decoding_checks:
            return self._unsaved_decoding_checks[image_info.sha256]
        statement = "SELECT is_unchanged FROM decoding_checks WHERE image_hash = ?"
        row = self.database.execute(statement, (image_info.sha256,)).fetchone()
        if row:
            return bool(row[0])
        path = image_info.root / image_info.image
        try:
            is_unchanged = decodes_as_in_release_0_3(path)
        except DECODING_ERRORS as error:
            raise InputError(f"{path} cannot be read as an image: {error}") from None
        if len(self._unsaved_decoding_checks) >= MAX_UNSAVED_DECODING_CHECKS:
            self.save_decoding_checks()
        self._unsaved_decoding_checks[image_info.sha256] = is_unchanged
        return is_unchanged


def get_max_cache_bytes() -> float:
    """Return the maximum size of the teacher output cache in bytes, from the environment's `teacher_cache_gb`."""
    return read_environment().teacher_cache_gb * BYTES_PER_GB


@contextmanager
def open_teacher_output_cache() -> Iterator[TeacherOutputCache]:
    """Open the project's cache for the precision that `OVD_PRECISION` requests. SQLite's errors become `InputError`."""
    path = layout.resolve_in_project(layout.TEACHER_OUTPUT_CACHE)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=600)) as database:  # experiments may share it
            database.executescript(SCHEMA)
            cache = TeacherOutputCache(database, read_environment().precision or "")
            yield cache
            cache.save_decoding_checks()
    except sqlite3.OperationalError as error:
        raise InputError(f"{path}: {error}. If the disk is full, free some space: the next run resumes.") from None
    except sqlite3.DatabaseError as error:
        raise InputError(f"{path}: {error}. Delete it; it holds only what can be computed again.") from None


def _compute_row_key(key: str, image_hash: str, query: str) -> bytes:
    return hashlib.sha256(f"{key}\n{image_hash}\n{query}".encode()).digest()[:20]
