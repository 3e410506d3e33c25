from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ovd.pipeline.cache.teacher_outputs import TeacherOutput
from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.labeling.region_task import build_region_table, format_box_query
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.storage import shards
from ovd.pipeline.storage.joins import join_image_rows
from ovd.pipeline.storage.region_reader import RegionReader


def write_regions(directory, counts):
    """Image i has counts[i] regions, and region r the embedding (i, r). A shard holds four images."""
    images = [ImageInfo(Path(), f"{i:03d}", "", 1, 1, True) for i in range(len(counts))]
    rows = [
        (image, [TeacherOutput("", format_box_query([0, 0, i, r]), np.float32([i, r]), "fp32") for r in range(count)])
        for i, (image, count) in enumerate(zip(images, counts, strict=True))
    ]
    shards.write_table(directory, (build_region_table(rows[start : start + 4]) for start in range(0, len(rows), 4)), {})
    return images


@given(counts=st.lists(st.sampled_from([0, 0, 1, 5, 127]), min_size=1, max_size=12))
def test_region_reader_returns_image_rows_across_shards_and_row_groups(tmp_path_factory, counts):
    directory = tmp_path_factory.mktemp("regions")
    images = write_regions(directory, counts)
    reader = RegionReader(directory, boxes=5, width=2)
    for i, count in enumerate(counts):
        boxes, embeddings = reader[images[i].image]
        assert embeddings.shape == (min(count, 5), 2)
        assert embeddings.tolist() == boxes[:, 2:].tolist() == [[i, r] for r in range(min(count, 5))]
    assert [len(rows) for _, rows in join_image_rows(images[1::2], shards.iterate_shards(directory))] == counts[1::2]


def test_region_reader_rejects_damaged_shard_before_reading(tmp_path):
    write_regions(tmp_path, [5] * 8)
    document = bytearray((tmp_path / "part-00001.parquet").read_bytes())
    document[100] ^= 1
    (tmp_path / "part-00001.parquet").write_bytes(document)
    with pytest.raises(InputError, match=r"part-00001\.parquet is damaged"):
        RegionReader(tmp_path, boxes=5, width=2)["005"]
