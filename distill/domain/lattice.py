"""The settings that can be run: points on the inputs' steps that meet the linear constraints."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from distill.backends.numpy_ops import blocks
from distill.backends.ops import Floats
from distill.domain.domain import Domain
from distill.domain.polytope import Polytope
from distill.errors import InvalidInput

# A value that follows from steps or constraints keeps this many digits of its bounds' size. The
# rest is rounding error, which would turn 0.3 into 0.30000000000000004.
_DIGITS = 12
_EXACT = 1e-11  # A constraint holds exactly if it is missed by this share of its terms' size.
_MOVES = 200  # A repair mostly takes a few moves. Overlapping constraints can take this many.
_NEARNESS = 1e-6  # This weight on a move's length decides between moves that help equally.
# A repair can get stuck, so it starts again from points that are about this many steps away.
_RESTARTS = (0.0, 0.5, 0.5, 1.0, 1.0, 1.0, 2.0, 2.0)
# If no point of a call can be repaired, this many are solved as integer programs, each with at most
# the second number of nodes.
_SOLVED, _MOST_NODES = 8, 2_000
_MOST_TRIED = 2**18  # A listing is given up if it would try more partial points than this at once.


@dataclass(frozen=True, eq=False)
class Lattice:
    """The settings of `domain` within the d x 2 `bounds`, all in the user's units.

    Attributes:
        steps: the spacing of each input from its lower bound, or 0 if it is continuous.
    """

    domain: Domain
    bounds: Floats
    steps: Floats

    @cached_property
    def polytope(self) -> Polytope:
        """The constraints without the steps. Only the rows' rounding may let `bounds` meet them."""
        exact = self.domain.polytope(self.bounds)
        return self.domain.polytope(self.bounds, rounded=True) if exact.is_empty else exact

    @cached_property
    def is_constrained(self) -> NDArray[np.bool_]:
        """For each input, whether it can vary and is in a constraint."""
        return np.asarray(self.domain.linear.matrix.any(axis=0) & (self._width > 0))

    @cached_property
    def counts(self) -> Floats:
        """The number of settings of each input by itself."""
        stepped = np.round(self._width / self._unit) + 1
        return np.where(self._width == 0, 1.0, np.where(self.steps > 0, stepped, np.inf))

    def nearest(self, x: Floats) -> Floats:
        """Return a setting near each of the N points: the nearest one, where rounding finds it."""
        if not self.is_constrained.any():
            return self._rounded(x)
        wanted = self.polytope.project(x)
        x, found, rng = wanted.copy(), np.zeros(len(x), bool), np.random.default_rng(0)
        for spread in _RESTARTS:
            left = wanted[~found]
            start = left + spread * self.steps * self.is_constrained * rng.normal(size=left.shape)
            x[~found] = self._repaired(self._rounded(start), left)
            if (found := self._holds(x, self.domain.linear.rounding)).all():
                return x
        others = x[found] if found.any() else self._solved(wanted[:_SOLVED])
        for row in np.flatnonzero(~found):
            x[row] = others[np.abs((others - wanted[row]) / self._scale).sum(axis=1).argmin()]
        return x

    def every_point(self, most: int) -> Floats | None:
        """List the settings, or return None if there may be more than `most`."""
        linear, (low, high) = self.domain.linear, self.bounds.T
        if np.isinf(self.counts).any():
            return None
        terms = np.stack([linear.matrix * low, linear.matrix * high])
        slack = linear.rounding + self._tolerance
        x, sums = np.empty((1, 0)), np.zeros((1, len(linear)))
        for i, count in enumerate(self.counts):
            if len(x) * count > _MOST_TRIED:
                return None
            values = low[i] + self.steps[i] * np.arange(count)
            sums = sums[:, None] + np.outer(values, linear.matrix[:, i])
            # A partial point is kept if the later inputs can still bring each sum to its limits.
            later = terms[:, :, i + 1 :]
            in_reach = sums + later.min(axis=0).sum(axis=1) <= linear.high + slack
            in_reach &= sums + later.max(axis=0).sum(axis=1) >= linear.low - slack
            rows, columns = np.nonzero(in_reach.all(axis=2))
            if not 0 < len(rows) <= most:
                return None
            x, sums = np.column_stack([x[rows], values[columns]]), sums[rows, columns]
        x = self._rounded(x)
        return np.unique(self._repaired(x, x), axis=0)

    def _rounded(self, x: Floats) -> Floats:
        """Round to the steps within the bounds, and to the decimals that a person would type."""
        low, high = self.bounds.T
        x = np.where(self.steps > 0, low + self.steps * np.round((x - low) / self._unit), x)
        columns, powers = self._typed
        x[:, columns] = np.round(x[:, columns] * powers) / powers
        return np.asarray(np.clip(x, low, high) + 0.0)  # Adding 0 turns -0.0 into 0.0.

    def _repaired(self, x: Floats, wanted: Floats) -> Floats:
        """Move one input at a time, by whole steps, to reduce the constraints' squared excess."""
        linear, x = self.domain.linear, x.copy()
        lengths = np.linalg.norm(linear.matrix * self._scale, axis=1)
        rows = linear.matrix / lengths[:, None]
        for block in blocks(len(x), max(rows.size, 1)):
            todo = np.arange(len(x))[block]
            for _ in range(_MOVES):
                if not len(todo := todo[~self._holds(x[todo], 0.0)]):
                    break
                at, sums = x[todo], x[todo] @ linear.matrix.T
                excess = self._excess(sums) / lengths
                curvature = (excess != 0) @ rows**2
                moves = -(excess @ rows) / np.where(curvature > 0, curvature, 1.0)
                # At least one whole step is tried, since an inequality may be overshot.
                whole = np.sign(moves) * self.steps * np.maximum(abs(moves / self._unit).round(), 1)
                moves = np.clip(at + np.where(self.steps > 0, whole, moves), *self.bounds.T) - at
                after = self._excess(sums[:, None] + moves[:, :, None] * linear.matrix.T) / lengths
                left = (after**2).sum(axis=2) / (excess**2).sum(axis=1, keepdims=True)
                away = np.abs(at + moves - wanted[todo]) - np.abs(at - wanted[todo])
                scores = np.where(left < 1 - _NEARNESS, left + _NEARNESS * away / self._scale, 2.0)
                helps, best = scores.min(axis=1) < 2, scores.argmin(axis=1)
                todo, best = todo[helps], best[helps]
                x[todo, best] += moves[helps, best]
        return self._rounded(x)

    def _solved(self, wanted: Floats) -> Floats:
        """Return the settings at the least L1 distance from these points, by integer programs."""
        from scipy.optimize import Bounds, LinearConstraint, milp  # These are slow to import.

        linear, low, d = self.domain.linear, self.bounds[:, 0], len(self.steps)
        # The variables are each input's position in `unit`s, and then its distance from the point.
        unit, identity = np.where(self.steps > 0, self.steps, self._scale), np.eye(d)
        rows, limits = linear.matrix * unit, linear.limits - linear.matrix @ low
        sizes = np.abs(rows).max(axis=1)
        holds = LinearConstraint(np.hstack([rows, 0 * rows]) / sizes[:, None], *(limits / sizes))
        distances = np.block([[identity, identity], [-identity, identity]])
        found = []
        for point in (wanted - low) / unit:
            result = milp(
                np.append(np.zeros(d), unit / self._scale),
                integrality=np.append(self.steps > 0, np.zeros(d)),
                bounds=Bounds(0, np.append(np.round(self._width / unit), np.full(d, np.inf))),
                constraints=[holds, LinearConstraint(distances, np.append(point, -point))],
                # After a presolve, HiGHS may write notes to the standard output.
                options={"node_limit": _MOST_NODES, "presolve": False},
            )
            if result.x is not None:
                found.append(low + unit * result.x[:d])
        if not found:
            raise InvalidInput(
                "input_constraints: found no setting on the inputs' steps that meets them all; "
                "make the steps finer, or the constraints wider"
            )
        x = self._rounded(np.array(found))
        return self._repaired(x, x)

    def _excess(self, sums: Floats) -> Floats:
        return np.asarray(sums - sums.clip(self.domain.linear.low, self.domain.linear.high))

    def _holds(self, x: Floats, slack: Floats | float) -> NDArray[np.bool_]:
        excess = self._excess(x @ self.domain.linear.matrix.T)
        return np.asarray((np.abs(excess) <= slack + self._tolerance).all(axis=1))

    @cached_property
    def _tolerance(self) -> Floats:
        return np.asarray(_EXACT * np.abs(self.domain.linear.matrix) @ abs(self.bounds).max(axis=1))

    @cached_property
    def _width(self) -> Floats:
        return np.asarray(self.bounds[:, 1] - self.bounds[:, 0])

    @cached_property
    def _scale(self) -> Floats:
        return np.where(self._width > 0, self._width, 1.0)

    @cached_property
    def _unit(self) -> Floats:
        return np.where(self.steps > 0, self.steps, 1.0)

    @cached_property
    def _typed(self) -> tuple[NDArray[np.intp], Floats]:
        """The inputs whose values are computed, and the power of ten that keeps their digits."""
        columns = np.flatnonzero(
            (self.is_constrained | (self.domain.steps > 0)) & (self._width > 0)
        )
        return columns, np.asarray(10.0 ** decimals(self.bounds[columns], self.steps[columns]))


def decimals(bounds: Floats, steps: Floats) -> NDArray[np.int64]:
    """Return how many decimals of each input are meant. Its steps always keep three digits."""
    sizes = np.abs(bounds).max(axis=1)
    of_bounds = _DIGITS - np.floor(np.log10(np.where(sizes > 0, sizes, 1.0)))
    of_steps = 3 - np.floor(np.log10(np.where(steps > 0, steps, np.inf)))
    return np.asarray(np.maximum(of_bounds, of_steps).clip(0, 300).astype(np.int64))
