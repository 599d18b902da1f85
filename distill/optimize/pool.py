"""A finite set of points to choose from, and the flaws that make a point a last resort."""

from collections.abc import Callable
from enum import IntFlag

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from distill.backends.numpy_ops import NUMPY, blocks
from distill.backends.ops import Floats
from distill.domain.search_space import SearchSpace
from distill.optimize.history import History

# Two points are the same experiment if no input differs by more than the first share of its bounds'
# width. Within the second, they are near-duplicates.
SAME, NEAR = 1e-4, 0.02
LEAST_FEASIBILITY = 0.05  # A point with less of a chance to succeed and be feasible is hopeless.


class Flaw(IntFlag):
    """A reason to pass a point over. A higher one outweighs all lower ones together."""

    BESIDE_A_RUN = 1
    NEAR_DUPLICATE = 2  # This and `TAKEN` are of the batch and the pending points.
    HOPELESS = 4
    MEASURED = 8
    FAILED = 16
    TAKEN = 32


class CandidatePool:
    """Points `x` in the user's units, and `z` transformed, that are each chosen at most once.

    A point is chosen only among those with the least flaws.
    """

    def __init__(
        self,
        x: Floats,
        space: SearchSpace,
        history: History,
        log_feasibility: Callable[[Floats], Floats] | None,
    ) -> None:
        self.x, self.z, self._space = x, space.domain.inputs.transform(x), space
        self._coordinates = space.coordinates(self.z)
        measured, failed = self._nearness(history.measured), self._nearness(history.failed)
        self._flaws = Flaw.BESIDE_A_RUN * (np.minimum(measured, failed) <= NEAR)
        self._flaws |= Flaw.MEASURED * (measured <= SAME) | Flaw.FAILED * (failed <= SAME)
        if log_feasibility:
            self._flaws |= Flaw.HOPELESS * (log_feasibility(self.z) < np.log(LEAST_FEASIBILITY))
        self._free, self._flaws_cover = np.ones(len(x), bool), 0
        self._gaps, self._gaps_cover = np.full(len(x), np.inf), 0
        self._scores: Floats | None = None

    def best(
        self, score: Callable[[Floats], Floats], taken: Floats, ignored: Flaw, most: int
    ) -> int:
        """Return the position of the highest `score` among the least flawed points.

        The first call scores every point. Later ones score only the `most` whose latest scores are
        highest, as a lazy greedy search does: choosing a point seldom raises another's score.
        """
        allowed = self.least_flawed(taken, ignored)
        if self._scores is None:
            self._scores = score(self.z)
        else:
            if len(allowed) > most:
                allowed = np.sort(allowed[np.argpartition(-self._scores[allowed], most)[:most]])
            self._scores[allowed] = score(self.z[allowed])
        return int(allowed[self._scores[allowed].argmax()])

    def least_flawed(self, taken: Floats, ignored: Flaw) -> NDArray[np.intp]:
        """Return the positions of the best free points. `taken` only gains rows between calls."""
        nearness = self._nearness(taken[self._flaws_cover :])
        self._flaws |= Flaw.NEAR_DUPLICATE * (nearness <= NEAR) | Flaw.TAKEN * (nearness <= SAME)
        self._flaws_cover = len(taken)
        flaws = self._flaws & ~int(ignored)
        return np.flatnonzero(self._free & (flaws == flaws[self._free].min()))

    def gaps(self, others: Floats) -> Floats:
        """Return each point's distance to the nearest of `others`, which only gain rows.

        It is Euclidean, in widths of the bounds, and a different level counts 1.
        """
        new, is_level = others[self._gaps_cover :], self._space.is_categorical
        centres, self._gaps_cover = self._space.coordinates(new) * ~is_level, len(others)
        for rows in blocks(len(self.z) * bool(len(new)), len(new) + len(is_level)):
            squares = NUMPY.squared_distance(self._coordinates[rows] * ~is_level, centres)
            for i in np.flatnonzero(is_level):
                squares = squares + (self.z[rows, i, None] != new[:, i])
            self._gaps[rows] = np.minimum(self._gaps[rows], np.sqrt(squares.min(axis=1)))
        return self._gaps

    def find(self, z: Floats) -> int | None:
        """Return the position of the point `z`, if it is in the pool and free."""
        found = np.flatnonzero(self._free & (self.z == z).all(axis=1))
        return int(found[0]) if len(found) else None

    def flaws(self, position: int) -> Flaw:
        return Flaw(int(self._flaws[position]))

    def take(self, position: int) -> Floats:
        self._free[position] = False
        return np.asarray(self.x[position])

    def _nearness(self, others: Floats) -> Floats:
        return nearness(self._coordinates, self._space.coordinates(others))


def nearness(points: Floats, others: Floats) -> Floats:
    """Return the largest difference in a coordinate from the nearest of `others`, up to `NEAR`."""
    if not len(others):
        return np.full(len(points), np.inf)
    return np.asarray(KDTree(others).query(points, p=np.inf, distance_upper_bound=NEAR)[0])
