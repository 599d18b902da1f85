"""Reads the columns that are a new model's inputs: their dates, and their levels."""

from typing import Any

import numpy as np
import pandas as pd

from distill import limits
from distill.data import dates
from distill.data.headings import mentions
from distill.data.spellings import merged_levels, one_number_twice, unguarded
from distill.errors import InvalidInput
from distill.records import brief
from distill.tables.date_formats import from_digits
from distill.tables.numerals import is_numeral
from distill.tables.roles import Roles
from distill.tables.typed import TypedTable
from distill.tables.values import Values

_EXACT_DIGITS = 15  # What float64 holds of any code.
_CODE_NAMES = {"version", "release", "revision", "lot", "batch", "grade", "code"}


class InputColumns:
    """Reads one input at a time, and collects what it finds.

    Attributes:
        levels: those of each categorical input, from all rows, with a result or not.
        serial_dates: the inputs that held a spreadsheet's day numbers.
    """

    def __init__(self, typed: TypedTable, roles: Roles) -> None:
        self._typed, self._roles = typed, roles
        self.levels: dict[int, list[Any]] = {}
        self.serial_dates: list[int] = []

    def read(self, column: int) -> pd.Series:
        values, is_kept = self._typed.values(column), column in self._roles["keep"]
        if column in self._roles["categorical"]:
            series = _categorical(values)
        else:
            series = self._typed.series(column)
        if series.dtype == "category":
            return self._with_levels(values, series, is_kept)
        if is_kept or series.dtype != np.float64:
            return series
        _require_no_codes_as_numbers(values)
        return self._dated(values, series)

    def _dated(self, values: Values, series: pd.Series) -> pd.Series:
        name = values.table.names[values.column]
        if not dates.is_date_name(name) or values.column in self._roles["log"]:
            return series
        if (times := from_digits(series)) is not None:
            values.warn(f"read numbers such as {series.max():.0f} as dates")
            return times
        if not dates.are_serials(known := series.dropna().to_numpy()):
            return series
        values.warn(dates.serials_warning(known))
        self.serial_dates.append(values.column)
        return pd.Series(dates.from_serials(series.to_numpy()))

    def _with_levels(self, values: Values, series: pd.Series, is_kept: bool) -> pd.Series:
        series = series.cat.remove_unused_categories()
        levels = series.cat.categories.tolist()
        limits.require(
            len(levels), limits.LEVELS, f"levels of {values.label}", "List it in `ignore`."
        )
        if all(isinstance(level, str) for level in levels):
            meant = dict(zip(levels, levels, strict=True))
            if not is_kept:
                meant, warnings = merged_levels(series.value_counts().to_dict(), values.label)
                values.table.warnings += tuple(warnings)
            spelled = [unguarded(meant[level]) for level in levels]
            levels = list(dict.fromkeys(spelled if series.cat.ordered else sorted(spelled)))
            codes = np.array([*map(levels.index, spelled), -1])[series.cat.codes]
            series = pd.Series(pd.Categorical.from_codes(codes, levels))
        self.levels[values.column] = [
            int(level) if isinstance(level, float) and level.is_integer() else level
            for level in levels
        ]
        return series


def _categorical(values: Values) -> pd.Series:
    """Codes that are all numbers are levels by value, so that 1 and 1.0 are one level."""
    series = values.levels()
    codes = series.cat.categories
    limits.require(len(codes), limits.LEVELS, f"levels of {values.label}")
    if series.cat.ordered or not all(map(_is_code, codes)) or one_number_twice(codes):
        return series
    return values.read().astype("category")


def _is_code(level: Any) -> bool:
    """Whether `level` is text that loses nothing as a number, unlike "007" or twenty digits."""
    is_short = isinstance(level, str) and len(level) <= _EXACT_DIGITS
    return is_short and is_numeral(level) and not (level[0] == "0" and level[1:2].isdigit())


def _require_no_codes_as_numbers(values: Values) -> None:
    """Refuse "1.1" beside "1.10" where they are text by the file's own types, or by their name.

    In a text file or a sheet every number is text, and there the two are one measurement.
    """
    table = values.table
    is_code = mentions(table.names[values.column], _CODE_NAMES)
    if not (values.is_text and (table.has_types or is_code)):
        return
    if pair := one_number_twice(values.levels().cat.categories[: limits.LEVELS]):
        raise InvalidInput(
            f"{values.label}: the texts {brief(pair[0])} and {brief(pair[1])} spell one number; "
            "list the column in `categorical` if they are two levels, or else in `keep`"
        )
