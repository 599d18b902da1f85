"""Draws the measurement points at which a student is compared with its teacher.

A sweep is a line of rows that differ in one input only, as designed experiments have. A cell is a
combination of values that the rows have, which may itself be no row.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from distill.backends.ops import Floats
from distill.teachers.geometry import InputGeometry

# Covariances are compared in groups of about as many points as an optimizer asks for.
GROUP_SIZE = 8

# A step's length is log-uniform between these shares of an input's standard deviation.
_STEP_RANGE = (0.01, 0.7)
# Each level changes with this probability, so most points keep their row's levels.
_SHORTEST_IN_A_GROUP = 0.03  # Closer points would make a group's covariance almost singular.
_LEVEL_CHANGE = 0.15
# The differences between this many neighbours show the directions in which the data run.
_NEIGHBOURS = 8
# This many cells are tried for each point along a sweep, since most of a design's are taken.
_CELLS_TRIED = 3
# An input counts as swept if this share of the rows is. Fewer are coincidences of rounding.
_LEAST_SWEPT = 0.25
# In many dimensions a k-d tree is no help, so only this many rows are searched.
_MOST_NEIGHBOURS_TO_SEARCH = 4_096


class Sampler(InputGeometry):
    """Draws points in the domain and its margin: near the data, between them, and uniformly."""

    def uniform(self, count: int, rng: np.random.Generator) -> Floats:
        return self.domain.uniform(count, rng)

    def like_data(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw points that lie as future rows are likely to.

        They are near a row, between rows, or a crossover of two. In a designed experiment, up to
        half lie along its sweeps.
        """
        along = int(count * self._sweeps.any(axis=1).mean() / 2)
        crossover = self._crossover((count - along) // 2, rng)
        rest = count - along - len(crossover)
        near = self.near(self._some_inputs(rest // 2, rng), rng)
        parts = [near, self._between_rows(rest - len(near), rng), crossover]
        if along:
            parts.append(self._along_sweeps(along, rng))
        return self.domain.project(np.concatenate(parts))

    def near(self, x: Floats, rng: np.random.Generator, steps: Floats | None = None) -> Floats:
        """Move each point by a Gaussian step, and change some of its levels."""
        steps = self._steps(len(x), rng) if steps is None else steps
        moved = self.domain.project(x + steps * self.spread * rng.standard_normal(x.shape))
        for i in self.domain.inputs.categorical:
            change = rng.random(len(x)) < _LEVEL_CHANGE
            moved[change, i] = rng.integers(self.domain.inputs.level_counts[i], size=change.sum())
        return moved

    def with_one_input_swapped(self, x: Floats, rng: np.random.Generator) -> Floats:
        """Give one input of each point a random row's value, to reach a grid's empty cells."""
        one = np.arange(x.shape[1]) == rng.integers(x.shape[1], size=(len(x), 1))
        return np.where(one, self._some_inputs(len(x), rng), x)

    def edges(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw points on faces and corners, where optimizers end up, and in the margin beyond.

        A random subset of each point's inputs, usually small, moves to a bound, more likely the
        nearer one. Half of the points go on into the margin.
        """
        domain, half = self.domain, count // 2
        x = np.concatenate([self.uniform(half, rng), self.like_data(count - half, rng)])
        share = rng.random((count, 1)) ** 3 + 1 / max(len(domain.varying), 1)
        moved = (rng.random(x.shape) < share) & (self.spread > 0)
        beyond = domain.margin * rng.random(x.shape) * (rng.random((count, 1)) < 0.5)
        upper = rng.random(x.shape) * (domain.high - domain.low) < x - domain.low
        return np.where(moved, np.where(upper, domain.high + beyond, domain.low - beyond), x)

    def for_training(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw a shuffled mixture of all kinds of point, the training inputs included."""
        exact = self.training_inputs[rng.permutation(len(self.training_inputs))[: count // 8]]
        parts = [exact, self.uniform(count // 4, rng), self.edges(count // 10, rng)]
        parts.append(self.with_one_input_swapped(self._some_inputs(count // 10, rng), rng))
        parts.append(self.like_data(count - sum(map(len, parts)), rng))
        return rng.permutation(np.concatenate(parts))

    def groups(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw `count` groups of nearby points, count x GROUP_SIZE x d."""
        centres = [self.uniform(count // 3, rng), self.like_data(count - count // 3, rng)]
        return self.groups_around(np.concatenate(centres), rng)

    def pairs_of_groups(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw groups whose halves lie in two places, and so are seldom correlated."""
        groups, half = self.groups(count, rng), GROUP_SIZE // 2
        return np.concatenate([groups[:, :half], rng.permutation(groups)[:, half:]], axis=1)

    def groups_around(self, centres: Floats, rng: np.random.Generator) -> Floats:
        count = len(centres)
        steps = np.repeat(
            self._steps(count, rng, shortest=_SHORTEST_IN_A_GROUP), GROUP_SIZE, axis=0
        )
        members = self.near(np.repeat(centres, GROUP_SIZE, axis=0), rng, steps)
        return members.reshape(count, GROUP_SIZE, -1)

    def _between_rows(self, count: int, rng: np.random.Generator) -> Floats:
        """Add to a training input a fraction of the difference between two of its neighbours."""
        x = self._some_inputs(count, rng)
        if not self._has_neighbours:
            return self.near(x, rng)
        a, b = self._two_neighbours(x, rng)
        return self.domain.project(x + rng.random((count, 1)) * (a - b) * (self.spread > 0))

    def _crossover(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw up to `count` points that take each input from a row or from one of its neighbours.

        They lie as far from the rows as a new row does, which small steps from one seldom reach.
        """
        x = self._some_inputs(count, rng)
        if not self._has_neighbours:
            return x[:0]
        other = self._two_neighbours(x, rng)[0]
        return self._drop_training_inputs(np.where(rng.random(x.shape) < 0.5, x, other))

    @property
    def _has_neighbours(self) -> bool:
        return len(self.training_inputs) >= 3 and bool(self.inverse_lengthscales.any())

    def _two_neighbours(self, x: Floats, rng: np.random.Generator) -> list[Floats]:
        k, count = min(_NEIGHBOURS, self._tree.n), len(x)
        neighbours = self._tree.query(x * self.inverse_lengthscales, k)[1]
        first = rng.integers(k, size=count)
        second = (first + rng.integers(1, k, size=count)) % k
        return [
            self.training_inputs[neighbours[np.arange(count), pick]] for pick in (first, second)
        ]

    def _drop_training_inputs(self, x: Floats) -> Floats:
        rows = {row.tobytes() for row in self.training_inputs}
        return x.compress([point.tobytes() not in rows for point in x], axis=0)

    def _along_sweeps(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw up to half the points on a design's empty cells, and the rest between rows."""
        cells = self._drop_training_inputs(self._swept(_CELLS_TRIED * count, 1.0, rng))[
            : count // 2
        ]
        rest = count - len(cells)
        return np.concatenate([cells, self._swept(rest, rng.random(rest), rng)])

    def _swept(self, count: int, share: Floats | float, rng: np.random.Generator) -> Floats:
        """Move one swept input of a training input a `share` of the way to another row's value."""
        rows, inputs = np.nonzero(self._sweeps)
        odds = self.sensitivity[inputs]
        picks = rng.choice(len(rows), count, p=odds / odds.sum())
        x, where = self.training_inputs[rows[picks]], (np.arange(count), inputs[picks])
        x[where] = (1 - share) * x[where] + share * self._some_inputs(count, rng)[where]
        return x

    @cached_property
    def _sweeps(self) -> NDArray[np.bool_]:
        """For each training input and column, whether the row lies on a sweep along that column.

        The variance is low along sweeps, and the next row is likely to lie on one, but points that
        move in all inputs at once never do.
        """
        sweeps = np.zeros(self.training_inputs.shape, bool)
        if len(self.domain.varying) < 2:
            return sweeps
        keys, rng = np.empty(self.training_inputs.shape, np.uint64), np.random.default_rng(0)
        for i, column in enumerate(
            self.training_inputs.T
        ):  # A row's hash is the sum of its values' keys.
            values, codes = np.unique(column, return_inverse=True)
            keys[:, i] = rng.integers(2**64, size=len(values), dtype=np.uint64)[codes]
        hashes, distinct, of_row = np.unique(
            keys.sum(axis=1), return_index=True, return_inverse=True
        )
        for i in np.flatnonzero(self.sensitivity).tolist():
            _, line, line_sizes = np.unique(
                hashes - keys[distinct, i], return_inverse=True, return_counts=True
            )
            if np.mean(line_sizes[line] > 1) >= _LEAST_SWEPT:
                sweeps[:, i] = line_sizes[line][of_row] > 1
        return sweeps

    @cached_property
    def _tree(self) -> KDTree:
        most = _MOST_NEIGHBOURS_TO_SEARCH if len(self.spread) > 12 else None
        return KDTree(self.training_inputs[:most] * self.inverse_lengthscales)

    def _some_inputs(self, count: int, rng: np.random.Generator) -> Floats:
        return self.training_inputs[rng.integers(len(self.training_inputs), size=count)]

    @staticmethod
    def _steps(count: int, rng: np.random.Generator, shortest: float = _STEP_RANGE[0]) -> Floats:
        return np.exp(rng.uniform(np.log(shortest), np.log(_STEP_RANGE[1]), (count, 1)))
