"""Reads the points to predict at from a table file, as the model's training table was read."""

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
from distill.data.spellings import strip_text_guard
from distill.errors import InvalidInput, prefix_errors
from distill.records import brief, counted
from distill.tables.column_parser import ColumnParser, as_outcomes
from distill.tables.date_formats import from_yyyymmdd
from distill.tables.formats import read_content
from distill.tables.numerals import is_numeral
from distill.tables.roles import Choices
from distill.tables.table import Table
from distill.tables.typed import code_message

_NAMES_SHOWN = 30  # A message lists this many columns, which is enough to spot a misspelt name.


@dataclass(frozen=True)
class ModelSchema:
    """What a reader must know about a trained model to read a table for it.

    Attributes:
        inputs: the model's inputs.
        outputs: the names of its outputs.
        reading: how its training table was read.
        values: for each numeric input and each output, some values that are known to be real. They
            tell a code such as -999 from a measurement.
        binary: the names of its pass/fail outputs.
    """

    inputs: Inputs
    outputs: Sequence[str] = ()
    reading: TableReading = field(default_factory=TableReading)
    values: Mapping[str, Floats] = field(default_factory=dict)
    binary: Sequence[str] = ()


class Points(NamedTuple):
    """The N rows of a file that have every input. `complete` marks them among all its rows."""

    x: Floats  # N x d, encoded
    complete: NDArray[np.bool_]
    warnings: tuple[str, ...]


def parse_points(content: bytes, filename: str, trained: ModelSchema, **options: Any) -> Points:
    """Return the points in a file. The inputs are found by name, and other columns are ignored."""
    with prefix_errors(filename):
        reader = ModelTableReader(content, trained, options)
        table = reader.table
        x = reader.points(reader.input_columns())
        complete = np.asarray(~np.isnan(x).any(axis=1))
        reader.require_rows(x, complete)
    if not complete.all():
        count = f"{(~complete).sum():,} of {counted(len(table), 'row')} with missing inputs"
        table.warn(f"no prediction for {count}: {table.places(~complete)}")
    if table.blank_rows:
        table.warn(f"skipped {counted(table.blank_rows, 'blank row')} between the points")
    return Points(x if complete.all() else x[complete], complete, table.warnings)


