"""Infers a model's inputs, with their names, dates and levels, from the user's training points."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distill import limits
from distill.backends.ops import Floats
from distill.data import frames
from distill.data.dates import is_date
from distill.data.inputs import Input, Inputs, Level, default_names, require_distinct
from distill.data.numbers import cells, is_missing, is_number
from distill.data.spellings import find_number_spelt_twice
from distill.errors import InvalidInput
from distill.records import brief, unknown


def infer_inputs(
    x: Any,
    field: str,
    *,
    names: Sequence[str] | None = None,
    categories: Mapping[str, Sequence[Level]] | None = None,
    coded: Collection[int] = (),
    rows: int | None = None,
) -> tuple[Inputs, Floats]:
    """Return the inputs of the training points `x`, and those points encoded, n x d.

    Text columns are categorical, as are those in `categories` and at the positions `coded`. A flat
    `x` is n points of one input, unless `rows` says that it is a single point.
    """
    labels, columns = _split_columns(x, field, rows)
    names = named(names, labels, len(columns), "input_names") or default_names(len(columns))
    categories = _stated_categories(categories, names)
    items, arrays = [], []
    for position, (name, column) in enumerate(zip(names, columns, strict=True)):
        arrays.append(cells(column, field))
        levels = categories.get(name)
        if levels is None and (own := frames.stated_levels(column)):
            levels = [level if isinstance(level, Level) else str(level) for level in own]
            arrays[-1] = _replace_by_levels(arrays[-1], dict(zip(own, levels, strict=True)))
        if levels is None:
            items.append(
                _infer_input(name, arrays[-1], field, coded=position in coded or name in categories)
            )
        else:
            items.append(_categorical(name, levels, f"categories[{name!r}]"))
    inputs = Inputs(tuple(items))
    # This is checked here and not in `Inputs`, so that a stored model with longer levels opens.
    for item in items:
        longest = max((len(str(level)) for level in item.levels or ()), default=0)
        where = f"levels of {brief(item.name)}: characters in a level"
        limits.require(longest, limits.NAME_CHARACTERS, where)
    return inputs, inputs.encode(dict(zip(names, arrays, strict=True)), field)


def named_columns(x: Any) -> dict[str, Any] | None:
    """Return the columns of a frame, a mapping or a list of mappings; None if they are unnamed."""
    if isinstance(x, list | tuple) and x and isinstance(x[0], Mapping):
        x = _transpose(x, "x")
    if frames.is_frame(x) and labels_of(x):
        labels = frames.labels(x)
    elif isinstance(x, Mapping) and x:
        labels = list(x)
    else:
        return None
    require_distinct([str(label) for label in labels], "x: columns")
    limits.require(len(labels), limits.COLUMNS, "columns in x")
    return {str(label): x[label] for label in labels}


def without_rows(x: Any, names: Any, categories: Any) -> Inputs | None:
    """Return the inputs that `names` and `categories` declare for an `x` that has no rows.

    Return None if `x` has rows, or if the inputs have no names.
    """
    if isinstance(x, Mapping) or frames.is_frame(x):
        own = frames.labels(x) if frames.is_frame(x) else list(x)
        empty = not any(np.size(x[label]) for label in own)
        names = list(map(str, own)) if names is None else names
    else:
        empty = not cells(x, "x").size
    if names is None or not empty:
        return None
    names = checked_names(names, len(np.atleast_1d(np.array(names, object))), "input_names") or ()
    stated = _stated_categories(categories, names)
    if unlisted := [name for name, levels in stated.items() if levels is None]:
        raise InvalidInput(f"categories[{unlisted[0]!r}]: without rows, its levels must be listed")
    return Inputs(
        tuple(
            _categorical(name, stated[name], f"categories[{name!r}]")
            if name in stated
            else Input(name=name)
            for name in names
        )
    )


def _stated_categories(categories: Any, names: Sequence[str]) -> Mapping[str, Any]:
    """Return `categories`, after checking that it is a mapping whose keys are input names."""
    if categories is not None and not isinstance(categories, Mapping):
        raise InvalidInput(f"categories: expected {{input: [levels]}}, got {brief(categories)}")
    for name in categories or {}:
        if name not in names:
            raise InvalidInput(f"categories: {unknown('input', name, names)}")
    return categories or {}


def named(
    names: Any, labels: tuple[str, ...] | None, count: int, field: str
) -> tuple[str, ...] | None:
    """Return the `names` given for `count` columns, or else the columns' own `labels`.

    Raise if a column would get another column's label, which suggests a mistake in their order.
    """
    checked = checked_names(names, count, field)
    for name, label in zip(checked or (), labels or (), strict=False):
        if name != label and name in (labels or ()):
            raise InvalidInput(
                f"{field}: would rename the column {brief(label)} to {brief(name)}, which is "
                "another column's name; reorder the columns instead"
            )
    return checked or labels


def checked_names(names: Any, count: int, field: str) -> tuple[str, ...] | None:
    """Return `names` as a tuple of `count` strings, or None if none were given."""
    if names is None:
        return None
    # A set is wrapped like a single name, and so refused, because it has no order.
    is_single = isinstance(names, str | set | frozenset | dict) or not hasattr(names, "__iter__")
    listed = [names] if is_single else list(names)
    if not all(isinstance(name, str) and name for name in listed):
        raise InvalidInput(f"{field}: expected a list of non-empty strings, got {brief(names)}")
    if len(listed) != count:
        raise InvalidInput(f"{field}: has {len(listed)} names for {count} columns")
    return tuple(str(name) for name in listed)


def labels_of(frame: Any) -> tuple[str, ...] | None:
    """Return the column names of a data frame or a series, or None if they are only 0, 1, ..."""
    labels = frames.labels(frame) if frames.is_frame(frame) else [getattr(frame, "name", None)]
    if labels in ([None], [""]) or labels == list(range(len(labels))):
        return None
    return tuple(str(label) for label in labels)


def _split_columns(
    x: Any, field: str, rows: int | None
) -> tuple[tuple[str, ...] | None, list[Any]]:
    """Return the column names of `x`, if it has any, and its columns. Raise if it is too large."""
    if isinstance(x, list | tuple) and x and isinstance(x[0], Mapping):
        x = _transpose(x, field)
    if isinstance(x, Mapping):
        labels = tuple(map(str, x))
        columns = [cells(value, f"{field}[{name!r}]") for name, value in x.items()]
        if any(column.ndim != 1 or column.shape != columns[0].shape for column in columns):
            raise InvalidInput(f"{field}: every input needs a list of the same number of values")
        _require_size(len(columns[0]) if columns else 0, len(columns), field)
        return labels, list(x.values())
    if frames.is_frame(x):
        _require_size(x.shape[0], x.shape[1], field)
        require_distinct([str(label) for label in frames.labels(x)], f"{field}: columns")
        return labels_of(x), [x[label] for label in frames.labels(x)]
    array = cells(x, field)
    if array.ndim == 1:
        array = array.reshape(1, -1) if rows == 1 and array.size else array.reshape(-1, 1)
    if array.ndim != 2:
        raise InvalidInput(f"{field}: expected a list of rows, n x d, got {brief(x)}")
    _require_size(array.shape[0], array.shape[1], field)
    if array.shape[1] == 1:
        return labels_of(x), [x if frames.stated_levels(x) else array[:, 0]]
    return None, list(array.T)


def _transpose(records: Sequence[Any], field: str) -> dict[Any, list[Any]]:
    """Turn a list of `{name: value}` into `{name: values}`."""
    for row, record in enumerate(records):
        if not isinstance(record, Mapping) or record.keys() != records[0].keys():
            raise InvalidInput(
                f"{field}[{row}]: expected the inputs {brief(list(records[0]))}, as in "
                f"{field}[0], got {brief(record)}"
            )
    return {name: [record[name] for record in records] for name in records[0]}


def _require_size(rows: int, columns: int, field: str) -> None:
    if not rows:
        message = f"{field}: has no rows"
        if field == "x":
            message += "; to start without any, give `input_names` and `output_names`"
        raise InvalidInput(message)
    limits.require(columns, limits.INPUTS, f"inputs in {field}")
    limits.require(rows, limits.ROWS, f"rows in {field}")
    limits.require(rows * columns, limits.CELLS, f"values in {field}")


def _replace_by_levels(column: NDArray[Any], spellings: Mapping[Any, Level]) -> NDArray[Any]:
    """Replace values that cannot be levels, such as pandas' intervals, by their `spellings`."""
    if all(value is level for value, level in spellings.items()):
        return column
    return np.array([spellings.get(value) for value in column], dtype=object)


