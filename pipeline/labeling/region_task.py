"""The task of `embed_regions`: CLIP's embedding of each class-agnostic box."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa

from ovd.pipeline.cache.keys import compute_cache_key
from ovd.pipeline.cache.release_0_3 import compute_release_0_3_key, matches_release_0_3
from ovd.pipeline.cache.teacher_outputs import CacheKey, TeacherOutput
from ovd.pipeline.cache.versions import get_output_version
from ovd.pipeline.labeling.task import OutputsByImage
from ovd.pipeline.runtime.weights import Weights
from ovd.pipeline.storage import tables
from ovd.pipeline.storage.shards import Provenance
from ovd.pipeline.teachers.protocols import Teacher

if TYPE_CHECKING:
    from ovd.pipeline.runtime.hardware import Hardware

COMPONENTS = ("decoding", "clip_regions")


def format_box_query(box: Sequence[float]) -> str:
    """Return the query for the embedding of `box`, which is (x1, y1, x2, y2) in pixels."""
    return json.dumps([float(value) for value in box])


@dataclass(frozen=True)
class RegionTask:
    model: str  # an open_clip architecture
    weights: Weights

    def get_provenance(self) -> Provenance:
        provenance = self._describe_settings() | {"output_version": get_output_version(*COMPONENTS)}
        return provenance | {"key": compute_cache_key(provenance)}

    def get_cache_keys(self) -> list[CacheKey]:
        keys = [CacheKey(self.get_provenance()["key"])]
        if matches_release_0_3(COMPONENTS):
            released_key = compute_release_0_3_key(self._describe_settings(), ["clip_regions"])
            keys.append(CacheKey(released_key, is_from_release_0_3=True))
        return keys

    def load(self, hardware: "Hardware") -> Teacher:
        from ovd.pipeline.teachers.clip_model import load_clip
        from ovd.pipeline.teachers.region_encoders.clip import ClipRegionEncoder

        return ClipRegionEncoder(load_clip(self.model, self.weights), hardware)

    def build_table(self, outputs_by_image: OutputsByImage) -> pa.Table:
        return build_region_table(outputs_by_image)

    def parse_shard(self, shard: pa.Table) -> Iterator[TeacherOutput]:
        return parse_region_shard(shard)

    def _describe_settings(self) -> Provenance:
        return {"model": self.model, "revision": self.weights.name, "recipe": {"crop": "centre"}}


def build_region_table(outputs_by_image: OutputsByImage) -> pa.Table:
    """Return a shard of `tables.REGIONS`, with one row for each output.

    Args:
        outputs_by_image: Each image with its outputs, in rank order. An output's query is a box from
            `format_box_query`, and its array is the [D] embedding.
    """
    rows = [
        {
            "image": image_info.image,
            "content": output.image_hash,
            "rank": rank,
            "box": json.loads(output.query),
            "embedding": output.array,
            "precision": output.precision,
        }
        for image_info, outputs in outputs_by_image
        for rank, output in enumerate(outputs)
    ]
    return pa.Table.from_pylist(rows, tables.REGIONS)


def parse_region_shard(shard: pa.Table) -> Iterator[TeacherOutput]:
    """Yield an output with a [D] embedding for each row of `shard`: the inverse of `build_region_table`."""
    embeddings = shard["embedding"].to_numpy(zero_copy_only=False)
    for row, embedding in zip(shard.drop_columns("embedding").to_pylist(), embeddings, strict=True):
        yield TeacherOutput(row["content"], format_box_query(row["box"]), embedding, row["precision"])