class ModelTableReader:
    """Reads a table for a trained model, with the units and missing-value codes of its training.

    Attributes:
        table: the file's cells.
        choices: the caller's options, together with those that the model remembers.
        kept: the positions of the columns that the caller listed in `keep`.
    """

    def __init__(self, content: bytes, trained: ModelSchema, options: Mapping[str, Any]) -> None:
        self._trained = trained
        reading = trained.reading
        self.choices = choices = Choices(**options)
        choices.missing = [*choices.missing, *reading.missing]
        self.table = _read_table(content, choices)
        if choices.sheet is None and reading.sheet in self.table.other_sheets:
            choices.sheet = reading.sheet
            self.table = _read_table(content, choices)
        self.table.default_decimal_mark = reading.decimal
        self.kept = {self.table.find(name, "keep") for name in choices.keep}

    def input_columns(self) -> list[int]:
        """Return the position of each of the model's inputs, in the model's order."""
        table = self.table
        inputs = self._trained.inputs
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
            table.warn(
                f"{table.describe_default_names()}; the inputs are {', '.join(inputs.names)}"
            )
        return [found[name] for name in inputs.names]

    def points(self, columns: Sequence[int]) -> Floats:
        """Return the encoded inputs of every row, with NaN where one is missing."""
        pairs = zip(columns, self._trained.inputs.items, strict=True)
        return np.stack([self.encoded(column, item) for column, item in pairs], axis=1)

    def encoded(self, column: int, item: Input) -> Floats:
        """Return one column encoded as the input or output `item`, with NaN for missing values."""
        parser = ColumnParser(self.table, column, self.choices, role_is_fixed=True)
        if item.levels is not None:
            return _level_indices(parser, item)
        series = parser.read(quiet=True)
        if item.name in self._trained.outputs:
            series = self._outcomes(parser, series, item.name)
        if item.date and (times := from_yyyymmdd(series)) is not None:
            series = times
        if not series.count():
            return np.full(len(series), np.nan)
        if series.dtype == "category" or (series.dtype != np.float64 and not item.date):
            row = series.first_valid_index()
            wanted = "a date" if item.date else "a number"
            if item.name in self._trained.outputs:
                wanted += " (or pass or fail, for a pass/fail output)"
            raise InvalidInput(
                f"{parser.place(row)}: expected {wanted}, got {brief(str(series[row]))}"
            )
        self._require_unit(parser, item.name)
        if series.dtype == np.float64:
            series = self._mask_codes(parser, series, item.name)
        known = series.notna().to_numpy()
        encoded = np.full(len(series), np.nan)
        encoded[known] = item.encode(series.to_numpy()[known], "x")
        real = self._trained.values.get(item.name)
        if item.date and series.dtype == np.float64 and real is not None:
            return nearest_days(encoded, real.min(), real.max())
        return encoded

    def require_rows(self, x: Floats, complete: NDArray[np.bool_]) -> None:
        """Raise if no row is `complete`, and say what the rows lack."""
        if not complete.any():
            gaps = zip(self._trained.inputs.names, np.isnan(x[0]), strict=True)
            if empty := [name for name, gap in gaps if gap]:
                raise InvalidInput(f"every row lacks an input; the first lacks {brief(empty)}")
            raise InvalidInput(
                f"every row lacks a result for {brief(list(self._trained.outputs))}; fill one in "
                "and save the file, or write the word failed for a run that gave none"
            )

    def _outcomes(self, parser: ColumnParser, series: pd.Series, name: str) -> pd.Series:
        """Read words such as "pass" and "fail" as 1 and 0, if the output has only those values.

        In a column of yields, "fail" is a run without a result, and not a yield of 0. An output
        that was regressed on booleans is not `binary`, but its values show what it is.
        """
        trained = self._trained
        has_outcomes = name in trained.binary or set(trained.values.get(name, ())) == {0, 1}
        if not has_outcomes and series.count() and parser.holds_truth_values():
            raise InvalidInput(
                f"{parser.place(series.first_valid_index())}: this is no pass/fail output; give a "
                "number, or write the word failed for a run that gave no result"
            )
        return as_outcomes(series)

    def _require_unit(self, parser: ColumnParser, name: str) -> None:
        """Raise if the column states another unit than the one that `name` was trained in."""
        trained = self._trained.reading.units.get(name) or split_unit(name)[1]
        heading = split_unit(self.table.names[parser.column])[1]
        require_unit(parser.label, parser.unit or heading, trained)
        # A name such as "load_kN" states its unit without brackets.
        in_name = parser.unit and name.casefold().endswith(parser.unit.casefold())
        in_name = in_name and tokens(parser.unit) == tokens(name.casefold())[-1:]
        if parser.unit_in_cells and not trained and not in_name:
            raise InvalidInput(
                f"{parser.label} is in {brief(parser.unit)}, but the model was trained on plain "
                "numbers; write them in the same unit, without its symbol"
            )

    def _mask_codes(self, parser: ColumnParser, series: pd.Series, name: str) -> pd.Series:
        """Replace the missing-value codes of the training table by NaN.

        Raise for any other value that looks like such a code.
        """
        reading = self._trained.reading
        real = self._trained.values.get(name)
        if name in reading.kept or parser.column in self.kept:
            return series
        series = series.mask(
            series.isin([code for code in reading.codes if is_code_here(code, real)])
        )
        for code in suspected_codes(series.to_numpy(), real):
            if code.certainty != "possible":
                raise InvalidInput(code_message(parser.label, code))
        return series


def _read_table(content: bytes, choices: Choices) -> Table:
    table = read_content(content, choices)
    if not isinstance(table, Table):
        raise InvalidInput("is a dataset with `x` and `y`; give a table with named columns")
    return table


def _level_indices(parser: ColumnParser, item: Input) -> Floats:
    """Return the index of each row's level of the categorical input `item`, or NaN for none."""
    levels = item.levels or ()
    table = parser.table
    series = parser.levels(keep=[str(level) for level in levels])
    levels_are_numbers = not any(isinstance(level, str) for level in levels)
    if levels_are_numbers and all(
        is_numeral(strip_text_guard(str(level))) for level in series.cat.categories
    ):
        series = parser.read()
    indices = {}
    for row, level in series.dropna().drop_duplicates().items():
        with prefix_errors(f"{table.row_noun} {table.rows[row]}"):
            indices[level] = item.encode(np.array([level], dtype=object), "x")[0]
    return np.asarray(series.map(indices), dtype=np.float64)
