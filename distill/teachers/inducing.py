"""A GP that is known by its values at inducing points: a variational one, or a sparse one."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from distill import limits
from distill.backends.ops import Floats
from distill.data.inputs import Inputs
from distill.data.stored import Arrays, Stored
from distill.domain.domain import Domain
from distill.gp.rows import Rows
from distill.posterior.base import Posterior
from distill.posterior.conditioned import Conditioned
from distill.posterior.kernel import KernelPosterior
from distill.posterior.whitening import square_root, whiten_prior
from distill.teachers.diagnostics import Diagnostics
from distill.teachers.gp import GPTeacher, TeacherRecord


@dataclass(frozen=True)
class Inducing:
    """A Gaussian over the function at m points `x`, in whitened form.

    With `L L' = k(x, x) + jitter I`, `f(x) = prior mean + L v` and `v ~ N(mean, covariance)`.
    `jitter` is in the units of y, squared.
    """

    x: Floats
    mean: Floats
    covariance: Floats
    jitter: float


@dataclass(frozen=True, eq=False, kw_only=True)
class InducingTeacher(GPTeacher):
    """The posterior that `data` implies, conditioned exactly on any rows `observed` since."""

    stored_as = "inducing"

    data: Inducing
    observed: Rows | None = None

    @property
    def support(self) -> Floats:
        return self.data.x if self.observed is None else np.vstack([self.data.x, self.observed.x])

    @cached_property
    def posterior(self) -> Posterior[Any]:
        base = self.inducing_posterior
        return base if self.observed is None else Conditioned(base, self.observed)

    @cached_property
    def inducing_posterior(self) -> KernelPosterior:
        """The posterior before any row was `observed`."""
        data = self.data
        whitener, noise = whiten_prior(self.prior, data.x, np.full(len(data.x), data.jitter))
        factor = square_root(data.covariance)
        return KernelPosterior(self.prior, data.x, noise, whitener, data.mean, factor)

    @property
    def kernel_posterior(self) -> KernelPosterior | None:
        return self.inducing_posterior if self.observed is None else None

    def diagnose(self, domain: Domain) -> Diagnostics:
        return self.diagnostics_from("variational", None, None)

    def condition(self, rows: Rows) -> Self:
        rows = rows.with_default_noise(self.noise_variance)
        rows = rows if self.observed is None else self.observed.join(rows)
        limits.require(len(rows.y), limits.EXACT_ROWS, "observations on a sparse teacher")
        return replace(self, observed=rows.merged() if len(rows.y) else None, check=None)

    def count_numbers(self, size: int) -> int:
        return size * (len(self.data.x.T) + 2 + 2 * size)

    def least_memory(self, float32_copy: bool) -> int:
        """Count two m x m matrices for the inducing points, and two for the observations."""
        m = len(self.data.x)
        return 2 * 8 * (m**2 + (self.size - m) ** 2)

    def to_stored(self) -> Stored:
        data = self.data
        arrays = {"x": data.x, "mean": data.mean, "covariance": data.covariance}
        return self._stored(data.jitter, arrays)

    @classmethod
    def from_stored(cls, record: TeacherRecord, inputs: Inputs, arrays: Arrays) -> Self:
        x = arrays.points("x", inputs)
        arrays.require_at_most(len(x), limits.INDUCING_POINTS, "rows", "x")
        mean, covariance = arrays.take("mean", len(x)), arrays.take("covariance", len(x), len(x))
        return cls(
            prior=record.prior,
            data=Inducing(x, mean, covariance, record.jitter),
            noise_variance=record.noise_variance,
            fitted_noise=record.fitted_noise,
        )
