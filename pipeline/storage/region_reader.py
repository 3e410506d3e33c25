"""One image's region embeddings, read from the shards when the trainer asks.

A million images have 10 GB of them. Left on disk, they cost no start-up time, and every thread and process
shares the operating system's one cached copy.
"""

from bisect import bisect_right
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ovd.pipeline.storage import shards
from ovd.pipeline.storage.columns import convert_to_matrix


class RegionReader:
    def __init__(self, directory: Path, *, boxes: int, width: int) -> None:
        self.directory = directory
        self.boxes = boxes
        self.width = width
        self.shard_records = {
            name: record for name, record in shards.read_shard_records(directory).items() if record["first_image"]
        }
        self.names = list(self.shard_records)
        self.first_images = [record["first_image"] for record in self.shard_records.values()]
        self.verified: set[str] = set()

    def __getitem__(self, image: str) -> tuple[np.ndarray, np.ndarray]:
        """The best boxes [K, 4] and their embeddings [K, width]. Each shard is checked on first use."""
        position = bisect_right(self.first_images, image)
        if position == 0:
            return np.empty((0, 4), np.float32), np.empty((0, self.width), np.float32)
        name = self.names[position - 1]
        path = self.directory / name
        if name not in self.verified:
            shards.verify_shard(path, path.read_bytes(), self.shard_records[name]["sha256"])
            self.verified.add(name)
        with pq.ParquetFile(path) as file:
            spans = (file.metadata.row_group(i).column(0).statistics for i in range(file.num_row_groups))
            groups = [i for i, span in enumerate(spans) if span.min <= image <= span.max]
            table = file.read_row_groups(groups, columns=["image", "box", "embedding"], use_threads=False)
        table = table.filter(pc.equal(table["image"], image)).slice(0, self.boxes)
        return convert_to_matrix(table["box"], 4), convert_to_matrix(table["embedding"], self.width)
