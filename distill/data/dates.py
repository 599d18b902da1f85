"""Dates as days since 1970-01-01 UTC."""

import datetime
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats
from distill.data.headings import mentions
from distill.data.numbers import floats, is_missing, is_number
from distill.errors import InvalidInput
from distill.records import brief

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_DAY = datetime.timedelta(days=1).total_seconds()
_ISO_DAY = re.compile(r"\s*\d{4}-\d\d-\d\d")
_SERIAL_OF_EPOCH = 25_569  # Spreadsheets count days from 1899-12-30.
_SERIALS = (32_000, 55_000)  # From 1987 to 2050.
_LEAST_SERIAL = 30_000  # As days since 1970, this is in 2052, after all of those.


def is_date(value: Any) -> bool:
    """Whether `value` is a date, or text that can be nothing else."""
    if isinstance(value, str):
        return bool(_ISO_DAY.match(value)) and _from_text(value) is not None
    return isinstance(value, datetime.date | np.datetime64)


def days(column: NDArray[Any], field: str, *, serial: bool = False) -> Floats:
    """Dates, their ISO 8601 text, or numbers of days. A time without a zone is in UTC.

    With `serial`, a number from 30,000 up is a spreadsheet's day number.
    """
    if column.dtype.kind == "M":
        return floats(_elapsed(column), field)
    is_serial: Any = serial
    if column.dtype.kind == "O":
        is_serial = serial and np.array([is_number(value) for value in column], bool)
        column = np.array([_days(value, row, field) for row, value in enumerate(column)])
    values = floats(column, field)
    return np.where(is_serial & (values >= _LEAST_SERIAL), values - _SERIAL_OF_EPOCH, values)


def is_date_name(heading: str) -> bool:
    return mentions(heading, {"date", "day", "datum", "datetime", "timestamp"})


def are_serials(values: Floats) -> bool:
    """Whether all `values` could be a spreadsheet's day numbers, as 45294 is for 2024-01-03."""
    return bool(len(values) and ((values >= _SERIALS[0]) & (values <= _SERIALS[1])).all())


def from_serials(values: Floats) -> NDArray[np.datetime64]:
    """A spreadsheet's day numbers as times, with NaT for NaN."""
    microseconds = np.round((values - _SERIAL_OF_EPOCH) * _DAY * 1e6)
    return np.asarray(np.datetime64(0, "us") + microseconds.astype("timedelta64[us]"))


def serials_warning(values: Floats) -> str:
    day = from_serials(values[:1])[0].astype("datetime64[D]")
    return (
        f"read a spreadsheet's day numbers as dates, such as {values[0]:g} as {day}; list the "
        "column in `keep` if they are plain numbers"
    )


def nearest_days(values: Floats, low: float, high: float) -> Floats:
    """Numbers given for a date input whose days since 1970 run from `low` to `high`, as such days.

    A number is a spreadsheet's day number if it lies outside that range, and nearer to it as one.
    """
    shifted = values - _SERIAL_OF_EPOCH
    as_days, as_serial = (np.abs(v - np.clip(v, low, high)) for v in (values, shifted))
    return np.where(as_serial < as_days, shifted, values)


def _elapsed(times: Any) -> Any:
    return (times - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")


def _days(value: Any, row: int, field: str) -> float:
    if is_missing(value):
        return np.nan
    if is_number(value):
        return float(value)
    if isinstance(value, np.datetime64):
        return float(_elapsed(value))
    date = _from_text(value) if isinstance(value, str) else value
    if isinstance(date, datetime.datetime):
        aware = date if date.tzinfo else date.replace(tzinfo=datetime.UTC)
        return (aware - _EPOCH).total_seconds() / _DAY
    if isinstance(date, datetime.date):
        return (date - _EPOCH.date()).days
    raise InvalidInput(
        f"{field}[{row}]: expected a date such as 2024-01-31 or 2024-01-31T14:30, or a number of "
        f"days since 1970-01-01, got {brief(value)}"
    )


def _from_text(text: str) -> datetime.datetime | None:
    text = text.strip()
    try:
        return datetime.datetime.fromisoformat(text + "-01" * (len(text) == len("2024-01")))
    except ValueError:
        return None
