"""From a table file to the points at which a model is asked, read as its training table was."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from distill.backends.ops import Floats
from distill.data.codes import is_code_here, suspected_codes
from distill.data.dates import nearest_days
from distill.data.headings import match_all, require_unit, split_unit, tokens
from distill.data.inputs import Input, Inputs
from distill.data.reading import TableReading
from distill.data.spellings import unguarded
from distill.errors import InvalidInput, prefix_errors
from distill.records import brief, counted
from distill.tables.date_formats import from_digits
from distill.tables.formats import read_content
from distill.tables.numerals import is_numeral
from distill.tables.roles import Choices
from distill.tables.table import Table
from distill.tables.typed import code_message
from distill.tables.values import Values

_NAMES_SHOWN = 30  # Enough to spot a misspelt one, in a message that can still be read.


@dataclass(frozen=True)
class Trained:
    """What a model knows of its training table.

    Attributes:
        values: for each numeric input and each output, some values that are known to be real.
    """

    inputs: Inputs
    outputs: Sequence[str] = ()
    reading: TableReading = field(default_factory=TableReading)
    values: Mapping[str, Floats] = field(default_factory=dict)


class Points(NamedTuple):
    """The N rows of a file that are `complete`, which has a boolean for every row of data."""

    x: Floats  # N x d, encoded
    complete: NDArray[np.bool_]
    warnings: tuple[str, ...]


def parse_points(content: bytes, filename: str, trained: Trained, **options: Any) -> Points:
    """The model's inputs are found by name, and other columns are ignored."""
    with prefix_errors(filename):
        reader = LaterTable(content, trained, options)
        table, x = reader.table, reader.points(reader.input_columns())
        complete = np.asarray(~np.isnan(x).any(axis=1))
        reader.require_rows(x, complete)
    if not complete.all():
        count = f"{(~complete).sum():,} of {counted(len(table), 'row')} with missing inputs"
        table.warn(f"no prediction for {count}: {table.places(~complete)}")
    if table.blank_rows:
        table.warn(f"skipped {counted(table.blank_rows, 'blank row')} between the points")
    return Points(x if complete.all() else x[complete], complete, table.warnings)


