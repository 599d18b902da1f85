"""Values of the outputs that come under names, which must win over their order."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from distill.data import frames
from distill.data.numbers import floats
from distill.errors import InvalidInput
from distill.records import brief


def in_output_order(values: Any, names: Sequence[str], field: str) -> Any:
    """`values` as `n x p` if they carry the outputs' `names`, and otherwise as they are.

    A mapping must have those names. A data frame, or one row of it, that has none of them is left
    to be read by position.
    """
    if isinstance(values, list | tuple) and values and all(isinstance(v, Mapping) for v in values):
        rows = (in_output_order(row, names, f"{field}[{i}]") for i, row in enumerate(values))
        return np.concatenate(list(rows))
    if isinstance(values, Mapping):
        labels = list(values)
    elif frames.is_frame(values):
        labels = frames.labels(values)
    else:  # A series is one row if its labels are text; numbers count the rows of one output.
        labels = [label for label in frames.row_labels(values) or () if isinstance(label, str)]
    spelled = [str(label) for label in labels]
    if not isinstance(values, Mapping) and set(names).isdisjoint(spelled):
        return values
    extra = isinstance(values, Mapping) and len(labels) != len(names)
    if extra or any(spelled.count(name) != 1 for name in names):
        raise InvalidInput(f"{field}: expected the outputs {list(names)}, got {brief(spelled)}")
    columns = [
        np.atleast_1d(floats(values[labels[spelled.index(name)]], f"{field}[{name!r}]", gaps=True))
        for name in names
    ]
    if any(column.ndim > 1 or column.shape != columns[0].shape for column in columns):
        raise InvalidInput(f"{field}: every output needs the same number of values")
    return np.column_stack(columns)
