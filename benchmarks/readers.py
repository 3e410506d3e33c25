"""The trainer's readers on synthetic shards for 1.4 million images, as many as OV-LVIS takes from ImageNet.

The baseline reads the region table into memory, timed on a part of it. Needs about 15 GB of temporary disk.
"""

import resource
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.table import Row
from ovd.pipeline.pseudo_labels.pseudo_boxes import read_pseudo_boxes
from ovd.pipeline.pseudo_labels.thresholds import Thresholds
from ovd.pipeline.runtime.progress import track_progress
from ovd.pipeline.storage import manifest, shards, tables
from ovd.pipeline.storage.region_reader import RegionReader
from ovd_model.data.training_set import BoxSet, StoredRegions

IMAGES = 1_400_000
CANDIDATES = 10
REGIONS = 5
WIDTH = 512
NAMES = [f"class {index}" for index in range(1000)]


def run(scratch: Path) -> list[Row]:
    with ProcessPoolExecutor(1, get_context("spawn")) as other:  # so that its memory is not counted
        other.submit(_write, scratch).result()
    start = time.perf_counter()
    images = list(manifest.iterate_images(scratch, "train", Path()))
    pseudo = BoxSet.from_table(read_pseudo_boxes(scratch, Thresholds(0, 1)), images, NAMES)
    regions = StoredRegions(RegionReader(scratch / "regions", boxes=REGIONS, width=WIDTH), images)
    annotated_count = len(pseudo.get_annotated_images())
    ready = time.perf_counter() - start
    print(f"{annotated_count} labelled images ready to train on in {ready:.1f} s")

    chosen = np.random.default_rng(0).integers(IMAGES, size=500).tolist()
    for visit in ("first visit to its shard, which is then verified", "later visits"):
        start = time.perf_counter()
        assert all(regions[image][1].shape == (REGIONS, WIDTH) for image in chosen)
        print(f"An image's regions, {visit}: {(time.perf_counter() - start) / len(chosen) * 1000:.1f} ms")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB")

    start = time.perf_counter()
    rows = len(pq.read_table(sorted((scratch / "regions").glob("*.parquet"))[:200]))
    whole = (time.perf_counter() - start) / (rows / REGIONS)
    return [Row("Getting labels ready to train on", "reading the regions into memory", whole, ready / IMAGES)]


def _write(directory: Path) -> None:
    rng = np.random.default_rng(0)
    paths = [f"train/n{index // 1400:08d}/{index:08d}.JPEG" for index in range(IMAGES)]
    hashes = [rng.bytes(32).hex() for _ in paths]
    sizes = [np.full(IMAGES, side, np.int32) for side in (500, 375)]
    images = pa.table([paths, hashes, *sizes, np.ones(IMAGES, bool), paths], schema=tables.IMAGES)
    shards.write_table(directory / "train_images", shards.slice_table(images), {})

    shards.write_table(directory / "manifest/synonyms", [tables.SYNONYMS.empty_table()], {})
    shards.write_table(directory / "manifest/train_background", [tables.BACKGROUND.empty_table()], {})

    def make_list_column(rows: int, width: int) -> pa.Array:
        return pa.FixedSizeListArray.from_arrays(rng.random(rows * width, np.float32), width)

    def generate_shards(schema: pa.Schema, per_image: int, title: str) -> Iterator[pa.Table]:
        cut = shards.partition_by_path(range(IMAGES), path=paths.__getitem__)
        for shard in track_progress(cut, title=title, total=IMAGES, unit="images", size=len):
            image = np.repeat(shard, per_image)
            box_index = np.tile(np.arange(per_image), len(shard))
            keys = images.slice(shard[0], len(shard)).take(image - shard[0])
            columns = {
                "image": keys["image"],
                "content": keys["sha256"],
                "label": pa.array(NAMES).take(pa.array(image // 1400, mask=box_index < CANDIDATES)),
                "rank": box_index % CANDIDATES,
                "box": make_list_column(len(image), 4),
                "score": 1 - rng.random(len(image), np.float32),
                "embedding": make_list_column(len(image), WIDTH if "embedding" in schema.names else 1),
                "precision": pa.repeat("bf16", len(image)),
            }
            yield pa.table({name: columns[name] for name in schema.names}).cast(schema)

    shards.write_table(
        directory / "proposals", generate_shards(tables.PROPOSALS, 2 * CANDIDATES, "writing proposals"), {}
    )
    shards.write_table(directory / "regions", generate_shards(tables.REGIONS, REGIONS, "writing regions"), {})
