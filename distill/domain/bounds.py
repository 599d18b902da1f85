"""Reads the bounds that a user states, and completes them from the rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats
from distill.data.inputs import Inputs
from distill.data.numbers import cells
from distill.errors import InvalidInput
from distill.records import brief

# Unstated bounds lie this share of the rows' range beyond it on each side, since new points often
# fall just beyond the outermost rows.
DEFAULT_MARGIN = 0.05
# A gap of this many widths of the known range is more often a slip, such as a wrong unit or a lost
# decimal point, than a real step into new ground.
FAR_WIDTHS = 2.0


def parse_bounds(given: Any, inputs: Inputs, field: str = "bounds") -> Floats:
    """Read a mapping, or a list of `[low, high]` in input order, as d x 2 with NaN if unstated."""
    bounds = np.full((len(inputs), 2), np.nan)
    if given is None:
        return bounds
    single = str(getattr(given, "dtype", "")).endswith("float32")
    if hasattr(given, "lb") and hasattr(given, "ub"):  # This is SciPy's `Bounds`.
        given = np.column_stack([given.lb, given.ub])
        given = given.repeat(len(inputs), axis=0) if len(given) == 1 else given
    if hasattr(given, "tolist"):
        given = (given.T if _is_lows_then_highs(given, len(inputs), field) else given).tolist()
    if len(inputs) == 1 and isinstance(given, list | tuple) and len(given) == 2:
        given = [given]  # A model of one input may be given a bare [low, high].
    if isinstance(given, Mapping):
        pairs = {inputs.position(name, field): pair for name, pair in given.items()}
    elif isinstance(given, list | tuple) and len(given) == len(inputs):
        pairs = dict(enumerate(given))
    else:
        raise InvalidInput(
            f"{field}: expected {{input name: [low, high]}}, or one [low, high] for each of the "
            f"{len(inputs)} inputs, got {brief(given)}"
        )
    for position, pair in pairs.items():
        if pair is None:
            continue
        item = inputs.items[position]
        where = f"{field}[{item.name!r}]"
        if item.levels is not None:
            raise InvalidInput(f"{where}: a categorical input has levels, not bounds; give null")
        ends = cells(pair, where)
        if ends.shape != (2,):
            raise InvalidInput(f"{where}: expected [low, high], got {brief(pair)}")
        stated = np.array([end is not None for end in ends])
        bounds[position, stated] = item.encode(ends[stated], field)
    _require_ordered(bounds, inputs, field)
    return _with_decimals(bounds) if single else bounds


def complete_bounds(stated: Floats, inputs: Inputs, x: Floats) -> Floats:
    """Fill the unstated ends from the range of the rows `x`, widened by the default margin.

    The margin stops at 0, since an amount that is never negative in the rows usually cannot be.
    """
    ends = range_of(x).T
    widened = with_margin(ends, inputs)
    widened = widened.clip(np.where(ends[0] >= 0, 0, -np.inf), np.where(ends[1] <= 0, 0, np.inf))
    # Steps count from the lower bound, so a margin would move every setting off the rows' own.
    widened = np.where([item.step is not None for item in inputs.items], ends, widened)
    # An integer input gets no margin, which could take a count below 0. It is rounded first, since
    # a logarithm and its inverse can turn 4 into 4.000000000000001.
    whole = np.stack([np.floor(ends[0].round(6)), np.ceil(ends[1].round(6))])
    widened = np.where([item.integer for item in inputs.items], whole, widened)
    bounds = np.where(np.isnan(stated), widened.T, stated)
    for position in inputs.categorical:
        bounds[position] = 0, inputs.level_counts[position] - 1
    _require_ordered(bounds, inputs, "bounds", ", and one of them comes from the data; state both")
    return bounds


def range_of(x: Floats) -> Floats:
    """Return the least and the greatest value of each input, d x 2."""
    return np.column_stack([x.min(axis=0), x.max(axis=0)])


def far_outside(x: Floats, known: Floats) -> NDArray[np.bool_]:
    """Mark the values of `x` (N x d) that a wide gap parts from the `known` ranges (d x 2).

    A value that is accepted widens the range for the next, so a series that moves on step by step
    is never marked. An input that has had only one value is judged by the size of that value.
    """
    far = np.zeros(x.shape, bool)
    for i, (low, high) in enumerate(known):
        if low == high == 0:
            continue
        for sign, start, end in ((1, low, high), (-1, -high, -low)):
            values = sign * x[:, i]
            steps = np.append(end, np.sort(values[values > end]))
            widths = np.maximum(steps[:-1] - start, abs(end) if low == high else 0)
            gaps = np.flatnonzero(np.diff(steps) > FAR_WIDTHS * widths)
            if len(gaps):
                far[:, i] |= values > steps[gaps[0]]
    return far


def with_margin(ends: Floats, inputs: Inputs) -> Floats:
    """Widen the 2 x d `ends`, in the logarithm for a `log` input."""
    low, high = inputs.transform(ends)
    margin = DEFAULT_MARGIN * (high - low)
    return np.where(margin > 0, inputs.untransform(np.stack([low - margin, high + margin])), ends)


def _is_lows_then_highs(array: Any, inputs: int, field: str) -> bool:
    """Return whether `array` is laid out as BoTorch's bounds are, 2 x d.

    With two inputs the shape does not tell, so only a tensor is taken for BoTorch's.
    """
    if tuple(getattr(array, "shape", ())) != (2, inputs):
        return False
    if inputs != 2 or not hasattr(array, "detach"):
        return inputs != 2
    (a, b), (c, d) = array.tolist()
    by_rows, by_columns = a < b and c < d, a < c and b < d
    if by_rows == by_columns and b != c:
        raise InvalidInput(
            f"{field}: a 2 x 2 tensor could be a [low, high] for each input, or BoTorch's lows and "
            "then highs. Give a list of [low, high]: from BoTorch's, `bounds.T.tolist()`"
        )
    return bool(by_columns)


def _with_decimals(bounds: Floats) -> Floats:
    """Widen float32 bounds to hold the decimals that were typed: its 0.1 is above float64's."""
    typed = bounds.astype(np.float32).astype(str).astype(np.float64)
    varying = bounds[:, :1] != bounds[:, 1:]
    hull = np.column_stack([np.minimum(bounds, typed)[:, 0], np.maximum(bounds, typed)[:, 1]])
    return np.where(varying, hull, bounds)


def _require_ordered(bounds: Floats, inputs: Inputs, field: str, advice: str = "") -> None:
    for name, (low, high) in zip(inputs.names, bounds, strict=True):
        if low > high:
            raise InvalidInput(f"{field}[{name!r}]: low ({low:g}) is above high ({high:g}){advice}")
