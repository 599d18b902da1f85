"""Radial units on a teacher's rows, which tell a network where a point lies among them.

A GP's variance dips at every row. Plain layers spend most of their capacity on those dips and still
miss them; as a function of these few summaries, every dip looks alike.
"""

from typing import NamedTuple

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops, Tensor

MARKS = 2  # The logarithms of the teacher's variance at a row, with that row and without it.

_SOFTNESS = 0.1  # Of the squared spacing. Less sharpens a unit, and did no better from 0.001 up.
# Added to the squared offset before its logarithm: about what each of the two means can resolve.
_LEAST_SQUARES = (1e-2, 1e-4)
# And this share of the squared distance to the near centres. In the middle of a gap the offset
# passes through 0, and the variance would have a notch there, just where an optimizer looks.
_BLUR = 0.2
# Expanding a squared distance in float32 errs by 1e-7 of this, a thousandth of the softness.
_LARGEST_SINGLE_SQUARE = 1e3


class Nearness(NamedTuple):
    """With `a = u * metric`, in which neighbouring centres are at most about 1 apart, the units are

        q_j = (|a - centre_j|^2 + softness)^-2

    For the weights `q`, and again for `q^2`, which sees fewer rows, the summaries are the log of
    their sum, the log of the squared offset of `a` from the centres' weighted mean, and the marks'
    weighted mean. The last summary is the second offset's direction.
    """

    metric: Floats  # e
    centres: Floats  # M x e
    marks: Floats  # M x MARKS

    @property
    def width(self) -> int:
        return 2 * (2 + MARKS) + len(self.metric)

    def __call__(self, xp: Ops, u: Tensor) -> list[Tensor]:
        """At embedded points, in a network's precision."""
        e, norms = len(self.metric), NUMPY.sum_squares(self.centres)
        ones = np.ones_like(norms)
        a = u * xp.constant(self.metric)
        if norms.max() <= _LARGEST_SINGLE_SQUARE:
            a = xp.to_network(a)
        weight, bias = np.hstack([-2 * self.centres, ones]).T.copy(), norms[:, 0] + _SOFTNESS
        squared = xp.affine(xp.concat([a, xp.sum_squares(a)]), weight, bias)
        a, units = xp.to_network(a), xp.inverse_square(xp.to_network(squared))
        values, summaries = xp.constant(np.hstack([ones, self.centres, self.marks])), []
        both = [units @ values, (units * units) @ values]
        totals = [xp.columns(sums, [0]) for sums in both]
        logs = [xp.log(total) for total in totals]
        # The ratio of the totals is a weighted mean of 1 / q. Only rounding can reach the floor.
        blur = _BLUR * xp.maximum(xp.exp(0.5 * (logs[0] - logs[1])) - _SOFTNESS, 0.0)
        for sums, total, log, least in zip(both, totals, logs, _LEAST_SQUARES, strict=True):
            means = sums / total
            offset = a - xp.columns(means, range(1, 1 + e))
            square = xp.sum_squares(offset) + blur + least
            summaries += [log, xp.log(square), xp.columns(means, range(1 + e, 1 + e + MARKS))]
        return [*summaries, offset / xp.sqrt(1.0 + square)]
