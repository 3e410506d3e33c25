"""CLIP embeds the best class-agnostic boxes of every training image."""

import logging
from collections.abc import Iterator
from pathlib import Path

import pyarrow.compute as pc

from ovd.pipeline.config.schema import Settings
from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.imports.rows import build_shards, read_imported_rows
from ovd.pipeline.labeling.executor import run_labeling
from ovd.pipeline.labeling.region_task import RegionTask, format_box_query
from ovd.pipeline.runtime import layout
from ovd.pipeline.storage import manifest, shards, tables
from ovd.pipeline.storage.joins import join_image_rows
from ovd.pipeline.teachers.protocols import InferenceRequest
from ovd.pipeline.teachers.weight_settings import get_clip_weights, get_proposer_weights

logger = logging.getLogger(__name__)


def run(settings: Settings) -> None:
    """Write CLIP's embeddings of each image's top `settings.embed_regions.boxes` proposals to `layout.REGIONS`.

    Only class-agnostic proposals are embedded. Imported embeddings are copied if they match `settings.clip`.
    """
    proposals = shards.read_provenance(layout.PROPOSALS)
    provenance = {"stage": "embed_regions", "proposer": proposals["model"]}
    box_count = settings.embed_regions.boxes

    def read_images() -> Iterator[ImageInfo]:
        return manifest.iterate_images(layout.MANIFEST, "train", layout.get_image_root(settings.paths.data))

    def generate_requests() -> Iterator[InferenceRequest]:
        best = shards.iterate_shards(
            layout.PROPOSALS, where=pc.field("label").is_null() & (pc.field("rank") < box_count)
        )
        for image_info, rows in join_image_rows(read_images(), (shard.select(["image", "box"]) for shard in best)):
            yield InferenceRequest(image_info, [format_box_query(row["box"]) for row in rows])

    clip = {"model": settings.clip.model, "revision": settings.clip.weights}
    if proposals["recipe"].get("embedded_by") == clip:
        import_directory = _get_imported_regions_directory(settings)
        imported = (
            (image_info, rows[:box_count]) for image_info, rows in read_imported_rows(import_directory, read_images())
        )
        shards.write_table(
            layout.REGIONS,
            build_shards(imported, tables.REGIONS),
            shards.read_provenance(import_directory) | provenance,
        )
        logger.info(f"  embed_regions: copied from {settings.paths.proposer}")
    else:
        task = RegionTask(settings.clip.model, get_clip_weights(settings))
        run_labeling(task, generate_requests, layout.REGIONS, title="embed_regions", provenance=provenance)


def _get_imported_regions_directory(settings: Settings) -> Path:
    index = get_proposer_weights(settings).verify_file()
    assert index
    return index.parents[1] / "regions"
