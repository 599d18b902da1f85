"""Finds missing-value codes: numbers such as -999 that stand in for a missing value."""

from typing import Literal, NamedTuple

import numpy as np

from distill.backends.ops import Floats
from distill.records import counted

_FAR = 3  # A value is far from the others if the gap is over this many times their range.
# In a column with more distinct values than this, a lone -1 is not a coded setting as in -1, 0, 1.
_MANY_VALUES = 10
_NINES = [float("9" * n + tail) for n in range(2, 10) for tail in ("", ".9", ".99", ".999")]
_NEGATIVE_NINES = [-value for value in (9.99, 9.999, *_NINES)]
_SMALL_CODES = (-1.0, -9.0)
_OTHER_CODES = (-0.99, -0.999, 9.99, 9.999, -777, -888, -7777, -8888, -32768, 32767, 65535)
_USUAL_CODES = [*_NEGATIVE_NINES, *_NINES, *_SMALL_CODES, *_OTHER_CODES]
# This maps a stored value to its code. A float32 column holds only the number nearest to -9.99.
_CODES = {float(np.float32(code)): code for code in _USUAL_CODES} | {
    code: code for code in _USUAL_CODES
}

Certainty = Literal["sure", "ambiguous", "possible"]


class MissingValueCode(NamedTuple):
    """A suspected missing-value code, and the number of rows that hold it.

    A "sure" code is taken as missing. An "ambiguous" one is refused, and a "possible" one stays a
    number and adds a doubt.
    """

    value: float
    rows: int
    certainty: Certainty

    def __str__(self) -> str:
        return (
            f"{self.value:.9g}, in {counted(self.rows, 'row')}, lies apart from the other values "
            "like a code for a missing value"
        )


def suspected_codes(values: Floats, known: Floats | None = None) -> list[MissingValueCode]:
    """Find the usual codes that lie apart from the other `values` and from `known` real ones."""
    ends = (np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf))
    if not any(end in _CODES for end in ends):  # A code that lies apart is the least or greatest.
        return []
    is_code = np.isin(values, list(_CODES))
    real = values[~is_code] if known is None else np.concatenate([values[~is_code], known])
    real = np.unique(real[~np.isnan(real)])
    found = zip(*np.unique(values[is_code], return_counts=True), strict=True)
    return [
        MissingValueCode(float(value), int(rows), certainty)
        for value, rows in found
        if (certainty := _certainty(_CODES[value], rows > 1, real))
    ]


def is_code_here(code: float, real: Floats | None) -> bool:
    """Return whether a code of the training table lies outside a column's `real` values."""
    return real is None or not real.min() <= code <= real.max()


def _certainty(code: float, repeated: bool, real: Floats) -> Certainty | None:
    """Return how certainly `code` means "missing", or None if it looks like a measurement.

    `real` holds the column's other values, distinct and sorted.
    """
    large = code <= -99 or code >= 999
    if len(real) < (2 if large else 3):
        return None
    gap = max(real[0] - code, code - real[-1])
    span = real[-1] - real[0]
    far = gap > _FAR * span
    only_negative = code < 0 <= real[0]
    if code in _NEGATIVE_NINES and (far or (only_negative and large)):
        return "sure"
    if code in _SMALL_CODES:
        apart = only_negative and gap > np.diff(real).max() and len(real) > _MANY_VALUES
        if apart and repeated:
            return "ambiguous" if far else "possible"
        return None
    # A yield of 99 among small ones, or one correlation of -0.99, is an ordinary measurement.
    if (far or only_negative) and (large or repeated):
        return "ambiguous"
    return "possible" if large and repeated and gap > span / 2 else None
