"""The kernel student: a sparse GP, whose features are its teacher's kernel at inducing points."""

from typing import Self

import numpy as np

from distill import limits
from distill.backends.ops import Floats
from distill.data.stored import Arrays, Stored, prefixed
from distill.domain.domain import Domain
from distill.gp.prior import Prior
from distill.posterior.kernel import KernelPosterior
from distill.posterior.with_mean import KernelMean
from distill.students.base import Cost, Student, numbers_in

_ARRAYS = ("points", "noise", "whitener", "weights", "factor")


class KernelStudent(Student[KernelPosterior]):
    features = "kernel"
    stale_after = 64  # Conditioning keeps it accurate, and only makes it slower.

    @property
    def cost(self) -> Cost:
        return Cost(numbers_in(self.posterior), self.posterior.size)

    def to_stored(self) -> Stored:
        arrays = {name: getattr(self.posterior, name) for name in _ARRAYS}
        return Stored({}, prefixed("kernel", arrays))

    @classmethod
    def from_stored(cls, record: None, prior: Prior, domain: Domain, arrays: Arrays) -> Self:
        arrays = arrays.under("kernel")
        return cls(read_kernel_posterior(prior, arrays.points("points", domain.inputs), arrays))


def read_kernel_posterior(prior: Prior, points: Floats, arrays: Arrays) -> KernelPosterior:
    arrays.require((m := len(points)) > 0, "points")
    noise, whitener = arrays.variances("noise", m), arrays.take("whitener", m, m)
    arrays.require(not np.tril(whitener, -1).any(), "whitener")
    weights, factor = arrays.take("weights", m), arrays.take("factor", m, None)
    arrays.require_at_most(factor.shape[1], m, "columns", "factor")
    return KernelPosterior(prior, points, noise, whitener, weights, factor)


def read_kernel_mean(
    prior: Prior, domain: Domain, arrays: Arrays, outputs: int, *, float32: bool
) -> KernelMean:
    """Read a kernel expansion of the mean, which has at most one point for each teacher's row."""
    points = arrays.points("points", domain.inputs)
    arrays.require_at_most(len(points), limits.SPEC_ROWS, "rows", "points")
    return KernelMean(prior, points, arrays.take("weights", len(points), outputs), float32)
