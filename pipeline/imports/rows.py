"""Gives the stages an import's rows for the images that the data set has now."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa

from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.storage import shards
from ovd.pipeline.storage.joins import Row, join_image_rows

type ImageRows = tuple[ImageInfo, list[Row]]


def read_imported_rows(table_directory: Path, images: Iterable[ImageInfo]) -> Iterator[ImageRows]:
    """Yield each of `images`, which are sorted by path, with its rows from the shards in `table_directory`.

    A new or changed image has none.
    """
    for image, rows in join_image_rows(images, shards.iterate_shards(table_directory)):
        yield image, [row for row in rows if row["content"] == image.image_hash]


def build_shards(image_rows: Iterable[ImageRows], schema: pa.Schema) -> Iterator[pa.Table]:
    """Yield the rows of `image_rows` as tables of `schema`, cut at the same images as every other table's shards."""
    for shard in shards.partition_by_path(image_rows, path=lambda pair: pair[0].image):
        yield pa.Table.from_pylist([row for _, rows in shard for row in rows], schema)
