"""`ovd import proposals`: converts boxes made elsewhere into `imports/NAME`, and selects them in `params.yaml`."""

import json
import logging
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pyarrow.compute as pc

from ovd.pipeline.config import editing, reader
from ovd.pipeline.config.proposer_files import IMPORTED
from ovd.pipeline.datasets.loading import load_project_data
from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.imports import released
from ovd.pipeline.imports.results import Results
from ovd.pipeline.labeling.proposal_task import build_proposal_table
from ovd.pipeline.labeling.region_task import build_region_table
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.runtime.progress import track_progress
from ovd.pipeline.runtime.weights import compute_fingerprint
from ovd.pipeline.storage import shards
from ovd.pipeline.storage.joins import join_image_rows

logger = logging.getLogger(__name__)

MAVL_MIN_SCORE = 0.95


def import_proposals(source: Path, name: str | None) -> None:
    """Convert `source`, add the result to DVC, and select it in `params.yaml`.

    Args:
        source: The directory of OC-OVD's released pickles, or a COCO results file.
        name: Of the directory in `imports/`. None takes the stem of `source`.

    Raises:
        InputError: If `source` has no box for any training image. Nothing is changed then.
    """
    settings = reader.load_settings(layout.PARAMS)  # the weights that it names may be missing
    if not source.exists():
        raise InputError(f"{source} does not exist.")
    target = layout.IMPORTS / re.sub(r"[^\w-]+", "-", name or source.resolve().stem)
    if target.exists():
        raise InputError(f"{target} exists already. Choose another --name, or delete it.")
    tables = load_project_data(settings)[1].tables  # not the manifest, which may be missing or of other data
    rows = tables["train_images"].to_pylist()
    paths_by_id = {str(json.loads(row.pop("id"))): row["image"] for row in rows}
    images = [ImageInfo(Path(), **row) for row in rows]
    if not images:
        raise InputError(f"{settings.paths.data} has no training image to import boxes for.")
    class_names = {
        row["train_id"]: row["label"] for row in tables["classes"].to_pylist() if row["train_id"] is not None
    }

    layout.IMPORTS.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=layout.IMPORTS, prefix=".unfinished-") as temporary_directory:
        staging_directory = Path(temporary_directory, "import")
        if source.is_dir():
            labels = released.ReleasedLabels(source, images, class_names, lvis=bool(len(tables["frequencies"])))
            changes = _import_released(labels, staging_directory, images)
        else:
            changes = _import_results(Results(source, paths_by_id, class_names), staging_directory, images)
        imported_images = _list_images(staging_directory / "proposals")
        if not imported_images:
            raise InputError(f"{source} has no box for any training image, such as {images[0].image}.")
        staging_directory.rename(target)
    changes |= {
        "propose.proposer": IMPORTED,
        "propose.weights": compute_fingerprint(target / "proposals" / shards.INDEX),
        "paths.proposer": target.as_posix(),
    }
    layout.PARAMS.write_text(editing.apply_changes(layout.PARAMS, changes), encoding="utf-8")
    logger.info(f"Imported boxes for {len(imported_images)} of {len(images)} training images into {target}.")
    if source.is_dir():
        _log_image_count("Regions", _list_images(target / "regions"), images)
    _log_image_count("Boxes with a class", _list_images(target / "proposals", pc.field("label").is_valid()), images)
    if source.is_dir() and labels.unmatched_pickle_count:
        logger.info(f"  Class-agnostic pickles that match no training image: {labels.unmatched_pickle_count}")
    logger.info("\n".join([f"In {layout.PARAMS}:", *(f"  {key}: {value}" for key, value in changes.items())]))
    if subprocess.run([sys.executable, "-m", "dvc", "add", "--quiet", target], check=False).returncode:
        raise InputError(f"`dvc add {target}` failed. Run it again to share the import.")
    logger.info("Next: dvc repro")


def _list_images(table_directory: Path, row_filter: pc.Expression | None = None) -> set[str]:
    return {
        path
        for shard in shards.iterate_shards(table_directory, where=row_filter)
        for path in shard["image"].unique().to_pylist()
    }


def _log_image_count(title: str, covered_paths: set[str], images: list[ImageInfo]) -> None:
    missing_paths = [image.image for image in images if image.image not in covered_paths]
    suffix = f"; none for {len(missing_paths)}, such as {missing_paths[0]}" if missing_paths else ""
    logger.info(f"  {title}: {len(covered_paths)} of {len(images)} images{suffix}")


def _iterate_shards(images: list[ImageInfo], title: str) -> Iterator[list[ImageInfo]]:
    image_shards = shards.partition_by_path(images, path=lambda image: image.image)
    return track_progress(image_shards, title=title, total=len(images), unit="images", size=len)


def _import_released(labels: released.ReleasedLabels, directory: Path, images: list[ImageInfo]) -> dict[str, object]:
    """Write the tables `regions` and `proposals` into `directory`, and return the settings that they need."""
    regions = (
        build_region_table((image, labels.read_regions(image)) for image in shard)
        for shard in _iterate_shards(images, "import regions")
    )
    shards.write_table(directory / "regions", regions, released.CLIP | {"recipe": {"format": "released"}})
    if not _list_images(directory / "regions"):
        raise InputError(f"{labels.directory} has no region for any training image: their pickles are empty lists.")

    region_rows = join_image_rows(
        images, (shard.select(["image", "box"]) for shard in shards.iterate_shards(directory / "regions"))
    )
    proposals = (
        build_proposal_table(
            (image, labels.read_proposals(image, [row["box"] for row in rows]))
            for image, rows in islice(region_rows, len(shard))
        )
        for shard in _iterate_shards(images, "import proposals")
    )
    provenance = {
        "model": "MAVL (OC-OVD's released labels)",
        "revision": compute_fingerprint(directory / "regions" / shards.INDEX),  # so that one hash covers both tables
        "recipe": {"format": "released", "embedded_by": released.CLIP},
    }
    shards.write_table(directory / "proposals", proposals, provenance)
    is_thresholded = labels.image_labels or labels.lvis
    return {"train_final.min_score": 0.0 if is_thresholded else MAVL_MIN_SCORE}


def _import_results(results: Results, directory: Path, images: list[ImageInfo]) -> dict[str, object]:
    """Write the table `proposals` into `directory`, and return the settings that it needs."""
    proposals = (
        build_proposal_table((image, results.proposals(image)) for image in shard)
        for shard in _iterate_shards(images, "import")
    )
    provenance = {
        "model": results.path.name,
        "revision": compute_fingerprint(results.path),
        "recipe": {"format": "results", "candidates": None},
    }
    shards.write_table(directory / "proposals", proposals, provenance)
    return {}
