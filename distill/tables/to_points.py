"""From a table file to the points at which a model is asked."""

import os
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats
from distill.data.inputs import Input, Inputs
from distill.errors import InvalidInput
from distill.records import brief
from distill.tables.date_formats import from_digits
from distill.tables.formats import content_of, read_content
from distill.tables.numerals import is_numeral
from distill.tables.roles import Choices
from distill.tables.suspects import missing_code
from distill.tables.table import Table, counted, refusals_of
from distill.tables.values import Values

_NAMES_SHOWN = 30  # Enough to spot a misspelt one, in a message that can still be read.


@dataclass(frozen=True)
class Points:
    """The rows of a file, in its order.

    A row with a missing input cannot be predicted, and is not in `x`. To keep answers beside their
    rows, write an empty answer wherever `complete` is false.

    Attributes:
        x: N x d, encoded, for the N complete rows.
        complete: one boolean for every row of data in the file.
        warnings: what was assumed, and which rows are incomplete.
    """

    x: Floats
    complete: NDArray[np.bool_]
    warnings: tuple[str, ...]


def read_points(
    path: str | os.PathLike[str],
    inputs: Inputs,
    *,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Points:
    """Read a table's columns by the names of a model's `inputs`, ignoring any others."""
    content = content_of(path)
    with refusals_of(os.fspath(path)):
        table = read_content(content, sheet, encoding=encoding)
        if not isinstance(table, Table):
            raise InvalidInput("is a dataset with `x` and `y`; give a table of the inputs")
        choices = Choices(decimal=decimal)
        columns = (Values(table, column, choices) for column in _columns(table, inputs))
        x = np.stack(list(map(_encoded, columns, inputs.items)), axis=1)
        complete = np.asarray(~np.isnan(x).any(axis=1))
        if not complete.any():
            empty = [name for name, gap in zip(inputs.names, np.isnan(x[0]), strict=True) if gap]
            raise InvalidInput(f"every row lacks an input; the first lacks {brief(empty)}")
    if not complete.all():
        count = f"{(~complete).sum():,} of {counted(len(table), 'row')}"
        table.warn(f"no prediction for {count} with missing inputs: {table.places(~complete)}")
    if table.blank_rows:
        table.warn(f"skipped {counted(table.blank_rows, 'blank row')} between the points")
    return Points(x if complete.all() else x[complete], complete, table.warnings)


def _columns(table: Table, inputs: Inputs) -> list[int]:
    filled = [i for i, cells in enumerate(table.columns) if cells.null_count < len(cells)]
    if table.header is None and len(inputs) in (len(filled), len(table.columns)):
        columns = filled if len(filled) == len(inputs) else list(range(len(inputs)))
        if len(inputs) > 1 and inputs.names != tuple(table.names[i] for i in columns):
            order = brief(list(inputs.names))
            table.warn(f"the file has no header; its columns were taken as {order}")
        return columns
    if absent := [name for name in inputs.names if not table.matches(name)]:
        has = ", ".join(map(brief, table.names[:_NAMES_SHOWN]))
        if table.header is None:
            has = f"no header, and {counted(len(filled), 'column')} for {len(inputs)} inputs"
        raise InvalidInput(f"lacks the columns {', '.join(map(brief, absent))}; it has {has}")
    columns = [table.find(name, "input") for name in inputs.names]
    for name, column in zip(inputs.names, columns, strict=True):
        if columns.count(column) > 1 and name != table.names[column]:
            cause = f"{table.label(column)} is another input"
            raise InvalidInput(f"lacks the column {brief(name)}; {cause}")
    if table.header is None:
        table.warn(f"{table.without_header()}; the inputs are {', '.join(inputs.names)}")
    return columns


def _encoded(values: Values, item: Input) -> Floats:
    """One input in every row, NaN where it is missing."""
    if item.levels is not None:
        return _indices(values, item)
    read = values.read()
    if item.date and (times := from_digits(read)) is not None:
        read = times
    known = read.notna().to_numpy()
    if read.dtype == "category" or (read.dtype != np.float64 and not item.date):
        row, wanted = int(known.argmax()), "a date" if item.date else "a number"
        raise InvalidInput(f"{values.place(row)}: expected {wanted}, got {brief(str(read[row]))}")
    if item.date and read.dtype == np.float64:
        values.warn("read its numbers as days since 1970-01-01")
    code, sure = missing_code(read) or (None, False)
    if sure:
        values.warn(f"{code:g} was taken as real; if it means missing, empty those cells")
    encoded = np.full(len(read), np.nan)
    encoded[known] = item.encode(read.to_numpy()[known], "x")
    return encoded


def _indices(values: Values, item: Input) -> Floats:
    levels, table = item.levels or (), values.table
    read = values.levels(keep=[str(level) for level in levels])
    coded = not any(isinstance(level, str) for level in levels)
    if coded and all(is_numeral(str(level)) for level in read.cat.categories):
        read = values.read()
    indices = {}
    for row, level in read.dropna().drop_duplicates().items():
        with refusals_of(f"{table.unit} {table.rows[row]}"):
            indices[level] = item.encode(np.array([level], dtype=object), "x")[0]
    return np.asarray(read.map(indices), dtype=np.float64)
