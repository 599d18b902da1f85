"""Recognises and parses dates in the formats that people write them in."""

import re

import numpy as np
import pandas as pd

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[.]?"
_CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)? ?(?:z|utc|gmt|[+-]\d\d(?::?\d\d)?)?"
_DAYS = (
    r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}",
    r"\d{1,2}[-/]\d{1,2}[-/](?:\d{4}|\d\d)",
    r"\d{1,2}[.]\d{1,2}[.]\d{4}|\d\d[.]\d\d[.]\d\d",
    r"(?:1[6-9]|2[01])\d\d[-/](?:0[1-9]|1[0-2])|(?:0?[1-9]|1[0-2])/(?:1[6-9]|2[01])\d\d",
    rf"(?:[a-z]+,? )?(?:\d{{1,2}}[.]?[- /]?)?{_MONTH}[- /]?(?:\d{{1,2}},? )?(?:\d{{4}}|\d\d)",
    # No format below reads these. They count as dates so that the refusal can say what is wrong.
    r"\d{4}[- ]?[qw]\d\d?|q[1-4][- /]?\d{4}|\d{1,2}[.]? [^\W\d]{3,9}[.]? \d{4}",
)
_DATE = re.compile(rf"(?:{'|'.join(_DAYS)})(?:(?:t|,? +){_CLOCK})?|{_CLOCK}", re.IGNORECASE)
_DAY_AND_CLOCK = rf"(?is)^(?P<day>.*?)(?: +(?P<clock>{_CLOCK}))?$"
_MAX_LENGTH = 60  # No date is longer, even with its weekday, month and zone written out.
_YYYYMMDD_RANGE = (1600_01_01, 2199_12_31)  # Other numbers of eight digits are more likely codes.

_DAY_FORMATS = (
    *("%Y/%m/%d", "%Y.%m.%d", "%Y/%m", "%m/%Y", "%d.%m.%Y", "%d.%m.%y"),
    *("%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y", "%d-%m-%y", "%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y"),
    *("%m-%d-%y", "%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y", "%b %d, %Y", "%b %d %Y"),
    *("%d %B %Y", "%d-%B-%Y", "%d-%B-%y", "%d%B%Y", "%B %d, %Y", "%B %d %Y", "%b %Y", "%B %Y"),
    *("%b-%Y", "%b-%y", "%a, %d %b %Y", "%A, %B %d, %Y", "%A, %d %B %Y"),
)


def is_date(cell: str) -> bool:
    """Return whether `cell` looks like a date or a time of day."""
    return len(cell) < _MAX_LENGTH and bool(_DATE.fullmatch(cell))


def parse_dates(text: pd.Series) -> list[pd.Series]:
    """Return the ways to parse `text` as UTC times that succeed for the most cells.

    Each has NaT where a cell does not parse. There are two if day and month could be swapped, and
    none if the first date is in no known format.
    """
    first = next(filter(is_date, text))
    if _parse(pd.Series([first]), "ISO8601").notna().all():
        # A bare year among dates is more likely a mistake than the first of January.
        found = [_parse(text.where(text.str.len() >= len("2000-01")), "ISO8601")]
    else:
        parts = text.str.extract(_DAY_AND_CLOCK)
        clocks = "1970-01-01 " + parts["clock"].fillna("00:00")  # Spreadsheets omit midnight.
        times = _parse(clocks, "ISO8601")
        for date_format in ("%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p"):
            times = times.fillna(_parse(clocks[times.isna()], date_format))
        day = parts["day"][text == first]
        fitting = [
            date_format for date_format in _DAY_FORMATS if _parse(day, date_format).notna().all()
        ]
        found = [
            _parse(parts["day"], date_format) + (times - np.datetime64(0, "D"))
            for date_format in fitting
        ]
    most = max((times.count() for times in found), default=0)
    best = [times for times in found if times.count() == most]
    return best[:1] + [times for times in best[1:] if not times.equals(best[0])]


def from_yyyymmdd(numbers: pd.Series) -> pd.Series | None:
    """Return numbers such as 20240131 as dates, or None unless all of them are such dates."""
    known = numbers.dropna()
    if numbers.dtype != np.float64 or known.empty or not known.between(*_YYYYMMDD_RANGE).all():
        return None
    times = _parse(known.astype("int64").astype("str"), "%Y%m%d")
    return times.reindex(numbers.index) if (times.notna() & (known % 1 == 0)).all() else None


def _parse(text: pd.Series, date_format: str) -> pd.Series:
    """Parse `text` with one `strptime` format, giving NaT where a cell does not fit it."""
    # pandas would read the words "now" and "today" under any format.
    text = text.where(text.str.contains("[0-9]", na=False))
    times = pd.to_datetime(text, format=date_format, errors="coerce", utc=True)
    return times.dt.tz_localize(None).astype("datetime64[us]")
