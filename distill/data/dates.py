"""Dates as days since 1970-01-01 UTC."""

import datetime
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats
from distill.data.numbers import floats, is_missing, is_number
from distill.errors import InvalidInput
from distill.records import brief

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_DAY = datetime.timedelta(days=1).total_seconds()
_ISO_DAY = re.compile(r"\s*\d{4}-\d\d-\d\d")


def is_date(value: Any) -> bool:
    """Whether `value` is a date, or text that can be nothing else."""
    if isinstance(value, str):
        return bool(_ISO_DAY.match(value)) and _from_text(value) is not None
    return isinstance(value, datetime.date | np.datetime64)


def days(column: NDArray[Any], field: str) -> Floats:
    """Dates, their ISO 8601 text, or numbers of days. A time without a zone is in UTC."""
    if column.dtype.kind == "M":
        column = _elapsed(column)
    elif column.dtype.kind == "O":
        column = np.array([_days(value, row, field) for row, value in enumerate(column)])
    return floats(column, field)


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
