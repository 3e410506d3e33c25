"""The contract between the executor and the stages that run a teacher."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Protocol

import pyarrow as pa

from ovd.pipeline.cache.teacher_outputs import CacheKey, TeacherOutput
from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.storage.shards import Provenance
from ovd.pipeline.teachers.protocols import Teacher

if TYPE_CHECKING:
    from ovd.pipeline.runtime.hardware import Hardware

type OutputsByImage = Iterable[tuple[ImageInfo, list[TeacherOutput]]]


class Task(Protocol):
    """A small frozen value that describes a teacher, so that it can be sent to other nodes."""

    def __hash__(self) -> int: ...

    def load(self, hardware: "Hardware") -> Teacher:
        """Return the teacher, loaded for the device and precision of `hardware`."""

    def get_provenance(self) -> Provenance:
        """Return what a table records of its teacher. New outputs are cached under its `key`."""

    def get_cache_keys(self) -> list[CacheKey]:
        """Return the provenance's key, followed by the other keys under which equal outputs may be stored."""

    def build_table(self, outputs_by_image: OutputsByImage) -> pa.Table:
        """Return one shard that holds `outputs_by_image`, the pairs of an image and its teacher outputs."""

    def parse_shard(self, shard: pa.Table) -> Iterator[TeacherOutput]:
        """Yield the teacher outputs that `shard` holds: the inverse of `build_table`."""
