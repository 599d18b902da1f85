"""The part of a domain in which suggestions may lie."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.domain.domain import Domain
from distill.domain.feasibility import require_feasible
from distill.domain.lattice import Lattice, decimals
from distill.errors import InvalidInput
from distill.records import brief

_LISTED = 4_096  # A space with no more points than this is listed.
_ON_A_STEP = 1e-6  # A value that misses a step by this share of it, as 0.1 + 0.2 does, lies on it.
_LEVELS_TRIED = 16  # A local search tries at most this many other levels of one input.
_TRADES_TRIED = 32  # It tries at most this many trades of a step between two constrained inputs.


@dataclass(frozen=True, eq=False)
class SearchSpace:
    """The settings of a domain within narrower bounds, with some inputs held fixed.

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
        bounds, (origins, steps) = searched.copy(), _grid(domain)
        for i, item in enumerate(domain.inputs.items):
            if i in fixed:
                _require_settable(domain, i, fixed[i])
                bounds[i] = fixed[i]
            elif steps[i]:
                least, most = (bounds[i] - origins[i]) / steps[i]
                counts = np.array([math.ceil(least - _ON_A_STEP), math.floor(most + _ON_A_STEP)])
                if counts[0] > counts[1]:
                    lacking = "none of its steps" if item.step else "no whole number"
                    raise InvalidInput(f"the bounds of {brief(item.name)} hold {lacking}")
                ends = origins[i] + steps[i] * counts
                bounds[i] = ends.round(decimals(ends[None], steps[[i]])[0]) if item.step else ends
        if domain.input_constraints and not np.array_equal(bounds, domain.bounds):
            require_feasible(domain, bounds, "fixed" if fixed else "input_constraints")
        return cls(domain, bounds, list(fixed))

    @cached_property
    def lattice(self) -> Lattice:
        return Lattice(self.domain, self.bounds, _grid(self.domain)[1])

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
        return self.lattice.steps > 0

    @cached_property
    def every_point(self) -> Floats | None:
        """The points of a small, finite space, in the user's units."""
        return self.lattice.every_point(_LISTED)

    def has_fixed_values(self, x: Floats) -> NDArray[np.bool_]:
        """Return whether each point has the value of every fixed input."""
        misses = np.abs(x[:, self.fixed] - self.bounds[self.fixed, 0])
        return np.asarray((misses <= _ON_A_STEP * self.domain.steps[self.fixed]).all(axis=1))

    def can_be_run(self, x: Floats) -> NDArray[np.bool_]:
        """Return whether each point lies on the steps and meets the constraints, bounds aside."""
        linear, stepped = self.domain.linear, self.domain.steps > 0
        sums, slack = linear.values(NUMPY, x), linear.tolerance
        holds = (linear.low - slack <= sums) & (sums <= linear.high + slack)
        counts = (x[:, stepped] - self.domain.low[stepped]) / self.domain.steps[stepped]
        return np.asarray(holds.all(axis=1) & _is_whole(counts).all(axis=1))

    def contains(self, x: Floats) -> NDArray[np.bool_]:
        """Return whether each point is a setting of this space."""
        inside = (self.bounds[:, 0] <= x) & (x <= self.bounds[:, 1])
        inside &= _is_whole(x) | [not item.integer for item in self.domain.inputs.items]
        return np.asarray(inside.all(axis=1) & self.can_be_run(x))

    def untransform(self, z: Floats) -> Floats:
        """Return the nearest points of this space, in the user's units."""
        x = self.domain.inputs.untransform(np.clip(z, *self.corners))
        # A point on a bound is set to the bound itself, which an exponential would miss slightly.
        low, high = self.bounds.T
        x = np.where(z <= self.corners[0], low, np.where(z >= self.corners[1], high, x))
        return self.lattice.nearest(x)

    def project(self, z: Floats) -> Floats:
        """Return the nearest points of this space, still transformed."""
        return self.domain.inputs.transform(self.untransform(z))

    def from_unit_cube(self, u: Floats) -> Floats:
        """Map points of the unit cube here, giving each level and step an equal share."""
        return self.project(self._stretched(u))

    def uniform(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw points evenly from this space.

        Projecting them from the bounds would pile them up on the constraints' faces. That is done
        only for half of them, where a constraint has a `log` input, to reach its small values.
        """
        z = self._stretched(rng.random((count, len(self.width))))
        if (constrained := self.lattice.is_constrained).any():
            rows = slice(None, None, 2 if constrained[self.domain.inputs.logs].any() else 1)
            x = self.lattice.polytope.uniform(len(z[rows]), rng)
            z[rows, constrained] = self.domain.inputs.transform(x)[:, constrained]
        return self.project(z)

    def perturb(self, z: Floats, rng: np.random.Generator) -> Floats:
        """Move each point by a random step, from a hundredth to a third of the bounds' width."""
        steps = 10 ** rng.uniform(-2, -0.5, (len(z), 1)) * rng.standard_normal(z.shape)
        other = self._stretched(rng.random(z.shape))
        changed = np.where(rng.random(z.shape) < 1 / z.shape[1], other, z)
        return self.project(np.where(self.is_categorical, changed, z + steps * self.width))

    def neighbours(self, z: Floats, rng: np.random.Generator) -> Floats:
        """Return N x k x d points: each point itself, then with another level or a step moved.

        A step of a constrained input is also traded against one of another, as in a mixture.
        """
        x, moves = self.untransform(z), np.diag(self.lattice.steps)
        stepped = self.is_discrete & ~self.is_categorical & (self.width > 0)
        linked = np.flatnonzero(stepped & self.lattice.is_constrained)
        pairs = np.argwhere(~np.eye(len(linked), dtype=bool))
        up, down = linked[rng.permutation(pairs)[:_TRADES_TRIED]].T
        shifts = np.vstack([moves[stepped], -moves[stepped], moves[up] - moves[down]])
        others = [x + shift for shift in shifts]
        for i in np.flatnonzero(self.is_categorical & (self.width > 0)):
            for level in rng.permutation(int(self.bounds[i, 1]) + 1)[:_LEVELS_TRIED]:
                others.append(np.where(np.arange(len(moves)) == i, level, x))
        moved = self.domain.inputs.transform(self.lattice.nearest(np.vstack(others)))
        return np.stack([z, *np.split(moved, len(others))], axis=1)

    def coordinates(self, z: Floats) -> Floats:
        """Return points in widths of the domain's bounds. Different levels are at least 1 apart."""
        low, high = self.domain.transformed.bounds.T
        return np.asarray((z - low) / np.where(self.is_categorical | (high == low), 1, high - low))

    def _stretched(self, u: Floats) -> Floats:
        """Map the unit cube to the transformed bounds, with half a step more at each end."""
        low, high = self.bounds.T + np.outer([-0.5, 0.5], self.lattice.steps)
        logs = self.domain.inputs.logs
        low[logs] = np.maximum(low[logs], self.bounds[logs, 0] / 2)
        low, high = self.domain.inputs.transform(np.stack([low, high]))
        return np.asarray(low + u * (high - low))


def _grid(domain: Domain) -> tuple[Floats, Floats]:
    """Return where each input's settings count from, and their spacing, or 0 if it has none."""
    is_whole = [item.integer or item.levels is not None for item in domain.inputs.items]
    stepped = domain.steps > 0
    return np.where(stepped, domain.low, 0.0), np.where(stepped, domain.steps, is_whole)


def _is_whole(counts: Floats) -> NDArray[np.bool_]:
    return np.asarray(np.abs(counts - counts.round()) <= _ON_A_STEP)


def _require_settable(domain: Domain, i: int, value: float) -> None:
    item, (low, high), transformed = domain.inputs.items[i], domain.bounds[i], domain.transformed
    where = f"fixed[{brief(item.name)}]"
    z, slack = domain.inputs.transform(np.full(len(domain.inputs), value))[i], transformed.tolerance
    if not transformed.low[i] - slack[i] <= z <= transformed.high[i] + slack[i]:
        raise InvalidInput(
            f"{where}: {item.spell(value)} is outside the bounds [{item.spell(low)}, "
            f"{item.spell(high)}]; distil again with wider `bounds`"
        )
    if item.integer and value % 1:
        raise InvalidInput(f"{where}: is listed in `integer`, got {value:g}")
    if item.step and not _is_whole((value - low) / item.step):
        raise InvalidInput(
            f"{where}: {item.spell(value)} is not one of its settings, which go from "
            f"{item.spell(low)} in steps of {item.step:.10g}"
        )
