"""Puts named values of the outputs into the model's order, whatever order they came in."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from distill.data import frames
from distill.data.headings import match_all
from distill.data.inputs import default_names
from distill.data.numbers import floats
from distill.data.spreads import parse_spread_name, stem_of
from distill.errors import InvalidInput, prefix_errors
from distill.records import brief

_numbers = partial(floats, gaps=True)


def in_output_order(
    values: Any, names: Sequence[str], field: str, read: Callable[[Any, str], Any] = _numbers
) -> Any:
    """Return `values` as n x p if they carry the outputs' `names`, and otherwise unchanged.

    A mapping must have exactly those names. The columns of a data frame, or of one row of it, are
    matched as a file's are. They go by position only where they or the outputs have no names.
    `read` converts each named column.
    """
    if isinstance(values, list | tuple) and values and all(isinstance(v, Mapping) for v in values):
        rows = (in_output_order(row, names, f"{field}[{i}]", read) for i, row in enumerate(values))
        return np.concatenate(list(rows))
    if isinstance(values, Mapping):
        labels = list(values)
        found = {str(label): i for i, label in enumerate(labels) if len(labels) == len(names)}
    else:
        labels = frames.labels(values) if frames.is_frame(values) else frames.text_labels(values)
        if not labels:
            return values
        with prefix_errors(field):
            found = _positions(names, [str(label) for label in labels], is_noise=field != "y")
        has_default_names = tuple(names) == default_names(len(names), "y")
        unnamed = labels == list(range(len(labels))) or has_default_names
        one_column = len(names) == 1 and (field != "y" or not frames.is_frame(values))
        if not found and (unnamed or one_column):
            return values
    if any(name not in found for name in names):
        got = brief([str(label) for label in labels])
        raise InvalidInput(f"{field}: expected the outputs {list(names)}, got {got}")
    columns = [
        np.atleast_1d(read(values[labels[found[name]]], f"{field}[{name!r}]")) for name in names
    ]
    if any(column.ndim > 1 or column.shape != columns[0].shape for column in columns):
        raise InvalidInput(f"{field}: every output needs the same number of values")
    return np.column_stack(columns)


def _positions(names: Sequence[str], labels: list[str], *, is_noise: bool) -> dict[str, int]:
    """Return each output's position among the `labels`. The noise of "sag" may be "sag_var"."""
    found = match_all(names, labels)
    if is_noise and not found:
        stems = {name.stem: i for i, name in enumerate(map(parse_spread_name, labels)) if name}
        found = {name: stems[stem_of(name)] for name in names if stem_of(name) in stems}
    return found
