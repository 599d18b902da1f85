"""Writes a data frame as Parquet, so that it is then read by exactly the same rules as a file."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from distill.data import frames
from distill.data.inputs import require_distinct
from distill.data.numbers import is_missing


def as_parquet(frame: Any) -> bytes:
    """Return the content of a Parquet file that holds the columns of `frame`, without its index."""
    labels = frames.labels(frame)
    names = [str(label) for label in labels]
    require_distinct(names, "x: columns")
    columns = [_column(frames.column(frame, label)) for label in labels]
    file = pa.BufferOutputStream()
    pq.write_table(pa.table(columns, names=names), file)
    return bytes(file.getvalue())


def _column(values: np.ndarray[Any, Any]) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # A column of mixed types is written as text.
        return pa.array([None if is_missing(cell) else str(cell) for cell in values], pa.string())
