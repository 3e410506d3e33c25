"""The task behind the teacher's row of `evaluate`: a proposer's own detections of all classes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa

from ovd.pipeline.cache.keys import compute_cache_key
from ovd.pipeline.cache.release_0_3 import matches_release_0_3
from ovd.pipeline.cache.teacher_outputs import CacheKey, TeacherOutput
from ovd.pipeline.cache.versions import get_output_version
from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.labeling.proposal_task import ProposalTask
from ovd.pipeline.labeling.task import OutputsByImage
from ovd.pipeline.storage import tables
from ovd.pipeline.storage.shards import Provenance
from ovd.pipeline.teachers.protocols import InferenceRequest, Teacher

if TYPE_CHECKING:
    from ovd.pipeline.runtime.hardware import Hardware

ALL_CLASSES = "all classes"  # the only query: classes compete for `max_detections`, so their names are in the key


@dataclass(frozen=True)
class DetectionTask:
    """An output's values are rows of (x1, y1, x2, y2, score, index in `class_names`) in pixels, best first."""

    proposal_task: ProposalTask
    class_names: tuple[str, ...]
    max_detections: int  # in an image

    @property
    def tile_size(self) -> int | None:
        """That of `proposal_task`, in pixels."""
        return self.proposal_task.tile_size

    def detect(self, images: Sequence[ImageInfo]) -> Iterator[TeacherOutput]:
        """Run the proposer in this process, and yield the output for each of `images`."""
        from ovd.pipeline.labeling.worker import run_inference

        batches = run_inference(self, [InferenceRequest(image_info, [ALL_CLASSES]) for image_info in images])
        return (output for batch in batches for [output] in batch)

    def get_provenance(self) -> Provenance:
        provenance = self.proposal_task.get_provenance()
        del provenance["key"]
        provenance["recipe"] = {
            "proposer": self.proposal_task.proposer,
            "prompt": self.proposal_task.prompt,
            "classes": list(self.class_names),
            "detections": self.max_detections,
        }
        if self.tile_size:
            provenance["recipe"]["tile_size"] = self.tile_size
        provenance["output_version"] += get_output_version("zero_shot")
        return provenance | {"key": compute_cache_key(provenance)}

    def get_cache_keys(self) -> list[CacheKey]:
        key = CacheKey(self.get_provenance()["key"])
        return [key, CacheKey(self.get_converted_key(), is_from_release_0_3=True)]

    def get_converted_key(self) -> str:
        """Return the key for detections that `release_0_3_detections` has converted."""
        return compute_cache_key([self.get_provenance()["key"], "0.3.0"])

    def matches_release_0_3(self) -> bool:
        """Return whether the proposal task's components and the zero-shot detector give the results of 0.3.0."""
        return not self.tile_size and matches_release_0_3([*self.proposal_task.components, "zero_shot"])

    def load(self, hardware: "Hardware") -> Teacher:
        from ovd.pipeline.teachers.zero_shot import PRE_NMS_BOXES_PER_DETECTION, ZeroShotDetector

        pre_nms_count = PRE_NMS_BOXES_PER_DETECTION * self.max_detections
        proposer = self.proposal_task.load_tiled_proposer(hardware, lambda tile_count: pre_nms_count)
        return ZeroShotDetector(proposer, self.class_names, self.max_detections)

    def build_table(self, outputs_by_image: OutputsByImage) -> pa.Table:
        rows = [
            {
                "image": image_info.image,
                "content": output.image_hash,
                "detections": output.array.ravel(),
                "precision": output.precision,
            }
            for image_info, [output] in outputs_by_image
        ]
        return pa.Table.from_pylist(rows, tables.TEACHER_DETECTIONS)

    def parse_shard(self, shard: pa.Table) -> Iterator[TeacherOutput]:
        arrays = shard["detections"].to_numpy(zero_copy_only=False)
        for row, detections in zip(shard.drop_columns("detections").to_pylist(), arrays, strict=True):
            yield TeacherOutput(row["content"], ALL_CLASSES, detections, row["precision"])
