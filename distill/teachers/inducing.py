"""A GP that is known by its values at a few points: a variational one, or a sparse one."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from distill import limits
from distill.backends.ops import Floats
from distill.data.inputs import Inputs
from distill.data.stored import Arrays, Stored
from distill.gp.rows import Rows
from distill.posterior.base import Posterior
from distill.posterior.box import Box
from distill.posterior.conditioned import Conditioned
from distill.posterior.kernel import KernelPosterior
from distill.posterior.whitening import square_root, whiten_prior
from distill.run import Run
from distill.teachers.process import ProcessRecord, ProcessTeacher
from distill.teachers.review import Review, TeacherReport


@dataclass(frozen=True)
class Inducing:
    """A Gaussian over the function at m points `x`, in whitened form.

    With `L L' = k(x, x) + jitter I`, `f(x) = prior mean + L v` and `v ~ N(mean, covariance)`.
    `jitter` is in the user's output units, squared.
    """

    x: Floats
    mean: Floats
    covariance: Floats
    jitter: float


@dataclass(frozen=True, eq=False, kw_only=True)
class InducingTeacher(ProcessTeacher):
    """It keeps no training rows. `observed` are the later ones, merged."""

    stored_as = "inducing"

    data: Inducing
    observed: Rows | None = None

    @property
    def support(self) -> Floats:
        return self.data.x if self.observed is None else np.vstack([self.data.x, self.observed.x])

    @cached_property
    def posterior(self) -> Posterior[Any]:
        return self._units if self.observed is None else Conditioned(self._units, self.observed)

    @property
    def units(self) -> KernelPosterior | None:
        return self._units if self.observed is None else None

    def review(self, box: Box, run: Run, before: TeacherReport | None = None) -> Review:
        self.require_check()
        if before is None:
            return self._review("variational", None, None)
        return Review(before.model_copy(update={"size": self.size}))

    def observing(self, rows: Rows) -> Self:
        rows = rows if self.observed is None else self.observed.join(rows)
        limits.require(len(rows.y), limits.EXACT_ROWS, "observations on a sparse teacher")
        return replace(self, observed=rows.merged() if len(rows.y) else None, check=None)

    def numbers(self, size: int) -> int:
        return size * (len(self.data.x.T) + 2 + 2 * size)

    def least_memory(self, copied: bool) -> int:
        """A covariance and a whitener; and the observations' covariance, as a difference."""
        m = len(self.data.x)
        return 2 * 8 * (m**2 + (self.size - m) ** 2)

    def stored(self) -> Stored:
        data = self.data
        return self._stored(data.jitter, x=data.x, mean=data.mean, covariance=data.covariance)

    @classmethod
    def restored(cls, record: ProcessRecord, inputs: Inputs, arrays: Arrays) -> Self:
        x = arrays.points("x", inputs)
        arrays.require_at_most(len(x), limits.INDUCING_POINTS, "rows", "x")
        mean, covariance = arrays.take("mean", len(x)), arrays.take("covariance", len(x), len(x))
        return cls(
            prior=record.prior,
            data=Inducing(x, mean, covariance, record.jitter),
            noise_variance=record.noise_variance,
            fitted_noise=record.fitted_noise,
        )

    @cached_property
    def _units(self) -> KernelPosterior:
        data = self.data
        whitener, noise = whiten_prior(self.prior, data.x, np.full(len(data.x), data.jitter))
        factor = square_root(data.covariance)
        return KernelPosterior(self.prior, data.x, noise, whitener, data.mean, factor)
