"""Reads pandas, Polars and Arrow data frames by duck typing, so that none has to be imported."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from distill import limits


def is_frame(value: Any) -> bool:
    return hasattr(value, "columns")


def labels(frame: Any) -> list[Any]:
    """Return the labels of a frame's columns."""
    return list(frame.column_names if hasattr(type(frame), "column_names") else frame.columns)


def column(frame: Any, label: Any) -> NDArray[Any]:
    """Return one column as an array, with text as Python strings."""
    values = np.asarray(frame[label])
    return values.astype(object) if values.dtype.kind == "U" else values


def stated_levels(series: Any) -> list[Any] | None:
    """Return the levels of a pandas categorical, or None for any other column.

    An ordered categorical gives all of its levels, and an unordered one only those that occur.
    """
    if getattr(getattr(series, "dtype", None), "name", None) != "category":
        return None
    values = series.array if hasattr(series, "array") else series
    kept = values if values.ordered else values.remove_unused_categories()
    return list(kept.categories.tolist())


def row_labels(value: Any) -> list[Any] | None:
    """Return the index of a pandas frame or series as a list, or None for anything else."""
    index = getattr(value, "index", None)
    return index.tolist() if index is not None and hasattr(index, "tolist") else None


def text_labels(value: Any) -> list[str]:
    """Return the text labels of a pandas series that could be one row of a frame, or else []."""
    could_be_a_row = hasattr(value, "iloc") and len(value) <= limits.COLUMNS
    labels = row_labels(value) if could_be_a_row else None
    return [label for label in labels or () if isinstance(label, str)]
