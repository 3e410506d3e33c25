"""Fills the teacher output cache from the shards of a stored table."""

import json
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

import pyarrow as pa

from ovd.pipeline.cache.stored_outputs import FileReader, suppress_remote_errors
from ovd.pipeline.cache.teacher_outputs import TeacherOutput, TeacherOutputCache
from ovd.pipeline.runtime.progress import track_progress
from ovd.pipeline.storage import shards

type ShardParser = Callable[[pa.Table], Iterable[TeacherOutput]]


def import_shards(
    cache: TeacherOutputCache,
    directory: Path,
    read_file: FileReader,
    parse_shard: ShardParser,
    *,
    keys: Collection[str] | None = None,
) -> int:
    """Import one stored version of a table under the cache key that it records, and return the count of new shards.

    Args:
        directory: the table's path, for messages.
        read_file: reads that version's files.
        parse_shard: returns the teacher outputs of one shard.
        keys: if given, a table with any other key is skipped.
    """
    shard_hashes = {}
    with suppress_remote_errors(directory):
        index = json.loads(read_file(shards.INDEX) or b"{}")
        key = index.get("made_by", {}).get("key")
        if key and (keys is None or key in keys):
            shard_hashes = {name: record["sha256"] for name, record in index["shards"].items()}
    new_names = [name for name, shard_hash in shard_hashes.items() if not cache.is_shard_imported(shard_hash)]
    if not new_names:
        return 0

    imported_count = 0
    for name in track_progress(new_names, title=f"reusing {directory}", total=len(new_names), unit="shards"):
        shard = None
        with suppress_remote_errors(directory):  # one damaged shard must not cost the others
            file_bytes = read_file(name)
            shard = (
                None if file_bytes is None else shards.decode_shard(directory / name, file_bytes, shard_hashes[name])
            )
        if shard is not None:
            cache.import_outputs(key, parse_shard(shard))
            cache.mark_shards_imported([shard_hashes[name]])
            imported_count += 1
    return imported_count
