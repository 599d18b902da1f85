"""The student whose features are its teacher's kernel units."""

from typing import Self

import numpy as np

from distill import limits
from distill.backends.ops import Floats
from distill.data.stored import Arrays, Stored, prefixed
from distill.gp.prior import Prior
from distill.posterior.box import Box
from distill.posterior.kernel import KernelPosterior
from distill.posterior.mean_units import MeanUnits
from distill.students.base import Cost, Student, numbers_in

_ARRAYS = ("points", "noise", "whitener", "weights", "factor")


class KernelStudent(Student[KernelPosterior]):
    features = "kernel"
    stale_after = 64  # Observing keeps it right, and only makes it slower.

    @property
    def cost(self) -> Cost:
        return Cost(numbers_in(self.posterior), self.posterior.size)

    def stored(self) -> Stored:
        arrays = {name: getattr(self.posterior, name) for name in _ARRAYS}
        return Stored({}, prefixed("kernel", arrays))

    @classmethod
    def restored(cls, record: None, prior: Prior, box: Box, arrays: Arrays) -> Self:
        arrays = arrays.under("kernel")
        return cls(restored_units(prior, arrays.points("points", box.inputs), arrays))


def restored_units(prior: Prior, points: Floats, arrays: Arrays) -> KernelPosterior:
    arrays.require((m := len(points)) > 0, "points")
    noise, whitener = arrays.variances("noise", m), arrays.take("whitener", m, m)
    arrays.require(not np.tril(whitener, -1).any(), "whitener")
    weights, factor = arrays.take("weights", m), arrays.take("factor", m, None)
    arrays.require_at_most(factor.shape[1], m, "columns", "factor")
    return KernelPosterior(prior, points, noise, whitener, weights, factor)


def restored_mean(
    prior: Prior, box: Box, arrays: Arrays, outputs: int, *, single: bool
) -> MeanUnits:
    """Read a kernel expansion of the mean, which has at most one point for each teacher's row."""
    points = arrays.points("points", box.inputs)
    arrays.require_at_most(len(points), limits.SPEC_ROWS, "rows", "points")
    return MeanUnits(prior, points, arrays.take("weights", len(points), outputs), single)
