"""Work out a model's inputs from the training points that users bring."""

import datetime
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distill import limits
from distill.data.inputs import Input, Inputs, Level, default_names
from distill.data.numbers import cells, is_number
from distill.errors import InvalidInput
from distill.ops import Floats
from distill.records import brief, unknown


def read_points(
    x: Any,
    field: str,
    *,
    names: Sequence[str] | None = None,
    categories: Mapping[str, Sequence[Level]] | None = None,
    coded: Collection[int] = (),
    rows: int | None = None,
) -> tuple[Inputs, Floats]:
    """The inputs of the training points `x`, and those points encoded, `n x d`.

    Text columns are categorical, as are those in `categories` and at the positions `coded`.
    A flat `x` is n points of one input, unless `rows` says that it is a single point.
    """
    labels, columns = _split(x, field, rows)
    limits.require(len(columns), limits.INPUTS, f"inputs in {field}")
    names = checked_names(names, len(columns), "input_names") or labels
    names = names or default_names(len(columns))
    if categories is not None and not isinstance(categories, Mapping):
        raise InvalidInput(f"categories: expected {{input: [levels]}}, got {brief(categories)}")
    categories = categories or {}
    for name in categories:
        if name not in names:
            raise InvalidInput(f"categories: {unknown('input', name, names)}")
    inputs = Inputs(
        tuple(
            Input.parse({"name": name, "levels": categories[name]}, f"categories[{name!r}]")
            if categories.get(name) is not None
            else _infer(name, column, field, coded=i in coded or name in categories)
            for i, (name, column) in enumerate(zip(names, columns, strict=True))
        )
    )
    return inputs, inputs.encode(dict(zip(names, columns, strict=True)), field)


def checked_names(names: Any, count: int, field: str) -> tuple[str, ...] | None:
    if names is None:
        return None
    listed = [names] if isinstance(names, str) or not hasattr(names, "__iter__") else list(names)
    if not all(isinstance(name, str) and name for name in listed):
        raise InvalidInput(f"{field}: expected a list of non-empty strings, got {brief(names)}")
    if len(listed) != count:
        raise InvalidInput(f"{field}: has {len(listed)} names for {count} columns")
    return tuple(str(name) for name in listed)


def labels_of(frame: Any) -> tuple[str, ...] | None:
    """The column names of a data frame or a series, if it has real ones."""
    labels = list(frame.columns) if hasattr(frame, "columns") else [getattr(frame, "name", None)]
    if labels == [None] or labels == list(range(len(labels))):
        return None
    return tuple(str(label) for label in labels)


def _split(
    x: Any, field: str, rows: int | None
) -> tuple[tuple[str, ...] | None, list[NDArray[Any]]]:
    if hasattr(x, "columns"):
        shape, columns = x.shape, [np.asarray(x[label]) for label in x.columns]
        if any(column.ndim != 1 for column in columns):
            raise InvalidInput(f"{field}: a column name appears more than once")
    else:
        array = cells(x, field)
        if array.ndim == 1:
            array = array.reshape(1, -1) if rows == 1 and array.size else array.reshape(-1, 1)
        if array.ndim != 2:
            raise InvalidInput(f"{field}: expected a list of rows, n x d, got {brief(x)}")
        shape, columns = array.shape, list(array.T)
    if not shape[0]:
        raise InvalidInput(f"{field}: has no rows")
    limits.require(shape[0], limits.ROWS, f"rows in {field}")
    limits.require(shape[0] * shape[1], limits.CELLS, f"values in {field}")
    return labels_of(x), columns


def _infer(name: str, column: NDArray[Any], field: str, *, coded: bool) -> Input:
    if column.dtype.kind == "M" or isinstance(column[0], datetime.date):
        return Input(name=name, date=True)
    if column.dtype.kind != "O" and not coded:
        return Input(name=name)
    where = f"{field}[{name!r}]"
    values = column.tolist()
    for row, value in enumerate(values):
        if not isinstance(value, Level | np.number | np.bool_) or value != value:
            got = "NaN or a missing value" if value is None or is_number(value) else brief(value)
            raise InvalidInput(f"{where}[{row}]: expected a number or a level, got {got}")
    distinct = set(values)
    words = {value for value in distinct if not is_number(value)}
    if not words and not coded:
        return Input(name=name)
    limits.require(
        len(distinct), limits.LEVELS, f"levels of {where}", "Is it an identifier or free text?"
    )
    if not words and not any(isinstance(value, str) for value in distinct):
        codes = sorted(float(value) for value in distinct)
        levels = [int(code) if code.is_integer() else code for code in codes]
        return Input.parse({"name": name, "levels": levels}, where)
    if words != distinct and not coded:
        row = next(row for row, value in enumerate(values) if value in words)
        raise InvalidInput(
            f"{where}[{row}]: {brief(values[row])} is text in a column that has numbers; correct "
            "it, or list the column's levels in `categories`"
        )
    return Input(name=name, levels=tuple(sorted({str(value) for value in distinct})))
