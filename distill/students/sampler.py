"""Where a student meets its teacher: near the data, between it, and across the bounds."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from distill.backends.ops import Floats
from distill.teachers.terrain import Terrain

GROUP_SIZE = 8  # Points; about as many as an optimizer asks for at once.

_STEP_RANGE = (0.01, 0.7)  # Of an input's standard deviation, log-uniform.
_LEVEL_CHANGE = 0.15  # The chance for each, so that most points keep their row's levels.
_NEIGHBOURS = 8  # Rows whose differences span the directions in which the data run.
_CELLS_TRIED = 3  # For each point along a sweep, since most cells of a design are taken.
_LEAST_SWEPT = 0.25  # Of the rows. Fewer are coincidences of rounding.
_MOST_NEIGHBOURS_TO_SEARCH = 4_096  # In many dimensions, where a tree is no help.


class Sampler(Terrain):
    """Random points in the bounds, placed around the training inputs."""

    def uniform(self, count: int, rng: np.random.Generator) -> Floats:
        return self.box.uniform(count, rng)

    def data(self, count: int, rng: np.random.Generator) -> Floats:
        """Like rows to come: near a row, between rows, or bred from two; up to half on sweeps."""
        along = int(count * self._sweeps.any(axis=1).mean() / 2)
        bred = self._bred((count - along) // 2, rng)
        rest = count - along - len(bred)
        near = self.near(self._some_anchors(rest // 2, rng), rng)
        parts = [near, self._between(rest - len(near), rng), bred]
        return np.concatenate([*parts, self._along_sweeps(along, rng)] if along else parts)

    def near(self, x: Floats, rng: np.random.Generator, steps: Floats | None = None) -> Floats:
        steps = self._steps(len(x), rng) if steps is None else steps
        moved = self.clipped(x + steps * self.spread * rng.standard_normal(x.shape))
        for i in self.box.inputs.categorical:
            change = rng.random(len(x)) < _LEVEL_CHANGE
            moved[change, i] = rng.integers(self.box.inputs.level_counts[i], size=change.sum())
        return moved

    def crossed(self, x: Floats, rng: np.random.Generator) -> Floats:
        """With one input's value taken from some training row, as a grid's empty cells are."""
        one = np.arange(x.shape[1]) == rng.integers(x.shape[1], size=(len(x), 1))
        return np.where(one, self._some_anchors(len(x), rng), x)

    def edges(self, count: int, rng: np.random.Generator) -> Floats:
        """Points on faces and corners, where optimizers end up, and in the margin beyond them."""
        box, half = self.box, count // 2
        x = np.concatenate([self.uniform(half, rng), self.data(count - half, rng)])
        share = rng.random((count, 1)) ** 3 + 1 / max(len(box.varying), 1)
        moved = (rng.random(x.shape) < share) & (self.spread > 0)
        beyond = box.margin * rng.random(x.shape) * (rng.random((count, 1)) < 0.5)
        upper = rng.random(x.shape) * (box.high - box.low) < x - box.low
        return np.where(moved, np.where(upper, box.high + beyond, box.low - beyond), x)

    def for_training(self, count: int, rng: np.random.Generator) -> Floats:
        exact = self.anchors[rng.permutation(len(self.anchors))[: count // 8]]
        parts = [exact, self.uniform(count // 4, rng), self.edges(count // 10, rng)]
        parts.append(self.crossed(self._some_anchors(count // 10, rng), rng))
        parts.append(self.data(count - sum(map(len, parts)), rng))
        return rng.permutation(np.concatenate(parts))

    def groups(self, count: int, rng: np.random.Generator) -> Floats:
        """count x GROUP_SIZE x d: points that are near each other."""
        centres = [self.uniform(count // 3, rng), self.data(count - count // 3, rng)]
        return self.groups_around(np.concatenate(centres), rng)

    def pairs_of_groups(self, count: int, rng: np.random.Generator) -> Floats:
        """Like `groups`, but each has its halves in two places, which are seldom correlated."""
        groups, half = self.groups(count, rng), GROUP_SIZE // 2
        return np.concatenate([groups[:, :half], rng.permutation(groups)[:, half:]], axis=1)

    def groups_around(self, centres: Floats, rng: np.random.Generator) -> Floats:
        count = len(centres)
        steps = np.repeat(self._steps(count, rng, shortest=0.03), GROUP_SIZE, axis=0)
        members = self.near(np.repeat(centres, GROUP_SIZE, axis=0), rng, steps)
        return members.reshape(count, GROUP_SIZE, -1)

    def _between(self, count: int, rng: np.random.Generator) -> Floats:
        """A training input plus a fraction of the difference of two of its neighbours."""
        x = self._some_anchors(count, rng)
        if not self._has_neighbours:
            return self.near(x, rng)
        a, b = self._two_neighbours(x, rng)
        return self.clipped(x + rng.random((count, 1)) * (a - b) * (self.spread > 0))

    def _bred(self, count: int, rng: np.random.Generator) -> Floats:
        """Up to `count` points, whose values each come from a row or from one of its neighbours.

        They lie as far from the rows as a new row does, which small steps from one seldom reach.
        """
        x = self._some_anchors(count, rng)
        if not self._has_neighbours:
            return x[:0]
        other = self._two_neighbours(x, rng)[0]
        return self._no_rows(np.where(rng.random(x.shape) < 0.5, x, other))

    @property
    def _has_neighbours(self) -> bool:
        return len(self.anchors) >= 3 and bool(self.steepness.any())

    def _two_neighbours(self, x: Floats, rng: np.random.Generator) -> list[Floats]:
        k, count = min(_NEIGHBOURS, self._tree.n), len(x)
        neighbours = self._tree.query(x * self.steepness, k)[1]
        first = rng.integers(k, size=count)
        second = (first + rng.integers(1, k, size=count)) % k
        return [self.anchors[neighbours[np.arange(count), pick]] for pick in (first, second)]

    def _no_rows(self, x: Floats) -> Floats:
        rows = {row.tobytes() for row in self.anchors}
        return x.compress([point.tobytes() not in rows for point in x], axis=0)

    def _along_sweeps(self, count: int, rng: np.random.Generator) -> Floats:
        """Half are empty cells of the design, if it has so many, and the rest lie between rows."""
        cells = self._no_rows(self._swept(_CELLS_TRIED * count, 1.0, rng))[: count // 2]
        rest = count - len(cells)
        return np.concatenate([cells, self._swept(rest, rng.random(rest), rng)])

    def _swept(self, count: int, share: Floats | float, rng: np.random.Generator) -> Floats:
        """A training input with one swept input moved a `share` of the way to another row's."""
        rows, inputs = np.nonzero(self._sweeps)
        odds = self.sensitivity[inputs]
        picks = rng.choice(len(rows), count, p=odds / odds.sum())
        x, where = self.anchors[rows[picks]], (np.arange(count), inputs[picks])
        x[where] = (1 - share) * x[where] + share * self._some_anchors(count, rng)[where]
        return x

    @cached_property
    def _sweeps(self) -> NDArray[np.bool_]:
        """For each anchor and input, whether another anchor differs from it in that input alone.

        Designed experiments have such lines. The variance is low along them, and the next row is
        likely to lie on one, but points that move in all inputs at once never do.
        """
        sweeps = np.zeros(self.anchors.shape, bool)
        if len(self.box.varying) < 2:
            return sweeps
        keys, rng = np.empty(self.anchors.shape, np.uint64), np.random.default_rng(0)
        for i, column in enumerate(self.anchors.T):  # A row's hash is the sum of its values' keys.
            values, codes = np.unique(column, return_inverse=True)
            keys[:, i] = rng.integers(2**64, size=len(values), dtype=np.uint64)[codes]
        hashes, distinct = np.unique(keys.sum(axis=1), return_index=True)
        for i in np.flatnonzero(self.sensitivity).tolist():
            _, line, rows = np.unique(
                hashes - keys[distinct, i], return_inverse=True, return_counts=True
            )
            if np.mean(rows[line] > 1) >= _LEAST_SWEPT:
                sweeps[distinct, i] = rows[line] > 1
        return sweeps

    @cached_property
    def _tree(self) -> KDTree:
        most = _MOST_NEIGHBOURS_TO_SEARCH if len(self.spread) > 12 else None
        return KDTree(self.anchors[:most] * self.steepness)

    def _some_anchors(self, count: int, rng: np.random.Generator) -> Floats:
        return self.anchors[rng.integers(len(self.anchors), size=count)]

    @staticmethod
    def _steps(count: int, rng: np.random.Generator, shortest: float = _STEP_RANGE[0]) -> Floats:
        return np.exp(rng.uniform(np.log(shortest), np.log(_STEP_RANGE[1]), (count, 1)))
