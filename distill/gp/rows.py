"""Gaussian observations of a latent function."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats


@dataclass(frozen=True)
class Rows:
    """Observations `y` at the n x d inputs `x`, each with the variance `noise`.

    `y` has n values for one output, and is n x p for outputs that share a kernel.
    """

    x: Floats
    y: Floats
    noise: Floats

    def __getitem__(self, rows: slice | NDArray[np.intp] | NDArray[np.bool_]) -> "Rows":
        return Rows(self.x[rows], self.y[rows], self.noise[rows])

    def join(self, other: "Rows") -> "Rows":
        pairs = ((self.x, other.x), (self.y, other.y), (self.noise, other.noise))
        return Rows(*(np.concatenate(pair) for pair in pairs))

    def with_default_noise(self, default: float | Floats) -> "Rows":
        """Replace each noise that is NaN, which stands for one that was not stated."""
        return Rows(self.x, self.y, np.where(np.isnan(self.noise), default, self.noise))

    def merged(self) -> "Rows":
        """Sort the rows, and average those with equal inputs by their precisions.

        The posterior is the same as before, and its kernel matrix is smaller and not singular.
        """
        x, group = np.unique(self.x, axis=0, return_inverse=True)
        group = group.ravel()
        least = np.full(len(x), np.inf)
        np.minimum.at(least, group, self.noise)
        # Each precision is relative to its group's highest, so a noise of 0 needs no infinity.
        share = np.divide(least[group], self.noise, out=np.ones(len(group)), where=self.noise > 0)
        total = np.bincount(group, share)
        sums = np.zeros((len(x), *self.y.shape[1:]))
        np.add.at(sums, group, (share * self.y.T).T)
        return Rows(x, (sums.T / total).T, least / total)


def count_distinct(x: Floats, limit: int) -> int | None:
    """Count the distinct rows of `x`, or return None if there are more than `limit`.

    The first rows are tried alone, which often settles it without sorting a million.
    """
    if len(x) > 2 * limit and count_distinct(x[: 2 * limit], limit) is None:
        return None
    count = len(np.unique(x, axis=0))
    return count if count <= limit else None
