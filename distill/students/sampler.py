"""Draws the measurement points at which a student is compared with its teacher.

A sweep is a line of rows that differ in one input only, as designed experiments have. A cell is a
combination of values that the rows have, which may itself be no row.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from distill.backends.numpy_ops import NUMPY, blocks
from distill.backends.ops import Floats
from distill.teachers.geometry import InputGeometry

# Covariances are compared in groups of about as many points as an optimizer asks for.
GROUP_SIZE = 8

# A step's length is log-uniform between these shares of an input's standard deviation.
_STEP_RANGE = (0.01, 0.7)
_SHORTEST_IN_A_GROUP = 0.03  # Closer points would make a group's covariance almost singular.
_SHORTEST_FOR_A_TERM = 0.05  # Steps in a term's lengthscales start from this share of them.
# Each level changes with this probability, so most points keep their row's levels.
_LEVEL_CHANGE = 0.15
# The differences between this many neighbours show the directions in which the data run.
_NEIGHBOURS = 8
# This many cells are tried for each point along a sweep, since most of a design's are taken.
_CELLS_TRIED = 8
# An input counts as swept if this share of the rows is. Fewer are coincidences of rounding.
_LEAST_SWEPT = 0.25
# At most this share of the points lies on sweeps, since the next row may also start a new one.
_MOST_SWEPT = 0.8
_MOST_KEPT = 0.7  # A moved row keeps each of its inputs with a probability of up to this.
_MOST_IN_A_RING = 32  # A point amid rows is a mean of some of this many nearest ones.
_MOST_ROWS = 4_096  # Neighbours are sought among this many rows, which bounds the time.


class Sampler(InputGeometry):
    """Draws points in the domain and its margin: near the data, between them, and uniformly."""

    def uniform(self, count: int, rng: np.random.Generator) -> Floats:
        return self.domain.uniform(count, rng)

    def project(self, x: Floats) -> Floats:
        """Move points into the domain, which includes what rounded rows miss a constraint by."""
        return self.domain.project(x, rounded=True)

    def like_data(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw points that lie as future rows are likely to.

        A new row lies among the others as each of them lies among the rest. So as many points lie
        on sweeps as rows do, and the others are as far from the nearest row as rows are.
        """
        along = int(count * min(self._sweeps.any(axis=1).mean(), _MOST_SWEPT))
        parts = [self._among_rows(count - along, rng)]
        if along:
            parts.append(self._along_sweeps(along, rng))
        return np.concatenate(parts)

    def near(self, x: Floats, rng: np.random.Generator, steps: Floats | None = None) -> Floats:
        """Move each point by a Gaussian step, and change some of its levels."""
        steps = self._steps(len(x), rng) if steps is None else steps
        moved = x + steps * self.spread * rng.standard_normal(x.shape)
        for i in self.domain.inputs.categorical:
            change = rng.random(len(x)) < _LEVEL_CHANGE
            moved[change, i] = rng.integers(self.domain.inputs.level_counts[i], size=change.sum())
        return self.project(moved)

    def beside_rows(self, count: int, rng: np.random.Generator) -> Floats:
        """Move rows by Gaussian steps in the lengthscales of one of the kernel's terms.

        Such a point can be next to a row for that term, and far from all rows for another.
        """
        x, lengthscales = self._some_inputs(count, rng), rng.choice(self._term_scales, count)
        steps = np.minimum(
            self._steps(count, rng, _SHORTEST_FOR_A_TERM) * lengthscales, self.spread
        )
        return self._partly(x, x + steps * rng.standard_normal(x.shape), rng)

    def amid_rows(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw weighted means of rows that are near each other for one of the kernel's terms.

        Rows on all sides of a point do not always pin it down, and other draws seldom land there.
        """
        rows, starts, means = self._neighbourhoods[0], self._some_inputs(count, rng), []
        k, terms = min(_MOST_IN_A_RING, len(rows)), self._term_scales
        for own, x in zip(terms, np.array_split(starts, len(terms)), strict=True):
            for block in blocks(len(x), len(rows)):
                squares = NUMPY.squared_distance(x[block] / own, rows / own)
                nearest = rows[np.argpartition(squares, k - 1, axis=1)[:, :k]]
                # Most of each point's weight falls on two or three rows.
                weights = rng.dirichlet(np.full(k, 2 / k), len(nearest))
                means.append(np.einsum("nk,nkd->nd", weights, nearest))
        return self._partly(starts, np.concatenate([rows[:0], *means]), rng)

    def with_one_input_swapped(self, x: Floats, rng: np.random.Generator) -> Floats:
        """Give one input of each point a random row's value, to reach a grid's empty cells."""
        one = np.arange(x.shape[1]) == rng.integers(x.shape[1], size=(len(x), 1))
        return self.project(np.where(one, self._some_inputs(len(x), rng), x))

    def edges(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw points on faces and corners, where optimizers end up, and in the margin beyond.

        A random subset of each point's inputs, usually small, moves to a bound, more likely the
        nearer one. Half of the points go on into the margin.
        """
        domain, half = self.domain, count // 2
        x = np.concatenate([self.uniform(half, rng), self._near_rows(count - half, rng)])
        share = rng.random((count, 1)) ** 3 + 1 / max(len(domain.varying), 1)
        moved = (rng.random(x.shape) < share) & (self.spread > 0)
        width = domain.high - domain.low
        outwards = moved * np.where(rng.random(x.shape) * width < x - domain.low, 1, -1)
        beyond = domain.margin * rng.random(x.shape) * (rng.random((count, 1)) < 0.5)
        x = self.project(x + outwards * width)
        if not domain.input_constraints:
            return np.asarray(x + outwards * beyond)
        furthest = domain.with_margin.project(x + outwards * beyond, rounded=True)
        return np.asarray(x + rng.random((count, 1)) * (furthest - x))

    def for_training(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw a shuffled mixture of all kinds of point, the training inputs included."""
        parts = [
            rng.permutation(self.training_inputs)[: count // 16],
            self._near_rows(count // 24, rng),
            self.beside_rows(count // 4, rng),
            self.with_one_input_swapped(self._some_inputs(count // 16, rng), rng),
            self.amid_rows(count // 8, rng),
            self.uniform(count // 8, rng),
            self.edges(count // 10, rng),
        ]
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

    def _partly(self, rows: Floats, moved: Floats, rng: np.random.Generator) -> Floats:
        """Undo the move in a random subset of each point's inputs.

        The variance has narrow valleys along the values that rows share, and new rows lie in them.
        """
        kept = rng.random(rows.shape) < _MOST_KEPT * rng.random((len(rows), 1))
        return self.project(np.where(kept | (self.spread == 0), rows, moved))

    def _near_rows(self, count: int, rng: np.random.Generator) -> Floats:
        return self.near(self._some_inputs(count, rng), rng)

    def _among_rows(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw points whose distances from the nearest row are distributed as the rows' own are.

        They are chosen among three kinds of candidate around a row x with the neighbours a and b:
        a crossover of x and a; a step along a - b, which follows thin data; and a step that is in
        each input about as long as x - a, which reaches as far as outlying rows do.
        """
        rows, neighbours, gaps = self._neighbourhoods
        if neighbours.shape[1] < 2 or not gaps.any():
            return self._near_rows(count, rng)
        picks = rng.integers(len(rows), size=count)
        x = rows[picks]
        a, b = rows[rng.permuted(neighbours[picks], axis=1).T[:2]]
        crossover = np.where(rng.random(x.shape) < 0.5, x, a)
        steps = (rng.random((count, 1)) * (a - b), rng.standard_normal(x.shape) * (x - a))
        candidates = [crossover, *(x + step * (self.spread > 0) for step in steps)]
        tried = self._drop_training_inputs(self.project(np.concatenate(candidates)))
        if not len(tried):
            return self._near_rows(count, rng)
        distances = np.concatenate([block.min(axis=1) for block in self._distances(tried, rows)])
        order = np.argsort(distances)
        # Rows are few, so each draw is spread over the candidates of about its distance.
        wanted = rng.choice(gaps, count) * np.exp(0.2 * rng.standard_normal(count))
        ranks = np.searchsorted(distances[order], wanted).clip(max=len(tried) - 1)
        return np.asarray(tried[order[ranks]])

    @cached_property
    def _neighbourhoods(self) -> tuple[Floats, NDArray[np.intp], Floats]:
        """Distinct rows, the nearest others of each, and their squared distances to the nearest."""
        rows = np.unique(self.training_inputs[:_MOST_ROWS], axis=0)
        k, neighbours, gaps = min(_NEIGHBOURS, len(rows) - 1), [], []
        for block in self._distances(rows, rows):
            nearest = np.argpartition(block, (0, min(1, k), k), axis=1)[:, : k + 1]
            neighbours.append(nearest[:, 1:])
            gaps.append(np.take_along_axis(block, nearest, axis=1)[:, min(1, k)])
        return rows, np.concatenate(neighbours), np.concatenate(gaps)

    def _distances(self, x: Floats, rows: Floats) -> Iterator[Floats]:
        """Yield the squared distances to `rows` in lengthscales, for a block of `x` at a time."""
        metric = self.inverse_lengthscales
        for block in blocks(len(x), len(rows)):
            yield NUMPY.squared_distance(x[block] * metric, rows * metric)

    def _drop_training_inputs(self, x: Floats) -> Floats:
        rows = {row.tobytes() for row in self.training_inputs}
        return x.compress([point.tobytes() not in rows for point in x], axis=0)

    def _along_sweeps(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw most of the points on a design's empty cells, and the rest between rows."""
        cells = self._drop_training_inputs(self._swept(_CELLS_TRIED * count, 1.0, rng))
        cells = cells[: 3 * count // 4]
        rest = count - len(cells)
        return np.concatenate([cells, self._swept(rest, rng.random(rest), rng)])

    def _swept(self, count: int, share: Floats | float, rng: np.random.Generator) -> Floats:
        """Move one swept input of a training input a `share` of the way to another row's value."""
        rows, inputs = np.nonzero(self._sweeps)
        odds = self.sensitivity[inputs]
        picks = rng.choice(len(rows), count, p=odds / odds.sum())
        x, where = self.training_inputs[rows[picks]], (np.arange(count), inputs[picks])
        x[where] = (1 - share) * x[where] + share * self._some_inputs(count, rng)[where]
        return self.project(x)

    @cached_property
    def _term_scales(self) -> Floats:
        priors = (
            self.prior.model_copy(update={"kernel": one}) for one in self.prior.kernel.terms()
        )
        return 1 / np.maximum([self.inverse_lengthscales_of(prior) for prior in priors], 1e-100)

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
        # A row's hash is the sum of its values' keys.
        for i, column in enumerate(self.training_inputs.T):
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

    def _some_inputs(self, count: int, rng: np.random.Generator) -> Floats:
        return self.training_inputs[rng.integers(len(self.training_inputs), size=count)]

    @staticmethod
    def _steps(count: int, rng: np.random.Generator, shortest: float = _STEP_RANGE[0]) -> Floats:
        return np.exp(rng.uniform(np.log(shortest), np.log(_STEP_RANGE[1]), (count, 1)))
