"""The proposer draws class-agnostic boxes on every training image, and boxes for each of its labels."""

import logging
from collections.abc import Iterator

from ovd.pipeline.config.proposer_files import IMPORTED
from ovd.pipeline.config.schema import Settings
from ovd.pipeline.images.tiling import count_image_tiles
from ovd.pipeline.imports.rows import build_shards, read_imported_rows
from ovd.pipeline.labeling.executor import run_labeling
from ovd.pipeline.labeling.task_settings import build_proposal_task
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.storage import manifest, shards, tables
from ovd.pipeline.storage.joins import join_image_rows
from ovd.pipeline.teachers.protocols import ANY_OBJECT, InferenceRequest
from ovd.pipeline.teachers.weight_settings import get_proposer_weights

logger = logging.getLogger(__name__)


def run(settings: Settings) -> None:
    """Write the boxes of `settings.propose.proposer` to `layout.PROPOSALS`. Imported proposals are copied."""
    if settings.propose.proposer == IMPORTED:
        _copy_import(settings)
        return
    provenance = _get_stage_provenance(settings.propose.names)
    task = build_proposal_task(settings)
    if task.tile_size:
        _log_tile_count(settings, task.tile_size)
    run_labeling(task, lambda: _generate_requests(settings), layout.PROPOSALS, title="propose", provenance=provenance)


def _log_tile_count(settings: Settings, tile_size: int) -> None:
    """Counting also rejects an image with too many tiles before the teacher runs."""
    images = manifest.iterate_images(layout.MANIFEST, "train", layout.get_image_root(settings.paths.data))
    tile_count = sum(count_image_tiles(image.width, image.height, tile_size) for image in images)
    logger.info(f"  propose: the training images have {tile_count} tiles at a tile_size of {tile_size} pixels")


def _get_stage_provenance(names: str) -> shards.Provenance:
    return {"stage": "propose"} | ({} if names == "captions" else {"names": names})


def _generate_requests(settings: Settings) -> Iterator[InferenceRequest]:
    images = manifest.iterate_images(layout.MANIFEST, "train", layout.get_image_root(settings.paths.data))
    synonyms = manifest.read_synonyms(layout.MANIFEST)
    names = settings.propose.names
    classes = manifest.read_class_names(layout.MANIFEST, role="base" if settings.benchmark == "c-ovd" else None)
    described_images = set(manifest.read_described_images(layout.MANIFEST).to_pylist()) if names == "auto" else ()
    for image_info, tags in join_image_rows(images, shards.iterate_shards(layout.TAGS)):
        labels = [tag["label"] for tag in tags]
        if names != "captions" and image_info.image not in described_images:
            labels += classes
        queries = {name for label in labels for name in (label, *synonyms.get(label, ()))}
        yield InferenceRequest(image_info, [ANY_OBJECT, *sorted(queries)])


def _copy_import(settings: Settings) -> None:
    """Another detector's boxes count only for an image's own labels. The authors' come with theirs."""
    index = get_proposer_weights(settings).verify_file()
    assert index
    import_provenance = shards.read_provenance(index.parent)
    is_released = import_provenance["recipe"]["format"] == "released"
    if is_released and settings.propose.names == "all":
        raise InputError(
            f"{settings.paths.proposer} holds boxes only for the authors' caption labels. "
            f"Set propose.names to captions, and train_final.dense to false."
        )
    names = {None, *manifest.read_class_names(layout.MANIFEST)}
    imported = read_imported_rows(index.parent, (request.image_info for request in _generate_requests(settings)))
    unmatched_count = matched_count = 0

    def select_rows() -> Iterator:
        nonlocal unmatched_count, matched_count
        for request, (image_info, rows) in zip(_generate_requests(settings), imported, strict=True):
            requested_labels = names if is_released else {None, *request.queries}
            unmatched_count += not rows
            matched_count += bool(rows)
            yield image_info, [row for row in rows if row["label"] in requested_labels]
        if not matched_count:
            raise InputError(f"No training image has its path and content in {settings.paths.proposer}. Import again.")

    provenance = _get_stage_provenance("captions" if is_released else settings.propose.names)
    shards.write_table(layout.PROPOSALS, build_shards(select_rows(), tables.PROPOSALS), import_provenance | provenance)
    logger.info(
        f"  propose: copied from {settings.paths.proposer}, which has no box for {unmatched_count} of the images"
    )
