"""A data frame as a Parquet file, so that it is read by exactly the rules of a file."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from distill.data import frames
from distill.data.inputs import require_distinct
from distill.data.numbers import is_missing


def as_parquet(frame: Any) -> bytes:
    labels = frames.labels(frame)
    names = [str(label) for label in labels]
    require_distinct(names, "x: columns")
    columns = [_column(frames.column(frame, label)) for label in labels]
    pq.write_table(pa.table(columns, names=names), file := pa.BufferOutputStream())
    return bytes(file.getvalue())


def _column(values: np.ndarray[Any, Any]) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Mixed cells are read as a file's text would be.
        return pa.array([None if is_missing(cell) else str(cell) for cell in values], pa.string())