class LaterTable:
    """A table for a model that is already trained, with the units and codes that it remembers."""

    def __init__(self, content: bytes, trained: Trained, options: Mapping[str, Any]) -> None:
        self._trained, reading = trained, trained.reading
        self.choices = choices = Choices(**options)
        choices.missing = [*choices.missing, *reading.missing]
        self.table = _table(content, choices)
        if choices.sheet is None and reading.sheet in self.table.other_sheets:
            choices.sheet = reading.sheet
            self.table = _table(content, choices)
        self.table.usual_mark = reading.decimal
        self.kept = {self.table.find(name, "keep") for name in choices.keep}

    def input_columns(self) -> list[int]:
        table, inputs = self.table, self._trained.inputs
        filled = [i for i, cells in enumerate(table.columns) if cells.null_count < len(cells)]
        if table.header is None and len(inputs) in (len(filled), len(table.columns)):
            columns = filled if len(filled) == len(inputs) else list(range(len(inputs)))
            if len(inputs) > 1 and inputs.names != tuple(table.names[i] for i in columns):
                order = brief(list(inputs.names))
                table.warn(f"the file has no header; its columns were taken as {order}")
            return columns
        # The outputs take part so that an output "t" is never taken for an input "T".
        exact = [name for name in self._trained.outputs if name in table.names]
        found = match_all([*inputs.names, *exact], table.names)
        if absent := [name for name in inputs.names if name not in found]:
            has = ", ".join(map(brief, table.names[:_NAMES_SHOWN]))
            if table.header is None:
                has = f"no header, and {counted(len(filled), 'column')} for {len(inputs)} inputs"
            raise InvalidInput(f"lacks the columns {', '.join(map(brief, absent))}; it has {has}")
        if table.header is None:
            table.warn(f"{table.without_header()}; the inputs are {', '.join(inputs.names)}")
        return [found[name] for name in inputs.names]

    def points(self, columns: Sequence[int]) -> Floats:
        """The inputs in every row, encoded, with NaN where one is missing."""
        pairs = zip(columns, self._trained.inputs.items, strict=True)
        return np.stack([self.encoded(column, item) for column, item in pairs], axis=1)

    def encoded(self, column: int, item: Input) -> Floats:
        """One column as the input or output `item`, with NaN where a value is missing."""
        values = Values(self.table, column, self.choices, role_is_fixed=True)
        if item.levels is not None:
            return _indices(values, item)
        read = values.read(quiet=True)
        if item.date and (times := from_digits(read)) is not None:
            read = times
        if not read.count():
            return np.full(len(read), np.nan)
        if read.dtype == "category" or (read.dtype != np.float64 and not item.date):
            row, wanted = read.first_valid_index(), "a date" if item.date else "a number"
            raise InvalidInput(
                f"{values.place(row)}: expected {wanted}, got {brief(str(read[row]))}"
            )
        self._require_unit(values, item.name)
        if read.dtype == np.float64:
            read = self._uncoded(values, read, item.name)
        known, encoded = read.notna().to_numpy(), np.full(len(read), np.nan)
        encoded[known] = item.encode(read.to_numpy()[known], "x")
        real = self._trained.values.get(item.name)
        if item.date and read.dtype == np.float64 and real is not None:
            return nearest_days(encoded, real.min(), real.max())
        return encoded

    def require_rows(self, x: Floats, complete: NDArray[np.bool_]) -> None:
        if not complete.any():
            gaps = zip(self._trained.inputs.names, np.isnan(x[0]), strict=True)
            if empty := [name for name, gap in gaps if gap]:
                raise InvalidInput(f"every row lacks an input; the first lacks {brief(empty)}")
            raise InvalidInput(f"every row lacks a result for {brief(self._trained.outputs)}")

    def _require_unit(self, values: Values, name: str) -> None:
        trained = self._trained.reading.units.get(name) or split_unit(name)[1]
        heading = split_unit(self.table.names[values.column])[1]
        require_unit(values.label, values.unit or heading, trained)
        in_name = values.unit and name.casefold().endswith(values.unit.casefold())
        in_name = in_name and tokens(values.unit) == tokens(name.casefold())[-1:]  # As in load_kN.
        if values.unit_in_cells and not trained and not in_name:
            raise InvalidInput(
                f"{values.label} is in {brief(values.unit)}, but the model was trained on plain "
                "numbers; write them in the same unit, without its symbol"
            )

    def _uncoded(self, values: Values, read: pd.Series, name: str) -> pd.Series:
        """Without the codes that training found. Any other value that looks like one is refused."""
        reading, real = self._trained.reading, self._trained.values.get(name)
        if name in reading.kept or values.column in self.kept:
            return read
        read = read.mask(read.isin([code for code in reading.codes if is_code_here(code, real)]))
        for code in suspected_codes(read.to_numpy(), real):
            if code.certainty != "possible":
                raise InvalidInput(code_message(values.label, code))
        return read


def _table(content: bytes, choices: Choices) -> Table:
    table = read_content(content, choices)
    if not isinstance(table, Table):
        raise InvalidInput("is a dataset with `x` and `y`; give a table with named columns")
    return table


def _indices(values: Values, item: Input) -> Floats:
    levels, table = item.levels or (), values.table
    read = values.levels(keep=[str(level) for level in levels])
    coded = not any(isinstance(level, str) for level in levels)
    if coded and all(is_numeral(unguarded(str(level))) for level in read.cat.categories):
        read = values.read()
    indices = {}
    for row, level in read.dropna().drop_duplicates().items():
        with prefix_errors(f"{table.unit} {table.rows[row]}"):
            indices[level] = item.encode(np.array([level], dtype=object), "x")[0]
    return np.asarray(read.map(indices), dtype=np.float64)
