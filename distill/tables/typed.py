"""A table's columns with their types, and with the codes for missing values taken out."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from distill.data.codes import Code, suspected_codes
from distill.data.sheet import Column, Sheet
from distill.errors import InvalidInput
from distill.records import counted
from distill.tables.roles import Choices
from distill.tables.table import Table
from distill.tables.values import Values


class TypedTable:
    """Reads each column of `table` once. Those at the positions `kept` keep their codes.

    Attributes:
        units: the unit in the cells, or under the heading, of each column that has one.
        codes: the numbers that were taken as missing.
    """

    def __init__(self, table: Table, choices: Choices, kept: list[int]) -> None:
        self.table, self._choices, self._kept = table, choices, kept
        self.units: dict[int, str] = {}
        self.codes: set[float] = set()
        self._read: dict[int, pd.Series] = {}
        self._unsure: dict[int, list[Code]] = {}
        headings = table.header and [
            n if table.is_named(i) else "" for i, n in enumerate(table.names)
        ]
        self._headings = headings

    @property
    def sheet(self) -> Sheet:
        return Sheet(self.table.names, self._headings, lambda i: as_column(self.series(i)))

    def values(self, column: int) -> Values:
        return Values(self.table, column, self._choices)

    def series(self, column: int) -> pd.Series:
        if column not in self._read:
            values = self.values(column)
            self._read[column] = self._uncoded(values, values.read())
            if values.unit:
                self.units[column] = values.unit
        return self._read[column]

    def require_no_codes(self, columns: list[int], rows: NDArray[np.bool_]) -> None:
        """Refuse or doubt each value that may be a code, unless it is in none of the `rows`."""
        for column in columns:
            for code in self._unsure.get(column, ()):
                if (self._read[column].to_numpy()[rows] == code.value).any():
                    message = code_message(self.table.label(column), code)
                    if code.certainty == "ambiguous":
                        raise InvalidInput(message)
                    self.table.doubt(message)

    def _uncoded(self, values: Values, series: pd.Series) -> pd.Series:
        if series.dtype != np.float64 or values.column in self._kept:
            return series
        for code in suspected_codes(series.to_numpy()):
            if code.certainty == "sure":
                taken = f"{code.value:.9g}, in {counted(code.rows, 'row')}, was taken as missing"
                values.warn(f"{taken}; list the column in `keep` if it is real")
                self.codes.add(code.value)
                series = series.mask(series == code.value)
            else:
                self._unsure.setdefault(values.column, []).append(code)
        return series


def code_message(label: str, code: Code) -> str:
    return f"in {label}, {code}; list it in `missing`, or the column in `keep` if it is real"


def as_column(series: pd.Series) -> Column:
    if series.dtype == "category":
        codes = series.cat.codes.to_numpy()
        return Column(np.where(codes < 0, np.nan, codes), list(map(str, series.cat.categories)))
    if series.dtype.kind == "M":
        return Column(
            (series.to_numpy() - np.datetime64(0, "D")) / np.timedelta64(1, "D"), date=True
        )
    return Column(series.to_numpy())


def unfinished_runs(table: Table, states: dict[int, NDArray[np.bool_]]) -> NDArray[np.bool_]:
    """The rows that a column of `states` marks as failed or stopped early, with a warning."""
    for column, rows in states.items():
        if rows.any():
            runs = f"{counted(int(rows.sum()), 'run')} that failed or stopped early"
            table.warn(f"left out {runs}, going by {table.label(column)}: {table.places(rows)}")
    return np.asarray(np.any([np.zeros(len(table), bool), *states.values()], axis=0))
