"""Radial basis functions on a teacher's training inputs, pooled into a few features.

A GP's variance dips at every training input. Dense layers spend most of their capacity on those
dips and still miss them. As a function of these few features, every dip looks alike.
"""

from typing import NamedTuple

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops, Tensor

# Each centre carries the log of the teacher's variance there, and the log of its leave-one-out
# variance.
LOG_VARIANCES = 2

# This share of the squared spacing keeps a basis function finite at its centre. Values down to
# 0.001 did no better.
_SOFTNESS = 0.1
# These are added to the squared offsets before their logarithms. They are about the smallest that
# each of the two weighted means can resolve.
_LEAST_SQUARES = (1e-2, 1e-4)
# This share of the squared distance to the nearby centres is added too. In the middle of a gap the
# offset passes through 0, and the variance would have a notch just where an optimizer looks.
_BLUR = 0.2
# Up to this squared norm, distances are computed in float32, whose error of 1e-7 of the norm is
# then a thousandth of the softness.
_LARGEST_SINGLE_SQUARE = 1e3


class FixedRadialFeatures(NamedTuple):
    """Features of where a point lies among the centres. Nothing in them is trained.

    With `a = u * metric`, in which neighbouring centres are at most about 1 apart, the basis
    functions are

        q_j = (|a - centre_j|^2 + softness)^-2

    They are pooled with the weights `q`, and again with `q^2`, which is more local. Each pooling
    gives the log of the weights' sum, the log of the squared offset of `a` from the weighted mean
    centre, and the weighted mean of `log_variances`. The last features are the direction of the
    second offset.
    """

    metric: Floats  # e
    centres: Floats  # M x e
    log_variances: Floats  # M x LOG_VARIANCES

    @property
    def width(self) -> int:
        return 2 * (2 + LOG_VARIANCES) + len(self.metric)

    def __call__(self, xp: Ops, u: Tensor) -> list[Tensor]:
        """Return the features at the embedded points `u`, in a network's precision."""
        e, norms = len(self.metric), NUMPY.sum_squares(self.centres)
        ones = np.ones_like(norms)
        a = u * xp.constant(self.metric)
        if norms.max() <= _LARGEST_SINGLE_SQUARE:
            a = xp.to_network(a)
        weight, bias = np.hstack([-2 * self.centres, ones]).T.copy(), norms[:, 0] + _SOFTNESS
        squared = xp.affine(xp.concat([a, xp.sum_squares(a)]), weight, bias)
        a, radial = xp.to_network(a), xp.inverse_square(xp.to_network(squared))
        values, summaries = xp.constant(np.hstack([ones, self.centres, self.log_variances])), []
        both = [radial @ values, (radial * radial) @ values]
        totals = [xp.columns(sums, [0]) for sums in both]
        logs = [xp.log(total) for total in totals]
        # The ratio of the totals is a weighted mean of 1 / q. Only rounding can reach the floor.
        blur = _BLUR * xp.maximum(xp.exp(0.5 * (logs[0] - logs[1])) - _SOFTNESS, 0.0)
        for sums, total, log, least in zip(both, totals, logs, _LEAST_SQUARES, strict=True):
            means = sums / total
            offset = a - xp.columns(means, range(1, 1 + e))
            square = xp.sum_squares(offset) + blur + least
            summaries += [
                log,
                xp.log(square),
                xp.columns(means, range(1 + e, 1 + e + LOG_VARIANCES)),
            ]
        return [*summaries, offset / xp.sqrt(1.0 + square)]
