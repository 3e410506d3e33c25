"""Reads the data set, checks every image, splits the classes and writes the manifest."""

import logging

from ovd.pipeline.config.schema import Settings
from ovd.pipeline.datasets.dvc_dependencies import DVC_YAML, update_data_dependencies
from ovd.pipeline.datasets.loading import load_project_data
from ovd.pipeline.datasets.resolution import choose_resolution, describe_resolution, measure_median_box
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.storage import manifest

logger = logging.getLogger(__name__)


def run(settings: Settings) -> None:
    """Load the data set that `settings` names, write `layout.MANIFEST` and update the data dependencies for DVC.

    Raise `InputError` if the data lacks the classes, images or annotations that training with `settings` requires.
    """
    dataset, (tables, counts, split) = load_project_data(settings)
    remarks = [*dataset.problems.warnings, *dataset.problems.notes]
    logger.info("\n".join(f"  {count:>7} {name.replace('_', ' ')}" for name, count in counts.items() if count))
    logger.info("\n".join(f"  {line}" for line in [f"Validation set: {split.origin}", *remarks]))
    _validate_trainable(settings, counts)
    median_box = measure_median_box(tables["train_boxes"], tables["train_images"])
    resolution = choose_resolution(median_box)
    logger.info(f"  {describe_resolution(resolution, median_box)}")
    tables["resolution"] = resolution.to_table()
    manifest.write_manifest(layout.MANIFEST, tables, counts, {"validation": split.origin, "remarks": remarks})
    if update_data_dependencies(dataset.dependencies):
        logger.info(f"  {DVC_YAML} now lists the paths that ingest reads, so that DVC sees every edit. Commit it.")


def _validate_trainable(settings: Settings, counts: dict[str, int]) -> None:
    root = settings.paths.data
    if not counts["classes"]:
        raise InputError(f"{root} names no class. Give some with `ovd use --novel a,b`, or in ingest.novel.")
    if not counts["train_images"]:
        raise InputError(f"{root} has no training image, outside those that it also validates on.")
    if not counts["train_boxes"] and not settings.uses_dense_labels:
        raise InputError(
            f"{root} has no training box of a base class. To learn from the teacher's boxes alone, run "
            f"`ovd use quick`, or set train_final.dense to true and propose.names to all."
        )
    if settings.model.masks and not counts["train_masks"]:
        raise InputError(f"{root} has no polygon or mask of a base class in training. Set model.masks to false.")
    if not counts["captions"] + counts["tags"] and settings.uses_pseudo_boxes and settings.propose.names == "captions":
        raise InputError(f"{root} has no captions or tags. Set propose.names to auto, or train_final.pis to false.")
