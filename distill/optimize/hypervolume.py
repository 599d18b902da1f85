"""The expected hypervolume improvement of independent Gaussian objectives, all minimised."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from distill.backends.ops import Floats
from distill.optimize import gaussian
from distill.optimize.gaussian import ValueAndGradient

_BLOCK_VALUES = 2**15  # Arrays of this size stay in the processor's cache.


@dataclass(frozen=True, eq=False)
class Boxes:
    """B disjoint boxes in m objectives, stored as their E distinct ends and S distinct sides.

    Most boxes share their sides with others, so each integral is computed once.

    Attributes:
        ends: E coordinates of corners.
        objective: for each of those, its column.
        sides: 2 x S, the positions in `ends` of each side's lower and upper end.
        incidence: B x S, 1 where a box has that side.
    """

    ends: Floats
    objective: NDArray[np.intp]
    sides: NDArray[np.intp]
    incidence: sparse.csr_array

    @classmethod
    def of(cls, low: Floats, high: Floats) -> Self:
        """Take the boxes' lower and upper corners, each B x m."""
        count, m = low.shape
        coordinates = np.column_stack([np.tile(np.arange(m), 2 * count), np.ravel([low, high])])
        ends, positions = np.unique(coordinates, axis=0, return_inverse=True)
        sides, which = np.unique(positions.reshape(2, -1), axis=1, return_inverse=True)
        owners = np.arange(count).repeat(m)
        incidence = sparse.csr_array((np.ones(count * m), (owners, which.ravel())))
        return cls(ends[:, 1], ends[:, 0].astype(np.intp), sides, incidence)

    def log_improvement(
        self, mean: Floats, std: Floats, folded: NDArray[np.bool_]
    ) -> ValueAndGradient:
        """Return the log of the expected volume that a point dominates, with its gradients.

        The objectives are independent, so a box adds the product of the expected lengths that the
        point dominates along its sides. `mean` and `std` are N x m. An objective that is `folded`
        is the absolute value of its Gaussian.
        """
        step = max(_BLOCK_VALUES // max(self.incidence.shape), 1)
        parts = [
            self._block(mean[i : i + step].T, std[i : i + step].T, folded)
            for i in range(0, len(mean), step)
        ]
        value, by_mean, by_std = (np.concatenate(column) for column in zip(*parts, strict=True))
        return value, by_mean, by_std

    def _block(self, mean: Floats, std: Floats, folded: NDArray[np.bool_]) -> ValueAndGradient:
        """Here `mean` and `std` are m x N, so that choosing ends and sides copies whole rows."""
        at_ends = gaussian.log_gain(
            self.ends[:, None], mean[self.objective], std[self.objective], folded[self.objective]
        )
        low, high = ((at_ends[0][i], at_ends[1][i], at_ends[2][i]) for i in self.sides)
        lengths, by_mean, by_std = gaussian.log_difference(high, low)
        volumes = self.incidence @ lengths
        largest = volumes.max(axis=0)
        shares = np.exp(volumes - largest)
        total = shares.sum(axis=0)
        weights = self.incidence.T @ (shares / total)
        along = np.eye(len(mean))[self.objective[self.sides[0]]]
        return largest + np.log(total), (weights * by_mean).T @ along, (weights * by_std).T @ along
