"""Lets a results file of the evaluate stage name its validation set, so that `ovd evaluate` can rebuild that set."""

from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa

from ovd.pipeline.config import reader
from ovd.pipeline.config.schema import Settings
from ovd.pipeline.datasets.formats.coco_results import Provenance
from ovd.pipeline.datasets.loading import load_project_data
from ovd.pipeline.evaluation.subsets import select_images
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.errors import InputError


def build_provenance(settings: Settings, tables: Mapping[str, pa.Table]) -> Provenance:
    """Describe the validation set in the manifest's `tables`, which `settings` made."""
    classes = tables["classes"].to_pydict()
    return Provenance(
        settings={
            "ingest": settings.ingest.model_dump(mode="json"),
            "benchmark": settings.benchmark,
            "model.masks": settings.model.masks,
        },
        images=tables["val_images"]["image"].to_pylist(),
        roles=dict(zip(classes["label"], classes["role"], strict=True)),
    )


def rebuild_validation_set(provenance: Provenance, root: Path, only: str | None) -> dict[str, pa.Table] | None:
    """Return the evaluator's tables as `ingest` reads `root` now, or None if that gives another validation set.

    Args:
        provenance: The settings and validation image paths that `build_provenance` recorded.
        root: The data directory.
        only: The one label file in `root` that the user has named, if any.
    """
    raw_settings = reader.parse_settings(layout.PRESETS / "demo.yaml")
    ingest = provenance.settings.get("ingest")
    raw_settings["ingest"] |= ingest if isinstance(ingest, dict) else {}
    raw_settings["benchmark"] = provenance.settings.get("benchmark")
    raw_settings["model"]["masks"] = provenance.settings.get("model.masks")
    raw_settings["paths"]["data"] = str(root)
    if only not in (None, raw_settings["ingest"]["only"]):
        return None
    try:
        _, tabulated = load_project_data(reader.validate_settings(raw_settings, layout.PARAMS))
    except InputError:  # such as missing images, which scoring by the data set's own protocol does not need
        return None
    tables = select_images(tabulated.tables, provenance.images)
    return tables if len(tables["val_images"]) == len(provenance.images) else None