def _categorical(name: str, levels: Any, field: str) -> Input:
    """Return a categorical input with the given `levels`, after validating them."""
    if isinstance(levels, set | frozenset):  # A set's order differs between processes.
        levels = sorted(levels, key=str)
    levels = levels.tolist() if hasattr(levels, "tolist") else levels
    if isinstance(levels, list | tuple):
        limits.require(len(levels), limits.LEVELS, f"levels of {name!r}")
        levels = [level.item() if isinstance(level, np.generic) else level for level in levels]
    return Input.parse({"name": name, "levels": levels}, field)


def _infer_input(name: str, column: NDArray[Any], field: str, *, coded: bool) -> Input:
    """Infer from its values whether an input is a date, numeric or categorical.

    A `coded` input is categorical even if its values are numbers.
    """
    if column.dtype.kind == "M" or (not coded and is_date(column[0])):
        return Input(name=name, date=True)
    if column.dtype.kind != "O" and not coded:
        return Input(name=name)
    where = f"{field}[{name!r}]"
    values = column.tolist()
    for row, value in enumerate(values):
        if is_missing(value) or not (isinstance(value, Level) or is_number(value)):
            got = "NaN or a missing value" if is_missing(value) else brief(value)
            raise InvalidInput(f"{where}[{row}]: expected a number or a level, got {got}")
    distinct = set(values)
    words = {value for value in distinct if isinstance(value, str) and not is_number(value)}
    if not words and not coded:
        if pair := find_number_spelt_twice(
            sorted(value for value in distinct if isinstance(value, str))
        ):
            raise InvalidInput(
                f"{where}: the texts {brief(pair[0])} and {brief(pair[1])} spell one number; give "
                "numbers as numbers, or list the column in `categories` if they are levels"
            )
        return Input(name=name)
    if words != distinct and not coded:
        row = next(row for row, value in enumerate(values) if value in words)
        raise InvalidInput(
            f"{where}[{row}]: {brief(values[row])} is text in a column that has numbers; correct "
            "it, or list the column's levels in `categories`"
        )
    limits.require(
        len(distinct), limits.LEVELS, f"levels of {where}", "Is it an identifier or free text?"
    )
    if any(isinstance(value, str) for value in distinct):
        return _categorical(name, sorted({str(value) for value in distinct}), where)
    codes = [
        int(code) if isinstance(code, int) or code % 1 == 0 else float(code) for code in distinct
    ]
    return _categorical(name, sorted(codes), where)
