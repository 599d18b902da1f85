"""Measurements of one output, or of several that share a kernel."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats


@dataclass(frozen=True)
class Rows:
    """Measurements: `x` is n x d, `y` and `noise` (their variance) have n values.

    Outputs that share a kernel have the same noise in their own units, and a column of `y` each.
    """

    x: Floats
    y: Floats
    noise: Floats

    def __getitem__(self, rows: NDArray[np.intp] | NDArray[np.bool_]) -> "Rows":
        return Rows(self.x[rows], self.y[rows], self.noise[rows])

    def join(self, other: "Rows") -> "Rows":
        pairs = ((self.x, other.x), (self.y, other.y), (self.noise, other.noise))
        return Rows(*(np.concatenate(pair) for pair in pairs))

    def merged(self) -> "Rows":
        """Sorted, and with rows of the same input as one, which leaves a posterior as it is."""
        x, group = np.unique(self.x, axis=0, return_inverse=True)
        group = group.ravel()
        least = np.full(len(x), np.inf)
        np.minimum.at(least, group, self.noise)
        # Precisions relative to the group's best, so that exact rows get 1 and the others 0.
        share = np.divide(least[group], self.noise, out=np.ones(len(group)), where=self.noise > 0)
        total = np.bincount(group, share)
        sums = np.zeros((len(x), *self.y.shape[1:]))
        np.add.at(sums, group, (share * self.y.T).T)
        return Rows(x, (sums.T / total).T, least / total)


def count_distinct(x: Floats, limit: int) -> int | None:
    """None if over `limit`, which the first few rows may settle without sorting a million."""
    if len(x) > 2 * limit and count_distinct(x[: 2 * limit], limit) is None:
        return None
    count = len(np.unique(x, axis=0))
    return count if count <= limit else None
