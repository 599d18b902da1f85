"""Parses a table's columns on demand, and replaces the sure missing-value codes by NaN."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from distill.data.codes import MissingValueCode, suspected_codes
from distill.data.table_view import Column, TableView
from distill.errors import InvalidInput
from distill.records import counted
from distill.tables.column_parser import ColumnParser
from distill.tables.roles import Choices
from distill.tables.table import Table


class TypedTable:
    """Parses each column of `table` at most once. Those at the positions `kept` keep their codes.

    Attributes:
        units: the unit in the cells, or under the heading, of each column that has one.
        codes: the numbers, such as -999, that were taken as missing.
    """

    def __init__(self, table: Table, choices: Choices, kept: list[int]) -> None:
        self.table = table
        self._choices = choices
        self._kept = kept
        self.units: dict[int, str] = {}
        self.codes: set[float] = set()
        self._parsed: dict[int, pd.Series] = {}
        self._uncertain_codes: dict[int, list[MissingValueCode]] = {}
        self._headings = table.header and [
            n if table.is_named(i) else "" for i, n in enumerate(table.names)
        ]

    @property
    def view(self) -> TableView:
        """The table in the form that the rules for columns take."""
        return TableView(self.table.names, self._headings, lambda i: as_column(self.series(i)))

    def parser(self, column: int) -> ColumnParser:
        return ColumnParser(self.table, column, self._choices)

    def series(self, column: int) -> pd.Series:
        """Return the column as numbers, dates or a categorical."""
        if column not in self._parsed:
            parser = self.parser(column)
            self._parsed[column] = self._mask_codes(parser, parser.read())
            if parser.unit:
                self.units[column] = parser.unit
        return self._parsed[column]

    def parse_again(self, column: int) -> None:
        """Discard what was parsed of a column whose cells have changed."""
        self._parsed.pop(column, None)
        self._uncertain_codes.pop(column, None)

    def require_no_codes(self, columns: list[int], rows: NDArray[np.bool_]) -> None:
        """Raise, or add a doubt, for each uncertain missing-value code in the chosen `rows`."""
        for column in columns:
            for code in self._uncertain_codes.get(column, ()):
                if (self._parsed[column].to_numpy()[rows] == code.value).any():
                    message = code_message(self.table.label(column), code)
                    if code.certainty == "ambiguous":
                        raise InvalidInput(message)
                    self.table.doubt(message)

    def _mask_codes(self, parser: ColumnParser, series: pd.Series) -> pd.Series:
        """Replace the sure missing-value codes by NaN, and note the uncertain ones for later."""
        if series.dtype != np.float64 or parser.column in self._kept:
            return series
        for code in suspected_codes(series.to_numpy()):
            if code.certainty == "sure":
                taken = f"{code.value:.9g}, in {counted(code.rows, 'row')}, was taken as missing"
                parser.warn(f"{taken}; list the column in `keep` if it is real")
                self.codes.add(code.value)
                series = series.mask(series == code.value)
            else:
                self._uncertain_codes.setdefault(parser.column, []).append(code)
        return series


def code_message(label: str, code: MissingValueCode) -> str:
    """Describe a suspected missing-value code, and how the user can settle it."""
    return f"in {label}, {code}; list it in `missing`, or the column in `keep` if it is real"


def as_column(series: pd.Series) -> Column:
    """Convert a parsed column to float64, as the rules for columns take it."""
    if series.dtype == "category":
        codes = series.cat.codes.to_numpy()
        return Column(np.where(codes < 0, np.nan, codes), list(map(str, series.cat.categories)))
    if series.dtype.kind == "M":
        return Column(
            (series.to_numpy() - np.datetime64(0, "D")) / np.timedelta64(1, "D"), date=True
        )
    return Column(series.to_numpy())


def unfinished_runs(table: Table, states: dict[int, NDArray[np.bool_]]) -> NDArray[np.bool_]:
    """Mark the rows whose run failed or stopped early, and warn of them.

    `states` has such a mask for each column of run states, by the column's position.
    """
    for column, rows in states.items():
        if rows.any():
            runs = f"{counted(int(rows.sum()), 'run')} that failed or stopped early"
            table.warn(f"left out {runs}, going by {table.label(column)}: {table.places(rows)}")
    return np.asarray(np.any([np.zeros(len(table), bool), *states.values()], axis=0))
