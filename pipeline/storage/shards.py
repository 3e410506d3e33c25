"""A table as a directory of Parquet shards, with an index that lets a reader prove it is whole."""

import hashlib
import json
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ovd.pipeline.runtime.checksums import compute_sha256
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.runtime.prefetch import prefetch
from ovd.pipeline.storage.tables import FORMAT_VERSION

INDEX = "_index.json"  # pandas and pyarrow skip names that begin with an underscore
REMEDY = "Restore it with `dvc checkout --force` or `dvc pull`, or rebuild it with `dvc repro`."
MEAN_SHARD_IMAGES = 512
SLICE_ROWS = 65536
EMBEDDING_GROUP_ROWS = 128  # so that the trainer can read one image's embeddings alone

type Provenance = dict[str, Any]


def partition_by_path[T](items: Iterable[T], *, path: Callable[[T], str]) -> Iterator[list[T]]:
    """Group `items` into shards that start where the hash of `path(item)` is 0 modulo `MEAN_SHARD_IMAGES`.

    Adding images therefore changes only the shards that they fall into.
    """
    shard: list[T] = []
    for item in items:
        if shard and zlib.crc32(path(item).encode()) % MEAN_SHARD_IMAGES == 0:
            yield shard
            shard = []
        shard.append(item)
    yield shard


def slice_table(table: pa.Table) -> list[pa.Table]:
    """Split `table` into consecutive slices of at most `SLICE_ROWS` rows. An empty table gives one empty slice."""
    return [table.slice(start, SLICE_ROWS) for start in range(0, max(len(table), 1), SLICE_ROWS)]


def write_table(directory: Path, shards: Iterable[pa.Table], provenance: Provenance) -> None:
    """Replace the table in `directory`. The index is written last, so an unfinished table cannot be read.

    Args:
        directory: created if it does not exist.
        shards: the rows, in order; each element becomes one Parquet file.
        provenance: JSON-serializable; stored as `made_by` in the index and in each shard.
    """
    directory.mkdir(parents=True, exist_ok=True)
    for stale in [directory / INDEX, *directory.glob("*.parquet")]:
        stale.unlink(missing_ok=True)
    header = {"format_version": FORMAT_VERSION, "made_by": provenance}
    unfinished = directory / ".unfinished"
    records = {}
    for shard_index, shard in enumerate(shards):
        pq.write_table(
            shard.replace_schema_metadata({"ovd": json.dumps(header)}),
            unfinished,
            compression="zstd",
            use_dictionary=[field.name for field in shard.schema if field.type == pa.string()],
            row_group_size=EMBEDDING_GROUP_ROWS if "embedding" in shard.column_names else None,
        )
        path = unfinished.replace(directory / f"part-{shard_index:05d}.parquet")
        first = shard["image"][0].as_py() if len(shard) and "image" in shard.column_names else None
        records[path.name] = {"sha256": compute_sha256(path), "first_image": first}
    unfinished.write_text(json.dumps(header | {"shards": records}, indent=1) + "\n")
    unfinished.replace(directory / INDEX)


def read_shard_records(directory: Path) -> dict[str, dict[str, Any]]:
    """Return `sha256` and `first_image` by shard file name, from the index in `directory`.

    Raise `InputError` for a missing or unlisted shard.
    """
    listed: dict[str, dict[str, Any]] = _read_index(directory)["shards"]
    for name in sorted(listed.keys() ^ {path.name for path in directory.glob("*.parquet")}):
        raise InputError(f"{directory / name} {'is missing' if name in listed else 'does not belong here'}. {REMEDY}")
    return listed


def iterate_shards(directory: Path, *, where: pc.Expression | None = None) -> Iterator[pa.Table]:
    """Yield, for each shard in `directory`, the rows that match `where`, after verifying its checksum."""

    def load(item: tuple[str, dict[str, Any]]) -> pa.Table:
        path = directory / item[0]
        shard = decode_shard(path, path.read_bytes(), item[1]["sha256"])
        return shard if where is None else shard.filter(where)

    return prefetch(load, read_shard_records(directory).items(), threads=2)


def read_table(directory: Path, *, where: pc.Expression | None = None) -> pa.Table:
    """Return the rows in `directory` that match `where` (all if None) as one table, verifying each checksum."""
    return pa.concat_tables(iterate_shards(directory, where=where))


def read_provenance(directory: Path) -> Provenance:
    """Return the provenance that `write_table` stored in the index in `directory`."""
    provenance: Provenance = _read_index(directory)["made_by"]
    return provenance


def verify_shard(path: Path, file_bytes: bytes, digest: str) -> None:
    """Raise `InputError` unless the SHA-256 of `file_bytes` is `digest`. `path` is only for the message."""
    if hashlib.sha256(file_bytes).hexdigest() != digest:
        raise InputError(f"{path} is damaged, or was made by another run or model. {REMEDY}")


def decode_shard(path: Path, file_bytes: bytes, digest: str) -> pa.Table:
    """Return the table in the Parquet `file_bytes`, whose SHA-256 must be `digest`. `path` is only for the error."""
    verify_shard(path, file_bytes, digest)
    return pq.ParquetFile(pa.BufferReader(file_bytes)).read(use_threads=False)


def _read_index(directory: Path) -> dict[str, Any]:
    path = directory / INDEX
    try:
        index: dict[str, Any] = json.loads(path.read_bytes())
        version = index["format_version"]
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(f"{path} is missing or damaged. {REMEDY}") from None
    if version > FORMAT_VERSION:
        raise InputError(f"{directory} has format {version}, but this ovd reads up to {FORMAT_VERSION}. Upgrade ovd.")
    return index
