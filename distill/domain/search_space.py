"""The part of a domain in which suggestions may lie."""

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
from distill.domain.domain import Domain
from distill.errors import InvalidInput
from distill.records import brief

# No one would run two experiments that differ by less than this share of the bounds' width.
_SAME = 1e-4
_LEVELS_TRIED = 16  # A local search tries at most this many other levels of one input.


@dataclass(frozen=True, eq=False)
class SearchSpace:
    """A domain with narrower bounds, some inputs held fixed, and integer inputs kept whole.

    Points named `x` are in the user's units, and points named `z` are transformed.

    Attributes:
        bounds: d x 2, in the user's units. Both ends are equal for an input that is `fixed`.
    """

    domain: Domain
    bounds: Floats
    fixed: list[int]

    @classmethod
    def of(cls, domain: Domain, searched: Floats, fixed: Mapping[int, float]) -> Self:
        """Search the d x 2 bounds `searched`. A fixed value need only be in the domain's bounds."""
        bounds, transformed = searched.copy(), domain.transformed
        for i, item in enumerate(domain.inputs.items):
            low, high = domain.bounds[i]
            name = brief(item.name)
            if i in fixed:
                value = domain.inputs.transform(np.full(len(bounds), fixed[i]))[i]
                slack = transformed.tolerance[i]
                if not transformed.low[i] - slack <= value <= transformed.high[i] + slack:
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
        return cls(domain, bounds, list(fixed))

    @cached_property
    def corners(self) -> Floats:
        """The lowest and the highest transformed point, 2 x d."""
        return self.domain.inputs.transform(self.bounds.T)

    @cached_property
    def width(self) -> Floats:
        return np.asarray(self.corners[1] - self.corners[0])

    @cached_property
    def is_categorical(self) -> NDArray[np.bool_]:
        return np.array(self.domain.inputs.level_counts) > 0

    @cached_property
    def is_discrete(self) -> NDArray[np.bool_]:
        return self.is_categorical | [item.integer for item in self.domain.inputs.items]

    def count_points(self, taken: Floats) -> float:
        """Count the distinct points besides those `taken`, which are in the user's units."""
        if (~self.is_discrete & (self.width > 0)).any():
            return math.inf
        inside = (self.untransform(self.domain.inputs.transform(taken)) == taken).all(axis=1)
        every = math.prod(int(high - low) + 1 for low, high in self.bounds)
        return every - len(np.unique(taken[inside], axis=0))

    def every_point(self) -> Floats:
        """List the points of a finite space, in the user's units."""
        values = (low + np.arange(int(high - low) + 1) for low, high in self.bounds)
        return np.array(list(itertools.product(*values)))

    def has_fixed_values(self, x: Floats) -> NDArray[np.bool_]:
        """Return whether each point has the value of every fixed input."""
        return np.asarray((x[:, self.fixed] == self.bounds[self.fixed, 0]).all(axis=1))

    def untransform(self, z: Floats) -> Floats:
        """Return the nearest points of this space, in the user's units."""
        x = self.domain.untransform(self.domain.transformed.project(z))
        # A point on a bound is set to the bound itself, which an exponential would miss slightly.
        x = np.where(z <= self.corners[0], -np.inf, np.where(z >= self.corners[1], np.inf, x))
        x = np.clip(np.where(self.is_discrete, np.round(x), x), *self.bounds.T)
        return np.asarray(x + 0.0)  # Adding 0 turns -0.0 into 0.0.

    def project(self, z: Floats) -> Floats:
        """Return the nearest points of this space, still transformed."""
        return self.domain.inputs.transform(self.untransform(z))

    def from_unit_cube(self, u: Floats) -> Floats:
        """Map points of the unit cube here, giving each level and whole number an equal share."""
        widened = self.bounds.T + np.outer([-0.5, 0.5], self.is_discrete)
        low, high = self.domain.inputs.transform(widened)
        return self.project(low + u * (high - low))

    def perturb(self, z: Floats, rng: np.random.Generator) -> Floats:
        """Move each point by a random step, from a hundredth to a third of the bounds' width."""
        steps = 10 ** rng.uniform(-2, -0.5, (len(z), 1)) * rng.standard_normal(z.shape)
        other = self.from_unit_cube(rng.random(z.shape))
        changed = np.where(rng.random(z.shape) < 1 / z.shape[1], other, z)
        return self.project(np.where(self.is_categorical, changed, z + steps * self.width))

    def neighbours(self, z: Floats, rng: np.random.Generator) -> Floats:
        """Return N x k x d points: each point itself, then with one discrete input changed."""
        x, moves = self.untransform(z), [z]
        for i in np.flatnonzero(self.is_discrete & (self.width > 0)).tolist():
            values = [x[:, i] - 1, x[:, i] + 1]
            if self.is_categorical[i]:
                values = list(rng.permutation(int(self.bounds[i, 1]) + 1)[:_LEVELS_TRIED])
            for value in values:
                moved = x.copy()
                moved[:, i] = np.clip(value, *self.bounds[i])
                moves.append(self.domain.inputs.transform(moved))
        return np.stack(moves, axis=1)

    def distances_to(self, z: Floats, others: Floats) -> Floats:
        """Return each point's distance to the nearest of `others`.

        It is in widths of the domain's bounds, and a different level counts 1.
        """
        distances = np.full(len(z), np.inf)
        if not len(others):
            return distances
        low, high = self.domain.transformed.bounds.T
        width = np.where(high > low, high - low, 1.0)

        def scaled(points: Floats) -> Floats:
            return np.asarray(((points - low) / width)[:, ~self.is_categorical])

        centres = scaled(others)
        for rows in blocks(len(z), len(others) + z.shape[1]):
            squares = NUMPY.squared_distance(scaled(z[rows]), centres) if centres.size else 0.0
            for i in np.flatnonzero(self.is_categorical):
                squares = squares + (z[rows, i, None] != others[:, i])
            distances[rows] = np.sqrt(np.min(squares, axis=1))
        return distances

    def is_duplicate(self, z: Floats, others: Floats) -> bool:
        """Return whether the one point `z` is practically the same as one of `others`."""
        slack = np.where(self.is_discrete, 0.0, _SAME * self.width)
        return bool((np.abs(others - z) <= slack).all(axis=1).any())
