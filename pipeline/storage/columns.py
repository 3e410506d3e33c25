"""Arrow columns to NumPy arrays, and from Python's rows."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa


def convert_to_matrix(column: pa.ChunkedArray, width: int) -> np.ndarray:
    """Return a column of N lists of length `width` as a writable [N, width] array."""
    chunks = column.chunks or [pa.array([], column.type)]
    return np.concatenate([chunk.flatten().to_numpy() for chunk in chunks]).reshape(len(column), width)


def build_table(rows: Iterable[Sequence[object]], schema: pa.Schema) -> pa.Table:
    """Return a table of `rows`, whose fields are in the order of `schema`."""
    return pa.table(list(zip(*rows, strict=True)) or [()] * len(schema), schema=schema)
