"""Tells from their digits how coarsely rows were rounded, and so how far they may miss a sum."""

import numpy as np

from distill.backends.ops import Floats

# A design's settings, such as -1, 0 and 1, have few digits and are exact all the same. So rounding
# is taken to move a value by at most this share of its input's range.
MOST_ROUNDING = 0.02

_MOST_DIGITS = 7  # A value with more significant digits is taken to be as good as float32.
_VALUES_READ = 3  # This many values all end in a zero in one column of a thousand.
_FLOAT32 = float(np.finfo(np.float32).eps)
# Later rows may miss a sum by this many times as much as the rows so far do.
_HEADROOM = 2


def rounding_errors(x: Floats, width: Floats) -> Floats:
    """Return half a unit of each value's last digit, for inputs whose range is `width`.

    Zeros before the decimal point count as digits, and 0 itself is exact.
    """
    size = np.abs(x).clip(1e-100)
    errors, leading = _FLOAT32 * size, np.floor(np.log10(size))
    for digits in range(_MOST_DIGITS, 0, -1):
        unit = 10.0 ** np.minimum(leading + 1 - digits, 0)
        fits = np.abs(size - unit * np.round(size / unit)) <= _FLOAT32 * size / 2
        errors = np.where(fits, np.maximum(unit / 2, errors), errors)
    return np.asarray(np.minimum(errors, MOST_ROUNDING * width))


def column_errors(x: Floats) -> Floats:
    """Return the greatest rounding error in each column of `x`, none of which is constant.

    It is that of the largest values, in case they were rounded to significant figures. One value
    may end in zeros, so the finest of a few counts.
    """
    largest = (np.unique(np.abs(column[column != 0]))[-_VALUES_READ:] for column in x.T)
    return np.array(
        [rounding_errors(*one).min() for one in zip(largest, np.ptp(x, axis=0), strict=True)]
    )


def allowance(misses: Floats, most: Floats | float) -> float:
    """Return how far later rows may miss a constraint, if rounding explains up to `most`."""
    return float(np.maximum(misses, np.minimum(_HEADROOM * misses, most)).max(initial=0))
