"""Data frames of pandas, Polars or Arrow, told by their shape so that none has to be imported."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from distill import limits


def is_frame(value: Any) -> bool:
    return hasattr(value, "columns")


def labels(frame: Any) -> list[Any]:
    return list(frame.column_names if hasattr(type(frame), "column_names") else frame.columns)


def column(frame: Any, label: Any) -> NDArray[Any]:
    values = np.asarray(frame[label])
    return values.astype(object) if values.dtype.kind == "U" else values


def stated_levels(series: Any) -> list[Any] | None:
    """The levels of a pandas categorical: all if they are ordered, else those that occur."""
    if getattr(getattr(series, "dtype", None), "name", None) != "category":
        return None
    values = series.array if hasattr(series, "array") else series
    kept = values if values.ordered else values.remove_unused_categories()
    return list(kept.categories.tolist())


def row_labels(value: Any) -> list[Any] | None:
    """The index of a pandas frame or series."""
    index = getattr(value, "index", None)
    return index.tolist() if index is not None and hasattr(index, "tolist") else None


def text_labels(value: Any) -> list[str]:
    """The labels of a pandas series, if it could be one row of a frame and they its columns."""
    could_be_a_row = hasattr(value, "iloc") and len(value) <= limits.COLUMNS
    labels = row_labels(value) if could_be_a_row else None
    return [label for label in labels or () if isinstance(label, str)]
