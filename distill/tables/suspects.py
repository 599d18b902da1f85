"""Spot what reads well but is not data: identifiers, free text, codes for missing, and totals."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from distill.data import identifiers as names
from distill.data.identifiers import is_identifier_name, is_notes_name, words
from distill.records import brief

_FEWEST_ROWS = 3  # Fewer values show no pattern.
_FEWEST_OF_A_RUN = 6  # Fewer count up or add up by chance, as 1, 2, 3 does.
_MANY_VALUES = 10  # From here on, a pattern in all of a column's values is hardly chance.
_MANY_LEVELS, _RARE = 20, 2  # So many levels, most in so few rows, teach a model little.
_WORDS_OF_PROSE = 4  # A level has fewer, as in "grey cast iron".
_SPAN_OF_A_COUNT, _SPAN_OF_A_SUBSET = 1.25, 3  # Per row: an index has gaps where rows were removed.
_LEAST_SERIAL = 100_000  # Shorter whole numbers of one length are more often measurements.
_FAR = 3  # Times the range of the other values: no tail of theirs reaches so far.
_PLAIN_CODE = -99  # From here down, nines among positive values are a code even once.
_ROUNDING = 1e-4  # Of a total that was saved with fewer digits than its terms.
_NINES = re.compile(r"9{2,}(\.9+)?|[09]\.99+")


class Suspicion(NamedTuple):
    """Why a column may be no input, and whether that is sure enough to leave it out."""

    reason: str
    sure: bool


_NAMED = Suspicion("is named like an identifier", sure=False)


def suspicion(name: str | None, values: pd.Series) -> Suspicion | None:
    """What speaks against `values` as an input. `name` is "" if unnamed, None without a header."""
    known = values.dropna() if values.hasnans else values
    if known.empty:
        return Suspicion("is empty", sure=True)
    if len(known) < len(values) / 2 and (name == "" or values.dtype == "category"):
        return Suspicion("is mostly empty", sure=True)
    found = None
    if values.dtype == "category":
        found = _of_text(name or "", known)
    elif values.dtype == np.float64 and known.round().equals(known):
        found = _of_integers(name, known)
    return found or (Suspicion("has no name", sure=False) if name == "" else None)


def missing_code(values: pd.Series) -> tuple[float, bool] | None:
    """A value such as -999 that lies apart from all others, and whether it is surely a code."""
    for value in (values.min(), values.max()) if values.dtype == np.float64 else ():
        nines = bool(_NINES.fullmatch(f"{abs(value):.12g}"))
        if not nines and value not in (-1, -9):
            continue
        rest = values[values.notna() & (values != value)]
        if rest.nunique() < _FEWEST_ROWS:
            continue
        low, high = rest.min(), rest.max()
        far = max(low - value, value - high) > _FAR * (high - low)
        only_negative = value < 0 <= low
        repeated = (values == value).sum() > 1
        if nines and value < 0 and (far or (only_negative and (repeated or value <= _PLAIN_CODE))):
            return float(value), True
        if far or (only_negative and repeated and rest.nunique() > _MANY_VALUES):
            return float(value), False
    return None


def ends_in_total(columns: Iterable[pd.Series]) -> bool:
    """Whether the last row, though it has no label, is the sum of the others in every column."""
    numbers = [values for values in columns if values.dtype == np.float64]
    if len(numbers) < 2 or len(numbers[0]) < _FEWEST_OF_A_RUN:
        return False
    last = np.array([values.iloc[-1] for values in numbers])
    sums = np.array([values.iloc[:-1].sum() for values in numbers])
    # The centre point of a symmetric design is a sum too, of 0.
    return bool(np.allclose(last, sums, rtol=_ROUNDING, atol=0) and last.all())


def _of_text(name: str, known: pd.Series) -> Suspicion | None:
    counts = known.value_counts().loc[lambda counts: counts > 0]
    levels, rows = len(counts), len(known)
    varied = f"has {levels:,} different values in {rows:,} rows, like an identifier or free text"
    if names.has_identifier_levels(levels, rows):
        return Suspicion(varied, sure=True)
    prose = np.mean([len(level.split()) for level in counts.index]) >= _WORDS_OF_PROSE
    if prose or is_notes_name(name):
        reason = f"looks like free text, such as {brief(known.iloc[0])}"
        return Suspicion(reason, sure=is_notes_name(name))
    if levels == rows >= _FEWEST_ROWS:
        return Suspicion(varied, sure=not name or is_identifier_name(name))
    if levels > _MANY_LEVELS and counts.median() <= _RARE:
        return Suspicion(varied, sure=False)
    return _NAMED if is_identifier_name(name) else None


def _of_integers(name: str | None, known: pd.Series) -> Suspicion | None:
    said = words(name or "")
    is_id = is_identifier_name(name or "")
    is_counter = bool(said) and set(said) <= names.NUMBERING | names.NUMBERED
    distinct = len(known) > 1 and known.is_unique
    low, high = known.min(), known.max()
    counting = distinct and high - low < _SPAN_OF_A_COUNT * len(known)
    if (distinct and (is_id or name == "")) or (counting and is_counter):
        return Suspicion("numbers the rows, like an index or an identifier", sure=True)
    if is_id or is_counter:
        return _NAMED
    if not distinct or len(known) < _FEWEST_ROWS or names.is_time_name(name or ""):
        return None
    if counting and (len(known) >= _FEWEST_OF_A_RUN or low in (0, 1)):
        return Suspicion(f"counts from {low:.0f} to {high:.0f}, like an index", sure=False)
    same_length = low >= _LEAST_SERIAL and len(f"{low:.0f}") == len(f"{high:.0f}")
    close = high - low < _SPAN_OF_A_SUBSET * len(known)
    ascending = close and known.is_monotonic_increasing and known.diff().min() == 1
    numbering = names.NUMBERING & set(said[-1:])
    if len(known) >= _MANY_VALUES and (ascending or same_length or numbering):
        return Suspicion("has another whole number in every row, like an identifier", sure=False)
    return None
