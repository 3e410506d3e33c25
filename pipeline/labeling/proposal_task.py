"""The task of `propose`: class-agnostic boxes for every image, and boxes for each of its labels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ovd.pipeline.cache.keys import compute_cache_key, hash_source, read_normalized_source
from ovd.pipeline.cache.release_0_3 import compute_release_0_3_key, matches_release_0_3
from ovd.pipeline.cache.teacher_outputs import CacheKey, TeacherOutput
from ovd.pipeline.cache.versions import BUILT_IN_PROPOSERS, get_output_version
from ovd.pipeline.config.proposer_files import list_proposer_paths
from ovd.pipeline.labeling.task import OutputsByImage
from ovd.pipeline.runtime.weights import Weights
from ovd.pipeline.storage import tables
from ovd.pipeline.storage.shards import Provenance
from ovd.pipeline.teachers import proposers
from ovd.pipeline.teachers.protocols import ANY_OBJECT, Teacher

if TYPE_CHECKING:
    from ovd.pipeline.runtime.hardware import Hardware
    from ovd.pipeline.teachers.proposer import Proposer

BARE_NAME = "{name}"
GPU_TILE_BATCH_SIZE = 16


@dataclass(frozen=True)
class ProposalTask:
    """The fields are the settings under `propose`, and the resolved `tile_size` in pixels."""

    proposer: str
    weights: Weights
    candidates: int
    prompt: str = BARE_NAME
    keep_above: float | None = None
    tile_size: int | None = None

    @property
    def components(self) -> list[str]:
        """The names in `OUTPUT_VERSIONS` of what shapes the boxes."""
        tiling = ["tiling"] if self.tile_size else []
        return ["decoding", "selection", *tiling] + ([] if self._user_source_path else [self.proposer])

    @property
    def _user_source_path(self) -> Path | None:
        return None if self.proposer in BUILT_IN_PROPOSERS else list_proposer_paths()[self.proposer]

    def get_provenance(self) -> Provenance:
        provenance = self._describe_settings() | {"output_version": get_output_version(*self.components)}
        if self._user_source_path:
            provenance["source_hash"] = hash_source(self._user_source_path)
        return provenance | {"key": compute_cache_key(provenance)}

    def get_cache_keys(self) -> list[CacheKey]:
        keys = [CacheKey(self.get_provenance()["key"])]
        if self.keep_above is not None:
            # So setting `keep_above` runs the teacher again only where `candidates` cut a list short.
            capped_keys = replace(self, keep_above=None).get_cache_keys()
            keys += [key._replace(accepts=self._has_all_kept_boxes) for key in capped_keys]
        elif not self.tile_size and matches_release_0_3(self.components):
            keys.append(CacheKey(self.get_release_0_3_provenance()["key"], is_from_release_0_3=True))
        return keys

    def get_release_0_3_provenance(self) -> Provenance:
        """Return the provenance that ovd 0.3.0, which had no `keep_above`, recorded for these settings."""
        provenance = replace(self, keep_above=None)._describe_settings()
        source_path = self._user_source_path
        sources: list[str | bytes] = [
            "selection",
            read_normalized_source(source_path) if source_path else self.proposer,
        ]
        if self.prompt != BARE_NAME:
            sources.append("prompting")
        return provenance | {"key": compute_release_0_3_key(provenance, sources)}

    def load(self, hardware: "Hardware") -> Teacher:
        from ovd.pipeline.teachers.selection import ProposalTeacher, scale_candidate_count
        from ovd.pipeline.teachers.zero_shot import PRE_NMS_BOXES_PER_DETECTION

        def get_pre_nms_count(tile_count: int) -> int:
            return PRE_NMS_BOXES_PER_DETECTION * scale_candidate_count(self.candidates, tile_count)

        proposer = self.load_tiled_proposer(hardware, get_pre_nms_count, self.keep_above)
        return ProposalTeacher(proposer, self.candidates, self.keep_above, self.tile_size)

    def load_tiled_proposer(
        self, hardware: "Hardware", get_pre_nms_count: Callable[[int], int], keep_above: float | None = None
    ) -> "Proposer":
        """Return `load_proposer(hardware)`, in a `TiledProposer` with the other arguments if `tile_size` is set."""
        from ovd.pipeline.teachers.tiled_proposer import TiledProposer

        proposer = self.load_proposer(hardware)
        if not self.tile_size:
            return proposer
        batch_size = GPU_TILE_BATCH_SIZE if hardware.device.type == "cuda" else 1
        return TiledProposer(
            proposer, self.tile_size, batch_size=batch_size, get_pre_nms_count=get_pre_nms_count, keep_above=keep_above
        )

    def load_proposer(self, hardware: "Hardware") -> "Proposer":
        """Return the proposer, loaded from its verified weights on `hardware` and wrapped to apply `prompt`."""
        from ovd.pipeline.teachers.prompting import PromptedProposer

        return PromptedProposer(
            proposers.import_proposer(self.proposer).load(self.weights.verify_file(), hardware), self.prompt
        )

    def build_table(self, outputs_by_image: OutputsByImage) -> pa.Table:
        return build_proposal_table(outputs_by_image)

    def parse_shard(self, shard: pa.Table) -> Iterator[TeacherOutput]:
        return parse_proposal_shard(shard)

    def _describe_settings(self) -> Provenance:
        module = proposers.import_proposer(self.proposer)
        teacher_config: dict[str, object] = {"proposer": self.proposer, "candidates": self.candidates}
        if self.prompt != BARE_NAME:
            teacher_config["prompt"] = self.prompt
        if self.keep_above is not None:
            teacher_config["keep_above"] = float(self.keep_above)
        if self.tile_size:
            teacher_config["tile_size"] = self.tile_size
        revision = self.weights.name or getattr(module, "REVISION", None)
        return {"model": module.MODEL, "revision": revision, "recipe": teacher_config}

    def _has_all_kept_boxes(self, capped_output: TeacherOutput) -> bool:
        """Whether an output that was computed without `keep_above` equals the one with it."""
        assert self.keep_above is not None
        scores = capped_output.array[4::5]
        # With tiles, a list can also be short because its candidates were cut off before NMS.
        is_complete = len(scores) < (1 if self.tile_size else self.candidates)
        return capped_output.query == ANY_OBJECT or is_complete or float(scores[-1]) <= self.keep_above


def build_proposal_table(outputs_by_image: OutputsByImage) -> pa.Table:
    """Return a shard of `tables.PROPOSALS`, with one row for each box.

    Args:
        outputs_by_image: Each image with its outputs. An output's query is a label or `ANY_OBJECT`. Its array
            reshapes to [N, 5] rows of (x1, y1, x2, y2, score), in image pixels and best first.
    """
    rows = [
        {
            "image": image_info.image,
            "content": output.image_hash,
            "label": output.query or None,
            "rank": rank,
            "box": box,
            "score": score,
            "precision": output.precision,
        }
        for image_info, outputs in outputs_by_image
        for output in outputs
        for rank, (*box, score) in enumerate(output.array.reshape(-1, 5).tolist())
    ]
    return pa.Table.from_pylist(rows, tables.PROPOSALS)


def parse_proposal_shard(shard: pa.Table) -> Iterator[TeacherOutput]:
    """Yield an output for each (image, label) of `shard`: the inverse of `build_proposal_table`.

    Each array is [N, 5] float32, with rows of (x1, y1, x2, y2, score) in image pixels.
    """
    for (_, label), group in groupby(shard.to_pylist(), key=lambda row: (row["image"], row["label"])):
        rows = list(group)
        scored_boxes = np.array([[*row["box"], row["score"]] for row in rows], np.float32)
        yield TeacherOutput(rows[0]["content"], label or ANY_OBJECT, scored_boxes, rows[0]["precision"])
