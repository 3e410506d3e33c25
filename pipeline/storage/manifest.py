"""The manifest: a data set as tables, free of its file format and of where it lies."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.storage import shards


def write_manifest(
    directory: Path, tables: dict[str, pa.Table], summary: dict[str, Any], reading: dict[str, Any]
) -> None:
    """Write `tables` with their digests, `summary.json` and `reading.json` into `directory`."""
    (directory / "digests").mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        shards.write_table(directory / name, shards.slice_table(table), {"stage": "ingest"})
        # No stage's result depends on the ids of training images, so renumbering them reruns nothing.
        hashed_table = table.drop_columns("id") if name == "train_images" else table
        (directory / "digests" / name).write_text(_hash_table(hashed_table) + "\n")
    (directory / "summary.json").write_text(json.dumps(summary, indent=1) + "\n")
    (directory / "reading.json").write_text(json.dumps(reading, indent=1) + "\n")


def iterate_images(directory: Path, split: str, root: Path) -> Iterator[ImageInfo]:
    """Yield the images of `split` (`train` or `val`) from the manifest in `directory`.

    They are sorted by their path relative to `root`.
    """
    root = root.absolute()  # other processes may open them
    for shard in shards.iterate_shards(directory / f"{split}_images"):
        for batch in shard.drop_columns("id").to_batches(max_chunksize=1024):
            yield from (ImageInfo(root, *row) for row in zip(*batch.to_pydict().values(), strict=True))


def read_class_names(directory: Path, *, role: str | None = None) -> list[str]:
    """Return the class names of the manifest in `directory`, in table order; with `role`, only those that have it."""
    return [row["label"] for row in shards.read_table(directory / "classes").to_pylist() if role in (None, row["role"])]


def read_class_ids(directory: Path, split: str) -> dict[str, int]:
    """Return each class's category id in the files of `split` (`train` or `val`), from the manifest in `directory`.

    Classes that those files lack follow the highest id.
    """
    declared_ids = {row["label"]: row[f"{split}_id"] for row in shards.read_table(directory / "classes").to_pylist()}
    spare = count(max(category_id or 0 for category_id in declared_ids.values()) + 1)
    return {label: next(spare) if category_id is None else category_id for label, category_id in declared_ids.items()}


def name_validation_set(tables: Mapping[str, pa.Table]) -> str:
    """Return the image count and a hash of the validation set, which image paths and ids do not affect.

    `tables` holds the manifest's tables by name. The result is "none" if there is no validation image.
    """
    images = tables["val_images"]
    boxes = tables["val_boxes"]
    image_hashes = images["sha256"].take(pc.index_in(boxes["image"], images["image"].combine_chunks()))
    rows = zip(
        *(column.to_pylist() for column in (image_hashes, boxes["label"], boxes["box"], boxes["crowd"])), strict=True
    )
    lists = [tables["val_unboxed"]["labels"], *tables["val_verified"].drop_columns("image").columns]
    facts = [sorted(images["sha256"].to_pylist()), sorted(rows), *(sorted(column.to_pylist()) for column in lists)]
    return (
        f"{len(images)} images, {hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:8]}" if len(images) else "none"
    )


def read_synonyms(directory: Path) -> dict[str, list[str]]:
    """Return the synonyms of every class of the manifest in `directory`, by class name and in class order."""
    synonyms: dict[str, list[str]] = {name: [] for name in read_class_names(directory)}
    for row in shards.read_table(directory / "synonyms").to_pylist():
        synonyms[row["label"]].append(row["synonym"])
    return synonyms


def read_described_images(directory: Path) -> pa.Array:
    """Return the paths of the training images that have a caption or a tag in the manifest in `directory`."""
    columns = [
        shard["image"].unique() for name in ("captions", "tags") for shard in shards.iterate_shards(directory / name)
    ]
    return pa.concat_arrays(columns).unique()


def read_summary(directory: Path) -> dict[str, Any]:
    """Return the parsed `summary.json` of the manifest in `directory`."""
    counts: dict[str, Any] = json.loads((directory / "summary.json").read_bytes())
    return counts


def _hash_table(table: pa.Table) -> str:
    """A hash of the values alone. Later stages depend on it, as Parquet bytes vary with pyarrow's version."""
    digest = hashlib.sha256()
    for shard in shards.slice_table(table):
        digest.update(json.dumps(shard.to_pydict()).encode())
    return digest.hexdigest()
