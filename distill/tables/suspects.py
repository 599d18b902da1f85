"""Spot what reads well but is not data: identifiers, free text, and codes for a missing value."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from distill.data.dataset import looks_like_identifier
from distill.records import brief
from distill.tables.names import words

_FEWEST_ROWS = 3
_WORDS_OF_PROSE = 4
_ID_WORDS = {"id", "uid", "uuid", "guid", "identifier", "serial", "key", "idx", "#"}
_COUNTER_WORDS = {"index", "no", "nr", "num", "number", "row", "rownames", "unnamed", "sno", "code"}
_COUNTED_THINGS = {"run", "sample", "trial", "obs", "observation", "record", "case", "experiment"}
_NOTE_WORDS = {"note", "notes", "comment", "comments", "remark", "remarks", "description"}
_TIME_WORDS = {
    *("t", "time", "timestamp", "timestep", "step", "date", "year", "yr", "month", "week", "day"),
    *("hour", "minute", "second", "epoch", "iteration", "cycle", "period", "age"),
}
_NINES = re.compile(r"9{2,}(\.9+)?|[09]\.99+")


class Suspicion(NamedTuple):
    """Why a column may be no input, and whether that is sure enough to leave it out."""

    reason: str
    sure: bool


def suspicion(name: str | None, values: pd.Series) -> Suspicion | None:
    """What speaks against `values` as an input. `name` is "" if unnamed, None without a header."""
    known = values.dropna()
    if known.empty:
        return Suspicion("is empty", sure=True)
    sparse = len(known) < len(values) / 2
    if sparse and (name == "" or values.dtype == "category"):
        return Suspicion("is mostly empty", sure=True)
    if values.dtype == "category":
        return _of_text(name or "", known)
    if values.dtype == np.float64 and (known % 1 == 0).all():
        return _of_integers(name, known)
    return Suspicion("has no name", sure=False) if name == "" else None


def _of_text(name: str, known: pd.Series) -> Suspicion | None:
    counts = known.value_counts()
    counts = counts[counts > 0]
    example, rows = brief(known.iloc[0]), len(known)
    unique = len(counts) == rows >= _FEWEST_ROWS
    named = bool(set(words(name)) & (_ID_WORDS | _NOTE_WORDS | {"name"})) or not name
    reason = (
        f"has {len(counts):,} different values in {rows:,} rows, like an identifier or free text"
    )
    if looks_like_identifier(len(counts), rows) or unique:
        return Suspicion(reason, sure=named or looks_like_identifier(len(counts), rows))
    prose = np.mean([len(str(level).split()) for level in counts.index[:1000]]) >= _WORDS_OF_PROSE
    if (noted := bool(set(words(name)) & _NOTE_WORDS)) or prose:
        return Suspicion(f"looks like free text, such as {example}", sure=noted)
    if set(words(name)) & _ID_WORDS or (len(counts) > 20 and counts.median() <= 2):
        return Suspicion(reason, sure=False)
    return None


def _of_integers(name: str | None, known: pd.Series) -> Suspicion | None:
    said = [word for word in words(name or "") if not word.isdigit()]
    is_id = bool(said) and (said[-1] in _ID_WORDS or said[0] == "id")
    is_counter = name == "" or (bool(said) and set(said) <= _COUNTER_WORDS | _COUNTED_THINGS)
    if len(known) < 2 or not known.is_unique:
        if is_id or is_counter:
            return Suspicion("is named like an identifier" if name else "has no name", sure=False)
        return None
    if is_id or is_counter:
        return Suspicion("numbers the rows, like an index or an identifier", sure=True)
    if {word.removesuffix("s") for word in said} & _TIME_WORDS or len(known) < _FEWEST_ROWS:
        return None
    low, high = known.min(), known.max()
    if high - low < 1.25 * len(known) and (len(known) > 5 or low <= 1):
        return Suspicion(f"counts from {low:.0f} to {high:.0f}, like an index", sure=False)
    coded = bool(said) and said[-1] in _COUNTER_WORDS
    if coded or (low >= 1e5 and len(f"{low:.0f}") == len(f"{high:.0f}") and len(known) >= 10):
        return Suspicion("has another whole number in every row, like an identifier", sure=False)
    return None


class Code(NamedTuple):
    """A number that seems to stand for "missing"."""

    value: float
    sure: bool


def missing_code(values: pd.Series) -> Code | None:
    """A value such as -999 that lies apart from all others in the column."""
    for value in (values.min(), values.max()):
        nines = bool(_NINES.fullmatch(f"{abs(value):.12g}"))
        if not nines and value not in (-1, -9):
            continue
        rest = values[values.notna() & (values != value)]
        if rest.nunique() < 3:
            continue
        low, high = rest.min(), rest.max()
        far = max(low - value, value - high) > 3 * (high - low)
        only_negative = value < 0 <= low
        repeated = (values == value).sum() > 1
        if nines and value < 0 and (far or (only_negative and (repeated or value <= -99))):
            return Code(float(value), sure=True)
        if far or (only_negative and repeated and rest.nunique() > 10):
            return Code(float(value), sure=False)
    return None
