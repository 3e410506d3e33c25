"""The resolution that `ingest` chose from the training boxes, and the settings that override it."""

from typing import NamedTuple

import pyarrow as pa

from ovd.pipeline.config.schema import Settings
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.storage import shards, tables


class Resolution(NamedTuple):
    patches: int  # that a dense ViT sees of an image or a tile
    tile_size: int | None  # in pixels; None for whole images

    def to_table(self) -> pa.Table:
        """Return the manifest's table `resolution`, which has one row."""
        return pa.Table.from_pylist([self._asdict()], tables.RESOLUTION)


def resolve_patch_count(settings: Settings) -> int | None:
    """Return `settings.batches.patches`, with the manifest's choice in place of `auto`."""
    patches = settings.batches.patches
    return _read_resolution().patches if isinstance(patches, str) else patches


def resolve_tile_size(settings: Settings) -> int | None:
    """Return `settings.tile_size`, with the manifest's choice in place of `auto`."""
    return _read_resolution().tile_size if isinstance(settings.tile_size, str) else settings.tile_size


def _read_resolution() -> Resolution:
    directory = layout.MANIFEST / "resolution"
    if not directory.is_dir():
        raise InputError(f"`auto` in tile_size or batches.patches needs {directory}. Run `dvc repro ingest`.")
    [row] = shards.read_table(directory).to_pylist()
    return Resolution(**row)
