"""Finds numbers such as -999 that may stand for a missing value."""

from typing import Literal, NamedTuple

import numpy as np

from distill.backends.ops import Floats
from distill.records import counted

_FAR = 3  # Times the range of the other values: no tail of theirs reaches so far.
_MANY_VALUES = 10  # With more, a lone negative number is no coded setting such as -1, 0, 1.
_NINES = [float("9" * n + tail) for n in range(2, 10) for tail in ("", ".9", ".99", ".999")]
_SURE = [-value for value in (9.99, 9.999, *_NINES)]
_SMALL = (-1.0, -9.0)
_OTHERS = (-0.99, -0.999, 9.99, 9.999, -777, -888, -7777, -8888, -32768, 32767, 65535)
_WRITTEN = [*_SURE, *_NINES, *_SMALL, *_OTHERS]
# A column of float32 holds -9.99 only as its nearest number.
_CODES = {float(np.float32(code)): code for code in _WRITTEN} | {code: code for code in _WRITTEN}

Certainty = Literal["sure", "ambiguous", "possible"]


class Code(NamedTuple):
    """A suspected code. A sure one is missing, an ambiguous one refused, a possible one doubted."""

    value: float
    rows: int
    certainty: Certainty

    def __str__(self) -> str:
        return (
            f"{self.value:.9g}, in {counted(self.rows, 'row')}, lies apart from the other values "
            "like a code for a missing value"
        )


def suspected_codes(values: Floats, known: Floats | None = None) -> list[Code]:
    """The usual codes that lie apart from the other `values` and from `known` real ones."""
    ends = (np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf))
    if not any(end in _CODES for end in ends):
        return []
    coded = np.isin(values, list(_CODES))
    real = values[~coded] if known is None else np.concatenate([values[~coded], known])
    real = np.unique(real[~np.isnan(real)])
    found = zip(*np.unique(values[coded], return_counts=True), strict=True)
    return [
        Code(float(value), int(rows), certainty)
        for value, rows in found
        if (certainty := _certainty(_CODES[value], rows > 1, real))
    ]


def is_code_here(code: float, real: Floats | None) -> bool:
    """Whether a code from the training table is one in a column that has these `real` values."""
    return real is None or not real.min() <= code <= real.max()


def _certainty(code: float, repeated: bool, real: Floats) -> Certainty | None:
    """How surely `code` is one, given the column's `real` values, distinct and sorted."""
    large = code <= -99 or code >= 999
    if len(real) < (2 if large else 3):
        return None
    gap, span = max(real[0] - code, code - real[-1]), real[-1] - real[0]
    far, only_negative = gap > _FAR * span, code < 0 <= real[0]
    if code in _SURE and (far or (only_negative and large)):
        return "sure"
    if code in _SMALL:
        apart = only_negative and gap > np.diff(real).max() and len(real) > _MANY_VALUES
        if apart and repeated:
            return "ambiguous" if far else "possible"
        return None
    # A yield of 99 among small ones, or one correlation of -0.99, is an ordinary measurement.
    if (far and (large or repeated)) or (only_negative and (large or repeated)):
        return "ambiguous"
    return "possible" if large and repeated and gap > span / 2 else None
