"""Dates as people write them."""

import datetime
import itertools
import re

import pandas as pd

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[.]?"
_CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)? ?(?:z|utc|gmt|[+-]\d\d(?::?\d\d)?)?"
_DAYS = (
    r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}",
    r"\d{1,2}[-/]\d{1,2}[-/](?:\d{4}|\d\d)",
    r"\d{1,2}[.]\d{1,2}[.]\d{4}|\d\d[.]\d\d[.]\d\d",
    r"(?:1[6-9]|2[01])\d\d[-/](?:0[1-9]|1[0-2])|(?:0?[1-9]|1[0-2])/(?:1[6-9]|2[01])\d\d",
    rf"(?:[a-z]+,? )?(?:\d{{1,2}}[.]?[- /]?)?{_MONTH}[- /]?(?:\d{{1,2}},? )?(?:\d{{4}}|\d\d)",
    # Told to be dates, so that they are refused as such, though no format below reads them.
    r"\d{4}[- ]?[qw]\d\d?|q[1-4][- /]?\d{4}|\d{1,2}[.]? [^\W\d]{3,9}[.]? \d{4}",
)
_DATE = re.compile(rf"(?:{'|'.join(_DAYS)})(?:(?:t|,? +){_CLOCK})?|{_CLOCK}", re.IGNORECASE)

_DAY_FORMATS = (
    *("%Y/%m/%d", "%Y.%m.%d", "%Y/%m", "%m/%Y", "%d.%m.%Y", "%d.%m.%y"),
    *(
        f"{a}{s}{b}{s}{y}"
        for a, b in (("%d", "%m"), ("%m", "%d"))
        for s in "/-"
        for y in ("%Y", "%y")
    ),
    *(
        layout.replace("%b", month)
        for layout in ("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y", "%b %d, %Y", "%b %d %Y")
        for month in ("%b", "%B")
    ),
    *("%b %Y", "%B %Y", "%b-%Y", "%b-%y", "%a, %d %b %Y", "%A, %B %d, %Y", "%A, %d %B %Y"),
)
_CLOCK_FORMATS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")


def is_date(cell: str) -> bool:
    """Whether `cell` has the look of a date or a time of day."""
    return len(cell) < 60 and bool(_DATE.fullmatch(cell))


def readings(text: pd.Series) -> list[pd.Series]:
    """The different ways to read the most of `text` as UTC times, NaT where a cell does not read.

    There are two when day and month could be swapped, and none when the first date is unreadable.
    """
    first = next(filter(is_date, text))
    if _read(pd.Series([first]), "ISO8601").notna().all():
        # A bare year among dates is more likely a mistake than the first of January.
        found = [_read(text.where(text.str.len() >= len("2000-01")), "ISO8601")]
    else:
        layouts = itertools.product(_DAY_FORMATS, _CLOCK_FORMATS)
        found = [_with_any_clock(text, *layout) for layout in layouts if _fits(first, *layout)]
    most = max((times.count() for times in found), default=0)
    best = [times for times in found if times.count() == most]
    return best[:1] + [times for times in best[1:] if not times.equals(best[0])]


def from_digits(numbers: pd.Series) -> pd.Series | None:
    """Numbers such as 20240131 as dates, if all of them are."""
    known = numbers.dropna()
    if known.empty or not (known.between(1600_01_01, 2199_12_31) & (known % 1 == 0)).all():
        return None
    times = _read(known.astype("int64").astype("str"), "%Y%m%d")
    return times.reindex(numbers.index) if times.notna().all() else None


def _fits(cell: str, day: str, clock: str) -> bool:
    try:
        datetime.datetime.strptime(cell, day + clock)
    except ValueError:
        return False
    return True


def _with_any_clock(text: pd.Series, day: str, clock: str) -> pd.Series:
    """Spreadsheets leave out the time at midnight, and the seconds when they are zero."""
    times = _read(text, day + clock)
    for other in _CLOCK_FORMATS:
        if other != clock and times.isna().any():
            times = times.fillna(_read(text[times.isna()], day + other))
    return times


def _read(text: pd.Series, layout: str) -> pd.Series:
    # pandas would read the words "now" and "today" under any format.
    text = text.where(text.str.contains("[0-9]", na=False))
    times = pd.to_datetime(text, format=layout, errors="coerce", utc=True)
    return times.dt.tz_localize(None).astype("datetime64[us]")
