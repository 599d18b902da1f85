"""Rounds suggestions to the digits that a person can set, for inputs that have no steps.

A program can run 2.3718264 as it is. A person sets 2.37, and the row must then say 2.37 too.
"""

from contextlib import suppress

import numpy as np

from distill.backends.ops import Floats
from distill.domain.lattice import Lattice
from distill.domain.search_space import SearchSpace
from distill.errors import InvalidInput

_LEAST_SETTINGS = 200  # The bounds hold from this many settings to ten times as many.
_LOG_DIGITS = 3  # A `log` input keeps at least this many significant digits.
_DATE_UNITS = np.array([1, 1 / 24, 1 / 1440, 1 / 86400])  # A day, an hour, a minute and a second.
_LEAST_DATES = 30
_TYPED_DIGITS = 6  # A bound with no more digits than this was typed, so it can be set.
_REACH = 4  # To meet the constraints again, an input may move by this many of its settings.
_REFINEMENTS = 3  # Each gives one more digit to a point that rounding spoils.


def rounded(x: Floats, space: SearchSpace, pending: Floats) -> Floats:
    """Round each of the points `x` to a point of `space` that differs from all the others."""
    x = x.copy()
    for i, point in enumerate(x.copy()):
        others = np.vstack([pending, np.delete(x, i, axis=0)])
        for refinement in range(_REFINEMENTS):
            with suppress(InvalidInput):  # No setting nearby meets the constraints.
                near = _nearest(point, space, _resolution(point, space) / 10**refinement)
                if space.contains(near[None])[0] and not (others == near).all(axis=1).any():
                    x[i] = near
                    break
    return x


def _resolution(point: Floats, space: SearchSpace) -> Floats:
    """Return the spacing of each input's settings near `point`, or 0 to leave it as it is."""
    spacing = np.zeros(len(point))
    for i, (item, (low, high)) in enumerate(
        zip(space.domain.inputs.items, space.bounds, strict=True)
    ):
        is_typed_bound = point[i] in (low, high) and point[i] == _to_digits(point[i], _TYPED_DIGITS)
        if space.is_discrete[i] or low == high or is_typed_bound:
            continue
        if item.date:
            spacing[i] = _DATE_UNITS[high - low >= _LEAST_DATES * _DATE_UNITS].max(initial=0)
            continue
        exponent = np.floor(np.log10((high - low) / _LEAST_SETTINGS))
        if i in space.domain.inputs.logs:
            exponent = min(exponent, np.floor(np.log10(point[i])) + 1 - _LOG_DIGITS)
        spacing[i] = 10.0**exponent
    return spacing


def _nearest(point: Floats, space: SearchSpace, spacing: Floats) -> Floats:
    """Return the multiples of `spacing` near `point` that meet the bounds and the constraints."""
    free = spacing > 0
    unit, box = spacing[free], np.column_stack([point, point])
    low, high = space.bounds[free].T / unit
    counts = np.round(point[free] / unit)[:, None] + [-_REACH, _REACH]
    box[free] = counts.clip(np.ceil(low)[:, None], np.floor(high)[:, None]) * unit[:, None]
    near: Floats = Lattice(space.domain, box, spacing).nearest(point[None].copy())[0]
    # A product such as 3 * 0.1 is off in its last digit, and a sum that gives 0 in all of them.
    near[free] = [_to_digits(value, 15) for value in np.round(near[free] / unit) * unit + 0.0]
    return near


def _to_digits(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")
