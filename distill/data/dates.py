"""Converts dates to days since 1970-01-01 UTC, which is how a model encodes them.

A "serial" is a spreadsheet's day number, which counts from 1899-12-30.
"""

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
_SECONDS_PER_DAY = datetime.timedelta(days=1).total_seconds()
_ISO_DAY = re.compile(r"\s*\d{4}-\d\d-\d\d")
_SERIAL_OF_EPOCH = 25_569  # Spreadsheets count days from 1899-12-30.
_SERIAL_RANGE = (32_000, 55_000)  # These are a spreadsheet's day numbers for 1987 and 2050.
_MIN_SERIAL = 30_000  # As days since 1970, this would be in 2052, which is an unlikely date.
_CALENDAR_DAYS = 700_000  # Python's calendar starts at the year 1, about this long before 1970.
_DATE_DECIMALS = 5  # Days in float64 hold no more decimals of a second than this.


def is_date(value: Any) -> bool:
    """Return whether `value` is a date, or is ISO 8601 text that can be nothing else."""
    if isinstance(value, str):
        return bool(_ISO_DAY.match(value)) and _from_text(value) is not None
    return isinstance(value, datetime.date | np.datetime64)


def days(column: NDArray[Any], field: str, *, serial: bool = False) -> Floats:
    """Convert dates, their ISO 8601 text, or numbers of days to days since 1970.

    A time without a zone is in UTC. With `serial`, a number from 30,000 up is a spreadsheet's day
    number.
    """
    if column.dtype.kind == "M":
        return floats(_days_since_epoch(column), field)
    is_serial: Any = serial
    if column.dtype.kind == "O":
        is_serial = serial and np.array([is_number(value) for value in column], bool)
        column = np.array([_cell_to_days(value, row, field) for row, value in enumerate(column)])
    values = floats(column, field)
    return np.where(is_serial & (values >= _MIN_SERIAL), values - _SERIAL_OF_EPOCH, values)


def as_date(days: float, timespec: str = "auto") -> str:
    """Format days since 1970 in ISO 8601, or as a number if the calendar does not reach so far."""
    if abs(days) > _CALENDAR_DAYS:
        return f"{days:.10g}"
    moment = _EPOCH + datetime.timedelta(seconds=round(days * _SECONDS_PER_DAY, _DATE_DECIMALS))
    return moment.replace(tzinfo=None).isoformat(timespec=timespec).removesuffix("T00:00:00")


def is_date_name(heading: str) -> bool:
    return mentions(heading, {"date", "day", "datum", "datetime", "timestamp"})


def are_serials(values: Floats) -> bool:
    """Return whether all `values` could be a spreadsheet's day numbers, such as 45294."""
    return bool(len(values) and ((values >= _SERIAL_RANGE[0]) & (values <= _SERIAL_RANGE[1])).all())


def from_serials(values: Floats) -> NDArray[np.datetime64]:
    """Convert a spreadsheet's day numbers to times, with NaT for NaN."""
    microseconds = np.round((values - _SERIAL_OF_EPOCH) * _SECONDS_PER_DAY * 1e6)
    return np.asarray(np.datetime64(0, "us") + microseconds.astype("timedelta64[us]"))


def serials_warning(values: Floats) -> str:
    """Return the warning that `values` were read as a spreadsheet's day numbers."""
    day = from_serials(values[:1])[0].astype("datetime64[D]")
    return (
        f"read a spreadsheet's day numbers as dates, such as {values[0]:g} as {day}; list the "
        "column in `keep` if they are plain numbers"
    )


def nearest_days(values: Floats, low: float, high: float) -> Floats:
    """Convert the numbers given for a date input to days since 1970.

    The input's known dates run from `low` to `high`. A number is taken as a spreadsheet's day
    number if that brings it nearer to this range.
    """
    shifted = values - _SERIAL_OF_EPOCH
    as_days, as_serial = (np.abs(v - np.clip(v, low, high)) for v in (values, shifted))
    return np.where(as_serial < as_days, shifted, values)


def _days_since_epoch(times: Any) -> Any:
    return (times - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")


def _cell_to_days(value: Any, row: int, field: str) -> float:
    if is_missing(value):
        return np.nan
    if is_number(value):
        return float(value)
    if isinstance(value, np.datetime64):
        return float(_days_since_epoch(value))
    date = _from_text(value) if isinstance(value, str) else value
    if isinstance(date, datetime.datetime):
        aware = date if date.tzinfo else date.replace(tzinfo=datetime.UTC)
        return (aware - _EPOCH).total_seconds() / _SECONDS_PER_DAY
    if isinstance(date, datetime.date):
        return (date - _EPOCH.date()).days
    raise InvalidInput(
        f"{field}[{row}]: expected a date such as 2024-01-31 or 2024-01-31T14:30, or a number of "
        f"days since 1970-01-01, got {brief(value)}"
    )


def _from_text(text: str) -> datetime.datetime | None:
    text = text.strip()
    if len(text) == len("2024-01"):  # A month stands for its first day.
        text += "-01"
    try:
        return datetime.datetime.fromisoformat(text)
    except ValueError:
        return None
