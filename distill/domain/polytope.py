"""The points within bounds that meet linear constraints: projection, and uniform sampling."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from distill.backends.numpy_ops import blocks
from distill.backends.ops import Floats
from distill.errors import InvalidInput

# These three are distances in the unit cube.
_CONVERGED = 1e-12
_SLACKS = (1e-12, 1e-9)  # Rounding may empty a set without volume, so its limits give this much.
_FLAT = 1e-7  # A variable with less room than this is held by the constraints.

_NEWTON_STEPS = 12  # Nearly all points settle in half as many, and the rest are solved one by one.
_RIDGE = 1e-13  # This keeps Newton's system regular where constraints are redundant.
_SWEEPS = 30  # Half as many already give a simplex of 20 shares its exact marginals.


class Polytope:
    """The set of x within the d x 2 `bounds` for which `low <= matrix @ x <= high`.

    The work is done on the inputs that the constraints move, scaled to the unit cube, where the
    constraints are `_low <= _rows @ u <= _high` with rows of length 1. A constraint on fixed inputs
    alone may be missed by its `slack`.
    """

    def __init__(
        self, bounds: Floats, matrix: Floats, low: Floats, high: Floats, slack: Floats
    ) -> None:
        self.bounds = bounds
        width, offset = bounds[:, 1] - bounds[:, 0], matrix @ bounds[:, 0]
        self._moved = np.flatnonzero((matrix * width).any(axis=0))
        self._origin, self._width = bounds[self._moved, 0], width[self._moved]
        rows = matrix[:, self._moved] * self._width
        least, most = np.minimum(rows, 0).sum(axis=1), np.maximum(rows, 0).sum(axis=1)
        low, high = low - offset, high - offset
        self._is_out_of_reach = bool(((low - slack > most) | (high + slack < least)).any())
        lengths = np.linalg.norm(rows, axis=1)
        kept = lengths > 0
        self._rows = rows[kept] / lengths[kept, None]
        self._low, self._high = (end.clip(least, most)[kept] / lengths[kept] for end in (low, high))

    @cached_property
    def is_empty(self) -> bool:
        if self._is_out_of_reach or not len(self._rows):
            return self._is_out_of_reach
        centre = np.full((1, len(self._moved)), 0.5)
        return not self._newton(centre)[1][0] and self._least_distance(centre[0]) is None

    def project(self, x: Floats) -> Floats:
        """Return the nearest points of the set, with distances in widths of the bounds."""
        nearest = np.clip(x, *self.bounds.T)
        if len(self._rows):
            # A point that is far outside is drawn in first, since it would cost digits.
            u = ((x[..., self._moved] - self._origin) / self._width).clip(-1e3, 1e3)
            flat = self._nearest(u.reshape(-1, len(self._moved)))
            nearest[..., self._moved] = self._origin + self._width * flat.reshape(u.shape)
        return np.clip(nearest, *self.bounds.T)

    def uniform(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw points uniformly from the set, which may have fewer dimensions than its bounds."""
        low, high = self.bounds.T
        x = rng.uniform(low, high, (count, len(low)))
        if len(self._rows):
            x[:, self._moved] = self._origin + self._width * self._hit_and_run(count, rng)
        return np.asarray(np.clip(x, low, high))

    def _nearest(self, u: Floats) -> Floats:
        nearest = np.empty(u.shape)
        for block in blocks(len(u), self._rows.size + len(self._rows) ** 2):
            nearest[block], settled = self._newton(u[block])
            for row in block.start + np.flatnonzero(~settled):
                if (point := self._least_distance(u[row])) is None:
                    raise InvalidInput("input_constraints: no point in the bounds meets them all")
                nearest[row] = point
        return nearest

    def _newton(self, start: Floats) -> tuple[Floats, NDArray[np.bool_]]:
        """Project many points at once by the primal-dual active set method.

        With multipliers m, the nearest point is `clip(start - m @ rows)`. The method may cycle, so
        this also returns whether each point meets the Karush-Kuhn-Tucker conditions.
        """
        rows, identity = self._rows, np.eye(len(self._rows))
        nearest, settled = np.empty(start.shape), np.zeros(len(start), bool)
        todo, multipliers = np.arange(len(start)), np.zeros((len(start), len(rows)))
        for step in range(_NEWTON_STEPS):
            shifted = start[todo] - multipliers @ rows
            nearest[todo] = u = shifted.clip(0, 1)
            values = u @ rows.T
            targets = (values + multipliers).clip(self._low, self._high)
            settled[todo] = done = np.abs(values - targets).max(axis=1) <= _CONVERGED
            if done.all():
                break
            active = (targets <= self._low) | (targets >= self._high)
            free = (u == shifted) | (step == 0)
            held = np.where(free, start[todo], u)
            active, free, held, targets = (one[~done] for one in (active, free, held, targets))
            todo, multipliers = todo[~done], multipliers[~done]
            own = rows * active[:, :, None] * free[:, None, :]
            system = own @ own.mT + identity * np.where(active, _RIDGE, 1.0)[:, None, :]
            excess = active * (held @ rows.T - targets + _RIDGE * multipliers)
            multipliers = np.linalg.solve(system, excess[:, :, None])[:, :, 0]
        return nearest, settled

    def _least_distance(self, start: Floats) -> Floats | None:
        """Project one point by Lawson and Hanson's least distance program, if the set has any."""
        from scipy.optimize import nnls  # SciPy's optimisers are slow to import.

        normals, limits = self._faces
        last = np.append(np.zeros(len(start)), 1.0)
        for slack in _SLACKS:
            gaps = limits - slack - normals @ start
            scale = max(gaps.max(), 1.0)
            system = np.vstack([normals.T, gaps / scale])
            residual = system @ nnls(system, last, maxiter=30 * len(limits))[0] - last
            if residual[-1] < 0:
                point = start - scale * residual[:-1] / residual[-1]
                if (normals @ point >= limits - 2 * _SLACKS[-1]).all():
                    return np.asarray(point.clip(0, 1))
        return None

    @cached_property
    def _faces(self) -> tuple[Floats, Floats]:
        """The set as `normals @ u >= limits`."""
        d = len(self._moved)
        normals = np.vstack([np.eye(d), self._rows])
        low, high = np.append(np.zeros(d), self._low), np.append(np.ones(d), self._high)
        return np.vstack([normals, -normals]), np.append(low, -high)

    @cached_property
    def _probes(self) -> Floats:
        """Points of the set, of which one lies off each face that does not hold the whole set."""
        inside = self._nearest(np.full((1, len(self._moved)), 0.5))
        return self._nearest(inside + self._faces[0])

    def _hit_and_run(self, count: int, rng: np.random.Generator) -> Floats:
        """Run `count` chains of coordinate hit-and-run, and return where they end.

        Each constraint's value is one more variable, so that all limits are bounds on variables.
        Each sweep chooses anew which variables follow from the others, and redraws the others in
        turn. In a simplex a move thus trades one share for another, and a thin band costs nothing.
        """
        from scipy.linalg import qr

        d, k = len(self._moved), len(self._rows)
        probes = np.hstack([self._probes, self._probes @ self._rows.T])
        room = np.ptp(probes, axis=0)
        free = np.flatnonzero(room > _FLAT)
        equations = np.hstack([self._rows, -np.eye(k)])[:, free]
        rank = int(np.linalg.matrix_rank(equations)) if len(free) else 0
        low = np.append(np.zeros(d), self._low)[:, None]
        high = np.append(np.ones(d), self._high)[:, None]
        chains = probes.mean(axis=0)[:, None].repeat(count, axis=1)
        for _ in range(_SWEEPS if len(free) > rank else 0):
            # Variables with much room are the likeliest to follow, since they block the least.
            order = qr(equations * room[free] * rng.random(len(free)), pivoting=True)[2]
            following, leading = order[:rank], rng.permutation(order[rank:])
            responses = np.linalg.lstsq(equations[:, following], -equations[:, leading])[0]
            for leader, response in zip(leading, responses.T, strict=True):
                responds = np.abs(response) > _CONVERGED
                which = free[np.append(following[responds], leader)]
                direction, at = np.append(response[responds], 1.0)[:, None], chains[which]
                ends = (low[which] - at) / direction, (high[which] - at) / direction
                least, most = np.minimum(*ends).max(axis=0), np.maximum(*ends).min(axis=0)
                moves = np.where(least < most, least + (most - least) * rng.random(count), 0.0)
                chains[which] = at + direction * moves
        return np.asarray(chains[:d].T)
