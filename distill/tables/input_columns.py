"""Reads the columns that are a new model's inputs, and finds their dates and their levels."""

from typing import Any

import numpy as np
import pandas as pd

from distill import limits
from distill.data import dates
from distill.data.headings import mentions
from distill.data.spellings import find_number_spelt_twice, merge_spellings, strip_text_guard
from distill.errors import InvalidInput
from distill.records import brief
from distill.tables.column_parser import ColumnParser
from distill.tables.date_formats import from_yyyymmdd
from distill.tables.numerals import is_numeral
from distill.tables.roles import Roles
from distill.tables.typed import TypedTable

_EXACT_DIGITS = 15  # float64 holds every whole number of this many digits exactly.
_CODE_NAMES = {"version", "release", "revision", "lot", "batch", "grade", "code"}


class InputColumns:
    """Reads one input at a time, and collects what the dataset must know about it.

    Attributes:
        levels: the levels of each categorical input, by its position. Rows without a result count
            too, so that a plan that is partly run declares all of its levels.
        serial_dates: the positions of the inputs that held a spreadsheet's day numbers.
    """

    def __init__(self, typed: TypedTable, roles: Roles) -> None:
        self._typed = typed
        self._roles = roles
        self.levels: dict[int, list[Any]] = {}
        self.serial_dates: list[int] = []

    def read(self, column: int) -> pd.Series:
        """Return the input at position `column` as numbers, dates or a categorical."""
        parser = self._typed.parser(column)
        is_kept = column in self._roles["keep"]
        if column in self._roles["categorical"]:
            series = _categorical(parser)
        else:
            series = self._typed.series(column)
        if series.dtype == "category":
            return self._collect_levels(parser, series, is_kept)
        if is_kept or series.dtype != np.float64:
            return series
        _require_distinct_numbers(parser)
        return self._convert_dates(parser, series)

    def _convert_dates(self, parser: ColumnParser, series: pd.Series) -> pd.Series:
        """Convert the numbers in a column that is named like a date, if all of them are dates."""
        name = parser.table.names[parser.column]
        if not dates.is_date_name(name) or parser.column in self._roles["log"]:
            return series
        if (times := from_yyyymmdd(series)) is not None:
            parser.warn(f"read numbers such as {series.max():.0f} as dates")
            return times
        if not dates.are_serials(known := series.dropna().to_numpy()):
            return series
        parser.warn(dates.serials_warning(known))
        self.serial_dates.append(parser.column)
        return pd.Series(dates.from_serials(series.to_numpy()))

    def _collect_levels(self, parser: ColumnParser, series: pd.Series, is_kept: bool) -> pd.Series:
        """Record the column's levels, and return it with one spelling for each of them."""
        series = series.cat.remove_unused_categories()
        levels = series.cat.categories.tolist()
        limits.require(
            len(levels), limits.LEVELS, f"levels of {parser.label}", "List it in `ignore`."
        )
        if all(isinstance(level, str) for level in levels):
            level_of = dict(zip(levels, levels, strict=True))
            if not is_kept:
                level_of, warnings = merge_spellings(series.value_counts().to_dict(), parser.label)
                parser.table.warnings += tuple(warnings)
            spelled = [strip_text_guard(level_of[level]) for level in levels]
            levels = list(dict.fromkeys(spelled if series.cat.ordered else sorted(spelled)))
            # The code -1, for a missing value, finds the appended -1.
            codes = np.array([*map(levels.index, spelled), -1])[series.cat.codes]
            series = pd.Series(pd.Categorical.from_codes(codes, levels))
        self.levels[parser.column] = [
            int(level) if isinstance(level, float) and level.is_integer() else level
            for level in levels
        ]
        return series


def _categorical(parser: ColumnParser) -> pd.Series:
    """Return a column that is listed in `categorical` as a pandas categorical.

    If all of its levels are numbers, they are compared by value, so that 1 and 1.0 are one level.
    """
    series = parser.levels()
    codes = series.cat.categories
    limits.require(len(codes), limits.LEVELS, f"levels of {parser.label}")
    if (
        series.cat.ordered
        or not all(map(_is_plain_number, codes))
        or find_number_spelt_twice(codes)
    ):
        return series
    return parser.read().astype("category")


def _is_plain_number(level: Any) -> bool:
    """Return whether `level` is text that loses nothing as a number. "007" loses zeros."""
    is_short = isinstance(level, str) and len(level) <= _EXACT_DIGITS
    return is_short and is_numeral(level) and not (level[0] == "0" and level[1:2].isdigit())


def _require_distinct_numbers(parser: ColumnParser) -> None:
    """Raise if the column has texts such as "1.1" and "1.10", which may be two versions or lots.

    This applies where the file's own types say that the cells are text, or where the column is
    named like a code. Elsewhere every number is stored as text, and the two are one measurement.
    """
    table = parser.table
    is_code = mentions(table.names[parser.column], _CODE_NAMES)
    if not (parser.is_text and (table.has_types or is_code)):
        return
    if pair := find_number_spelt_twice(parser.levels().cat.categories[: limits.LEVELS]):
        raise InvalidInput(
            f"{parser.label}: the texts {brief(pair[0])} and {brief(pair[1])} spell one number; "
            "list the column in `categorical` if they are two levels, or else in `keep`"
        )
