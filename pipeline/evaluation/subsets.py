"""Restricts a validation set's tables to some of its images."""

from collections.abc import Collection, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from ovd.pipeline.evaluation.evaluator import TABLES
from ovd.pipeline.storage.tables import UNBOXED


def select_images(tables: Mapping[str, pa.Table], images: Collection[str]) -> dict[str, pa.Table]:
    """Return the evaluator's `TABLES` from `tables` with only the rows of `images`, paths in the data directory."""
    paths = set(images)
    is_selected = pc.field("image").isin(pa.array(paths, pa.string()))
    subset = {name: tables[name] for name in TABLES}
    subset |= {name: table.filter(is_selected) for name, table in subset.items() if "image" in table.column_names}
    groups = [
        group | {"images": [image for image in group["images"] if image in paths]}
        for group in tables["val_unboxed"].to_pylist()
    ]
    return subset | {"val_unboxed": pa.Table.from_pylist(groups, UNBOXED)}
