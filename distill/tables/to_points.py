"""From a table file to the points at which a model is asked, or was measured."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats
from distill.data.content import refusals_of
from distill.data.inputs import Input, Inputs
from distill.errors import InvalidInput
from distill.records import brief, counted
from distill.tables.date_formats import from_digits
from distill.tables.formats import read_content
from distill.tables.numerals import is_numeral
from distill.tables.roles import Choices
from distill.tables.suspects import missing_code
from distill.tables.table import Table
from distill.tables.values import Values

_NAMES_SHOWN = 30  # Enough to spot a misspelt one, in a message that can still be read.
_NUMBER = Input(name="number")


class Points(NamedTuple):
    """The N rows of a file that are `complete`, which has a boolean for every row of data."""

    x: Floats  # N x d, encoded
    others: Floats  # N x (outputs and noises), NaN where one is missing
    complete: NDArray[np.bool_]
    warnings: tuple[str, ...]


def parse_points(
    content: bytes,
    filename: str,
    inputs: Inputs,
    outputs: Sequence[str] = (),
    noise: Sequence[str] = (),
    **options: Any,
) -> Points:
    """Columns are matched by name, and others ignored. With `outputs`, a row needs one of them."""
    with refusals_of(filename):
        table = read_content(content, choices := Choices(**options))
        if not isinstance(table, Table):
            raise InvalidInput("is a dataset with `x` and `y`; give a table of the inputs")
        if outputs and not any(map(table.matches, outputs)):
            raise InvalidInput(f"lacks the outputs {brief(outputs)}; it has {brief(table.names)}")
        columns = (Values(table, column, choices) for column in _columns(table, inputs))
        x = np.stack(list(map(_encoded, columns, inputs.items)), axis=1)
        others = np.full((len(x), len(outputs) + len(noise)), np.nan)
        for j, name in enumerate([*outputs, *noise]):
            if table.matches(name) or j >= len(outputs):
                others[:, j] = _encoded(Values(table, table.find(name, "noise"), choices), _NUMBER)
            else:
                table.warn(f"the file has no column {brief(name)}, so that was not measured")
        unmeasured = np.isnan(others[:, : len(outputs)]).all(axis=1) & bool(outputs)
        complete = np.asarray(~np.isnan(x).any(axis=1) & ~unmeasured)
        if not complete.any():
            empty = [name for name, gap in zip(inputs.names, np.isnan(x[0]), strict=True) if gap]
            what = "an input" if empty else "a result"
            raise InvalidInput(f"every row lacks {what}; the first lacks {brief(empty or outputs)}")
    if not complete.all():
        count = f"{(~complete).sum():,} of {counted(len(table), 'row')} with missing"
        left = f"left out {count} values" if outputs else f"no prediction for {count} inputs"
        table.warn(f"{left}: {table.places(~complete)}")
    if table.blank_rows and not outputs:
        table.warn(f"skipped {counted(table.blank_rows, 'blank row')} between the points")
    return Points(x if complete.all() else x[complete], others[complete], complete, table.warnings)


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
    if not known.any():
        return np.full(len(read), np.nan)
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
