"""A finite set of points to choose from: the user's candidates, or all of a small space."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats
from distill.domain.search_space import SearchSpace


class CandidatePool:
    """Points that are each chosen at most once.

    `x` is in the user's units, and `z` is transformed.
    """

    def __init__(self, x: Floats, space: SearchSpace, rows: Floats, pending: Floats) -> None:
        self.x, self.z, self._space = x, space.domain.inputs.transform(x), space
        self._free, self._measured = ~_among(self.z, pending), _among(self.z, rows)
        self._gaps, self._gaps_cover = np.full(len(x), np.inf), 0
        self._scores: Floats | None = None

    def take_farthest(self, others: Floats, rng: np.random.Generator) -> int:
        """Choose the point farthest from `others`, which only gain rows from call to call."""
        new = self._space.distances_to(self.z, others[self._gaps_cover :])
        self._gaps, self._gaps_cover = np.minimum(self._gaps, new), len(others)
        allowed = self._allowed(measured_too=False)
        gaps = self._gaps[allowed]
        return self._take(rng.choice(allowed[gaps == gaps.max()]))

    def take_best(self, score: Callable[[Floats], Floats], most: int, *, measured_too: bool) -> int:
        """Choose the point with the highest `score`.

        The first call scores every point. Later ones score only the `most` whose latest scores are
        highest, as a lazy greedy search does: choosing a point seldom raises another's score.
        """
        allowed = self._allowed(measured_too=measured_too)
        if self._scores is None:
            self._scores = score(self.z)
        else:
            if len(allowed) > most:
                allowed = np.sort(allowed[np.argpartition(-self._scores[allowed], most)[:most]])
            self._scores[allowed] = score(self.z[allowed])
        return self._take(allowed[self._scores[allowed].argmax()])

    def take_equal(self, z: Floats) -> int | None:
        """Choose the point `z`, measured or not, if it is in the pool and free."""
        found = np.flatnonzero(self._free & _among(self.z, z[None]))
        return self._take(int(found[0])) if len(found) else None

    def _allowed(self, *, measured_too: bool) -> NDArray[np.intp]:
        """Return the free points' positions. Measured ones count only if no other is left."""
        new = self._free & ~self._measured
        return np.flatnonzero(new if new.any() and not measured_too else self._free)

    def _take(self, position: int) -> int:
        self._free[position] = False
        return int(position)


def _among(z: Floats, others: Floats) -> NDArray[np.bool_]:
    """Return whether each row of `z` equals a row of `others`. Adding 0 turns -0.0 into 0.0."""
    known = {row.tobytes() for row in others + 0.0}
    found = np.isin(z[:, 0], others[:, 0])  # This rules out most rows without a Python loop.
    found[found] = [(z[i] + 0.0).tobytes() in known for i in np.flatnonzero(found)]
    return found
