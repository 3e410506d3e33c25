"""Streams over tables that are sorted by image."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

import pyarrow as pa

from ovd.pipeline.images.decoding import ImageInfo

type Row = dict[str, Any]


def iterate_rows(shards: Iterable[pa.Table]) -> Iterator[Row]:
    """Yield each row of `shards` in order, as a dictionary keyed by column name."""
    for shard in shards:
        for batch in shard.to_batches(max_chunksize=1024):
            yield from batch.to_pylist()


def group_by_image(shards: Iterable[pa.Table]) -> Iterator[tuple[str, list[Row]]]:
    """Yield each image path with its rows. `shards` must be sorted by `image`."""
    return ((image, list(group)) for image, group in groupby(iterate_rows(shards), key=itemgetter("image")))


def join_image_rows(images: Iterable[ImageInfo], shards: Iterable[pa.Table]) -> Iterator[tuple[ImageInfo, list[Row]]]:
    """Yield each of `images` with its rows in `shards`, possibly none. Both inputs must be sorted by image path."""
    groups = group_by_image(shards)
    group = next(groups, None)
    for image in images:
        while group and group[0] < image.image:
            group = next(groups, None)
        yield image, group[1] if group and group[0] == image.image else []
