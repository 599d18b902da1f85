"""Chooses the points and the lines at which the page shows a model. All are in the user's units."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats
from distill.domain.domain import Domain
from distill.domain.lattice import Lattice
from distill.domain.search_space import SearchSpace
from distill.errors import InvalidInput

# A sum that may vary by less than this share of an input's range is held, as an equality is. A
# line that covers less than this share of its input's range is a last resort.
_NARROW = 0.1
_ROUNDING = 1e-9  # A slope under this share of its terms is 0.
_DATE_UNITS = (1, 24, 24 * 60, 24 * 60 * 60)  # A day has this many days, hours, minutes, seconds.


@dataclass(frozen=True, eq=False)
class Line:
    """The points `through + t * direction`, as the input at `position` goes from `low` to `high`.

    Attributes:
        in_proportion: whether the inputs that follow it keep their ratios to each other.
    """

    domain: Domain
    through: Floats
    position: int
    direction: Floats
    low: float
    high: float
    in_proportion: bool = False

    @cached_property
    def followers(self) -> list[int]:
        return [int(j) for j in np.flatnonzero(self.direction) if j != self.position]

    def at(self, values: Floats) -> Floats:
        x = self.through + np.outer(values - self.through[self.position], self.direction)
        x[:, self.position] = values
        # At an end of the line, a share is 0 and not 1e-15.
        for bound in self.domain.bounds.T:
            is_on = np.abs(x - bound) < _ROUNDING * np.minimum(self._width, np.abs(self.through))
            x[:, self.followers] = np.where(is_on, bound, x)[:, self.followers]
        return np.asarray(x)

    def holds(self, x: Floats) -> NDArray[np.bool_]:
        """Mark the points that lie on the line, but for rounding."""
        values, transform = x[:, self.position], self.domain.inputs.transform
        misses = np.abs(transform(x) - transform(self.at(values)))
        is_near = (misses <= self.domain.transformed.tolerance).all(axis=1)
        return np.asarray(is_near & (self.low <= values) & (values <= self.high))

    def grid(self, count: int, rows: Floats) -> Floats:
        """Return up to `count` ascending values: whole numbers, or dates as coarse as `rows`."""
        item = self.domain.inputs.items[self.position]
        values = (np.geomspace if item.log else np.linspace)(self.low, self.high, count)
        units = [1] if item.integer else []
        if item.date:
            own = rows[:, self.position]
            coarse = (n for n in _DATE_UNITS if np.allclose(own * n, np.round(own * n), 0, 1e-4))
            units = [*coarse, _DATE_UNITS[-1]]
        for unit in units:
            first, last = np.ceil(self.low * unit), np.floor(self.high * unit)
            if first < last:
                return np.unique(np.round(values * unit).clip(first, last) / unit)
        return np.unique(values)

    @property
    def _width(self) -> Floats:
        return self.domain.high - self.domain.low


def line_along(domain: Domain, through: Floats, i: int) -> Line:
    """Return a line along which input `i` varies, and which ends where the domain does.

    The other inputs are held unless an equality ties them to it. The other shares of a mixture then
    move in proportion, which is Cox's direction. If a bound blocks that, they move by their room.
    """
    linear, width, unit = domain.linear, domain.high - domain.low, np.eye(len(through))[i]
    whole = Line(domain, through, i, unit, domain.low[i], domain.high[i])
    if not linear.matrix[:, i].any() or not width[i]:
        return whole
    is_held = linear.high - linear.low < _NARROW * np.abs(linear.matrix * width).max(axis=1)
    sums = linear.matrix @ through
    is_tight = np.minimum(sums - linear.low, linear.high - sums) <= linear.tolerance
    weights = np.abs(linear.matrix[is_held & (linear.matrix[:, i] != 0)]).sum(axis=0)
    shares = np.abs(through) / np.where(weights > 0, weights, np.inf)
    room = np.minimum(through - domain.low, domain.high - through).clip(0)
    lines = []
    for held, freedom in [
        (is_held, shares),
        (is_held, room**2),
        (is_held, (through - domain.low) ** 2),
        (is_held, (domain.high - through) ** 2),
        (is_held | is_tight, room**2),
    ]:
        direction = _direction(linear.matrix[held], freedom * (width > 0), i)
        if direction is not None and (line := _ending(domain, through, i, direction)):
            if line.high - line.low >= _NARROW * width[i]:
                return line
            lines.append(line)
    only_point = Line(domain, through, i, unit, through[i], through[i])
    last_resort = only_point if domain.contains(through[None])[0] else whole
    return max(lines, key=lambda line: line.high - line.low, default=last_resort)


def _direction(held: Floats, freedom: Floats, i: int) -> Floats | None:
    """Return the d with `d[i] = 1` and `held @ d = 0` that has the least sum of d^2 / freedom."""
    scale = np.sqrt(freedom)
    scale[i] = 0.0
    sizes = np.abs(held * scale).max(axis=1, keepdims=True)
    rows = held / np.where(sizes > 0, sizes, 1.0)
    steps = np.linalg.lstsq(rows * scale, -rows[:, i])[0]
    direction = scale * np.where(np.abs(steps) > _ROUNDING * np.abs(steps).max(), steps, 0.0)
    direction[i] = 1.0
    return None if _slopes(held, direction).any() else direction


def _slopes(matrix: Floats, direction: Floats) -> Floats:
    slopes = matrix @ direction
    return np.where(np.abs(slopes) > _ROUNDING * np.abs(matrix) @ np.abs(direction), slopes, 0.0)


def _ending(domain: Domain, through: Floats, i: int, direction: Floats) -> Line | None:
    """Return the part of this line that meets the bounds and the constraints, if it has one."""
    linear = domain.linear
    matrix = np.vstack([np.eye(len(through)), linear.matrix])
    limits = np.hstack([domain.bounds.T, [linear.low, linear.high]])
    slopes = _slopes(matrix, direction)
    moving = slopes != 0
    ends = through[i] + (limits - matrix @ through)[:, moving] / slopes[moving]
    low, high = np.clip([ends.min(axis=0).max(), ends.max(axis=0).min()], *domain.bounds[i])
    if low > high or ends.min(axis=0).max() > domain.high[i]:
        return None
    others = np.setdiff1d(np.flatnonzero(direction), [i])
    rates = direction[others] / np.where(through[others] != 0, through[others], np.nan)
    in_proportion = len(others) > 1 and np.allclose(rates, rates[0], atol=0)
    return Line(domain, through, i, direction, low, high, bool(in_proportion))


def central_setting(domain: Domain) -> Floats:
    """Return a point near the middle of the domain that is on the steps and has few digits."""
    middle = domain.untransform(domain.transformed.bounds.mean(axis=1)[None])
    middle[:, list(domain.inputs.categorical)] = 0.0
    try:
        lattice = SearchSpace.of(domain, domain.bounds, {}).lattice
        x = lattice.nearest(middle)
    except InvalidInput:  # No setting was found, as when an input's bounds hold no whole number.
        return np.asarray(domain.project(middle)[0])
    # Each continuous input gets round steps, as far as the constraints can then still be met.
    low, high = lattice.bounds.T
    size = np.where(np.isin(range(len(low)), domain.inputs.logs), x[0], high - low)
    is_free = (lattice.steps == 0) & (high > low)
    steps = 10 ** np.floor(np.log10(np.where(is_free, np.minimum(size, high - low), 1.0) / 20))
    is_long = np.array([item.date for item in domain.inputs.items]) & (high - low > 2)
    steps = np.where(is_long, np.maximum(steps, 1.0), steps)
    inner = np.column_stack([np.ceil(low / steps), np.floor(high / steps)]) * steps[:, None]
    bounds = np.where(is_free[:, None], inner, lattice.bounds)
    with suppress(InvalidInput):
        rounder = Lattice(domain, bounds, np.where(is_free, steps, lattice.steps)).nearest(x)
        rounder = np.where(is_free, np.char.mod("%.15g", rounder).astype(np.float64), rounder)
        if domain.contains(rounder)[0]:
            x = rounder
    return np.asarray(x[0])
