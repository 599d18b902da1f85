"""Pools a kernel's values at a teacher's rows into a few features of where a point lies.

A GP's variance dips at every training input. Dense layers spend most of their capacity on those
dips and still miss them. As a function of these features, every dip looks alike.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distill.backends.ops import Floats, Ops, Tensor

# Before its coordinates, a centre's values are 1 and three logarithms: of the teacher's variance
# there, of its leave-one-out variance, and of the number of rows that crowd around it.
LEADING_VALUES = 4
POOLINGS = 2  # Each term is pooled with the weights q, and with q^2, which favours the nearest.
# At most this many terms are pooled, since each costs as much again, and an offset has at most this
# many coordinates.
MOST_TERMS, MOST_COORDINATES = 3, 24

# A total weight counts as at least this, so the features level off far from all centres.
_LEAST_TOTAL = 1e-6
_LEAST_VARIANCE = 1e-9  # This share of a term's usual variance is added where it has none.
_BLUR = 0.1  # At a centre, this is added to an offset's square, in the centres' spacings.


class RadialFeatures(NamedTuple):
    """Features for T terms of a kernel's sum, on M centres. Nothing in them is trained.

    With k a term, centre j has the weight

        q_j = k(x, c_j)^2 / (k(x, x) variances_j - k(x, c_j)^2)

    which is the variance that one noisy row at c_j would explain, over what it would leave. Each
    pooling gives the logarithm of the total weight, the weighted means of the logarithms, and
    the length and the direction of the point's offset from the weighted mean centre.

    Attributes:
        terms: the positions of the terms among the kernel's.
        variances: T x M, `k(c_j, c_j)` plus a noise that sets how sharp the centre's peak is.
        softness: T, that noise as a share of the whole, at a usual centre.
        values: T x M x (LEADING_VALUES + k), each centre's values times its importance.
        projections: T x e x k, which map an embedded point to the k coordinates of the offsets.
    """

    terms: tuple[int, ...]
    softness: Floats
    variances: Floats
    values: Floats
    projections: Floats

    @property
    def width(self) -> int:
        return POOLINGS * len(self.terms) * (len(self.values.T) + 1)

    def __call__(
        self, xp: Ops, u: Tensor, kernels: Sequence[Tensor], diagonals: Sequence[Tensor]
    ) -> list[Tensor]:
        """Return the features at the embedded points `u`, given each term's values there."""
        count, width = POOLINGS * len(self.terms), self.values.shape[-1]
        k, least = width - LEADING_VALUES, _LEAST_TOTAL * np.eye(width)[0]
        pairs = zip(self.terms, self.variances, strict=True)
        odds = [_odds(xp, kernels[term], diagonals[term], own) for term, own in pairs]
        pooled = [
            xp.affine(weights, values, least)
            for q, values in zip(odds, self.values, strict=True)
            for weights in (q, q * q)
        ]
        # All poolings go on side by side, since a graph's time for one point is mostly its steps.
        sums, places = xp.concat(pooled), np.arange(count * width).reshape(count, width)
        totals = xp.columns(sums, places[:, 0].tolist())
        means = sums / xp.columns(sums, places[:, 0].repeat(width).tolist())
        own = u @ xp.constant(np.hstack(list(self.projections.repeat(POOLINGS, axis=0))))
        offsets = own - xp.columns(means, places[:, LEADING_VALUES:].ravel().tolist())
        pooling = np.arange(count).repeat(k)
        squares = (offsets * offsets) @ xp.constant(np.eye(count)[pooling]) + self._blur(xp, totals)
        return [
            xp.log(xp.concat([totals, squares])),
            xp.columns(means, places[:, 1:LEADING_VALUES].ravel().tolist()),
            offsets / xp.columns(xp.sqrt(1.0 + squares), pooling.tolist()),
        ]

    def _blur(self, xp: Ops, totals: Tensor) -> Tensor:
        """Return what is added to each squared offset, which grows as the centres are further off.

        In the middle of a gap an offset passes through 0, as it does at a centre, and the network
        would predict a false dip there.
        """
        first = np.arange(POOLINGS * len(self.terms)) // POOLINGS * POOLINGS
        broad, sharp = (xp.columns(totals, (first + i).tolist()) for i in range(POOLINGS))
        return broad / (broad + sharp) * xp.constant(_BLUR / self.softness.repeat(POOLINGS))


def _odds(xp: Ops, kernel: Tensor, diagonal: Tensor, variances: Floats) -> Tensor:
    whole = (diagonal + _LEAST_VARIANCE * variances.mean()) * xp.constant(variances)
    return xp.to_network(xp.odds(kernel, whole))
