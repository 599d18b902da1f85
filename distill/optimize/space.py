"""The points that may be suggested: the bounds, less what is fixed, with whole numbers whole."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from distill.backends.numpy_ops import NUMPY, blocks
from distill.backends.ops import Floats
from distill.errors import InvalidInput
from distill.posterior.units import Units
from distill.records import brief

_SAME = 1e-4  # Of the bounds' width: no one would run two experiments that differ by less.
_LEVELS_TRIED = 16  # Of one input, beside a point.


@dataclass(frozen=True, eq=False)
class Space:
    """`bounds` are the user's, d x 2, and equal where an input is `fixed`.

    Points are in the GP's units unless a method says otherwise.
    """

    units: Units
    bounds: Floats
    fixed: list[int]

    @classmethod
    def of(cls, units: Units, searched: Floats, fixed: Mapping[int, float]) -> Self:
        """Search the d x 2 bounds `searched`. A fixed value need only be in the model's bounds."""
        bounds, box = searched.copy(), units.box
        for i, item in enumerate(units.inputs.items):
            (low, high), name = units.bounds[i], brief(item.name)
            if i in fixed:
                seen = math.log(fixed[i]) if item.log else fixed[i]
                if not box.low[i] - box.tolerance[i] <= seen <= box.high[i] + box.tolerance[i]:
                    raise InvalidInput(
                        f"fixed[{name}]: {fixed[i]:.10g} is outside the bounds [{low:.10g}, "
                        f"{high:.10g}]; distil again with wider `bounds`"
                    )
                if item.integer and fixed[i] % 1:
                    raise InvalidInput(f"fixed[{name}]: is listed in `integer`, got {fixed[i]:g}")
                bounds[i] = fixed[i]
            elif item.integer:
                # Round first, since a logarithm and back can turn 4 into 4.000000000000001.
                least, most = np.clip(bounds[i].round(6), low, high)
                if math.ceil(least) > most:
                    raise InvalidInput(f"the bounds of {name} hold no whole number")
                bounds[i] = math.ceil(least), math.floor(most)
        return cls(units, bounds, list(fixed))

    @cached_property
    def ends(self) -> Floats:
        """2 x d."""
        return self.units.inputs.logged(self.bounds.T)

    @cached_property
    def width(self) -> Floats:
        return np.asarray(self.ends[1] - self.ends[0])

    @cached_property
    def levels(self) -> NDArray[np.bool_]:
        return np.array(self.units.inputs.level_counts) > 0

    @cached_property
    def discrete(self) -> NDArray[np.bool_]:
        return self.levels | [item.integer for item in self.units.inputs.items]

    def size(self, taken: Floats) -> float:
        """How many different points it has, besides the user's points `taken`."""
        if (~self.discrete & (self.width > 0)).any():
            return math.inf
        inside = (self.shown(self.units.inputs.logged(taken)) == taken).all(axis=1)
        every = math.prod(int(high - low) + 1 for low, high in self.bounds)
        return every - len(np.unique(taken[inside], axis=0))

    def every_point(self) -> Floats:
        """In the user's units."""
        values = (low + np.arange(int(high - low) + 1) for low, high in self.bounds)
        return np.array(list(itertools.product(*values)))

    def keeps_the_fixed(self, x: Floats) -> NDArray[np.bool_]:
        """Of the user's points."""
        return np.asarray((x[:, self.fixed] == self.bounds[self.fixed, 0]).all(axis=1))

    def shown(self, z: Floats) -> Floats:
        """The nearest points of this space, in the user's units."""
        x = self.units.inputs.unlogged(z)
        x = np.where(z <= self.ends[0], -np.inf, np.where(z >= self.ends[1], np.inf, x))
        x = np.clip(np.where(self.discrete, np.round(x), x), *self.bounds.T)
        return np.asarray(x + 0.0)  # Which makes -0.0 plain.

    def nearest(self, z: Floats) -> Floats:
        return self.units.inputs.logged(self.shown(z))

    def spread(self, u: Floats) -> Floats:
        """From the unit cube, so that each level and whole number has its share."""
        low, high = self.units.inputs.logged(self.bounds.T + np.outer([-0.5, 0.5], self.discrete))
        return self.nearest(low + u * (high - low))

    def around(self, z: Floats, rng: np.random.Generator) -> Floats:
        """A step from each, of any size from a hundredth to a third of the bounds."""
        steps = 10 ** rng.uniform(-2, -0.5, (len(z), 1)) * rng.standard_normal(z.shape)
        other = self.spread(rng.random(z.shape))
        changed = np.where(rng.random(z.shape) < 1 / z.shape[1], other, z)
        return self.nearest(np.where(self.levels, changed, z + steps * self.width))

    def neighbours(self, z: Floats, rng: np.random.Generator) -> Floats:
        """N x k x d: each with one level or whole number changed. The first is itself."""
        x, moves = self.shown(z), [z]
        for i in np.flatnonzero(self.discrete & (self.width > 0)).tolist():
            values = [x[:, i] - 1, x[:, i] + 1]
            if self.levels[i]:
                values = list(rng.permutation(int(self.bounds[i, 1]) + 1)[:_LEVELS_TRIED])
            for value in values:
                moved = x.copy()
                moved[:, i] = np.clip(value, *self.bounds[i])
                moves.append(self.units.inputs.logged(moved))
        return np.stack(moves, axis=1)

    def gaps(self, z: Floats, others: Floats) -> Floats:
        """Return each point's distance to the nearest of `others`.

        It is in widths of the model's bounds, and a different level counts 1.
        """
        gaps, box = np.full(len(z), np.inf), self.units.box
        if not len(others):
            return gaps
        width = np.where(box.high > box.low, box.high - box.low, 1.0)

        def scaled(points: Floats) -> Floats:
            return np.asarray(((points - box.low) / width)[:, ~self.levels])

        centres = scaled(others)
        for rows in blocks(len(z), len(others) + z.shape[1]):
            squares = NUMPY.squared_distance(scaled(z[rows]), centres) if centres.size else 0.0
            for i in np.flatnonzero(self.levels):
                squares = squares + (z[rows, i, None] != others[:, i])
            gaps[rows] = np.sqrt(np.min(squares, axis=1))
        return gaps

    def repeats(self, z: Floats, others: Floats) -> bool:
        """Return whether the one point `z` is practically the same as one of `others`."""
        slack = np.where(self.discrete, 0.0, _SAME * self.width)
        return bool((np.abs(others - z) <= slack).all(axis=1).any())
