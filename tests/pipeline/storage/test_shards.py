import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.storage import shards

SHARDS = [pa.table({"image": ["a", "b"]}), pa.table({"image": ["c"]})]


@pytest.fixture
def directory(tmp_path):
    shards.write_table(tmp_path / "table", SHARDS, {"model": "one"})
    return tmp_path / "table"


def test_write_table_writes_plain_parquet_with_provenance(directory):
    assert (
        shards.read_table(directory).to_pydict() == pq.read_table(directory).to_pydict() == {"image": ["a", "b", "c"]}
    )
    header = json.loads(pq.read_schema(directory / "part-00001.parquet").metadata[b"ovd"])
    assert header == {"format_version": 1, "made_by": {"model": "one"}}


def test_write_table_deletes_stale_shards(directory):
    shards.write_table(directory, SHARDS[:1], {})
    assert sorted(path.name for path in directory.iterdir()) == ["_index.json", "part-00000.parquet"]


def test_read_table_rejects_interrupted_write(directory):
    with pytest.raises(IndexError):
        shards.write_table(directory, (SHARDS[i] for i in (0, 5)), {})
    with pytest.raises(InputError, match=r"_index\.json is missing"):
        shards.read_table(directory)


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[:-9])])
def test_read_table_reports_missing_or_damaged_shard(directory, damage):
    damage(directory / "part-00001.parquet")
    with pytest.raises(InputError, match="part-00001"):
        shards.read_table(directory)


@pytest.mark.parametrize("name", ["part-00001.parquet", "part-00002.parquet"])
def test_read_table_reports_shard_from_another_model(directory, tmp_path, name):
    shards.write_table(tmp_path / "other", SHARDS, {"model": "two"})
    shutil.copy(tmp_path / "other/part-00001.parquet", directory / name)
    with pytest.raises(InputError, match=name):
        shards.read_table(directory)


def test_read_table_rejects_newer_format(directory):
    index = directory / shards.INDEX
    index.write_text(index.read_text().replace('"format_version": 1', '"format_version": 99'))
    with pytest.raises(InputError, match="format 99"):
        shards.read_table(directory)


def test_partition_by_path_changes_few_shards_for_new_directory():
    old = [f"{directory}/{index}.jpg" for directory in "ac" for index in range(2500)]
    new = old + [f"b/{index}.jpg" for index in range(50)]
    before, after = (list(shards.partition_by_path(sorted(paths), path=str)) for paths in (old, new))
    assert len(before) > 5 and sum(shard not in after for shard in before) == 1
    assert [path for shard in after for path in shard] == sorted(new)
