"""A posterior that follows a system which has drifted since its student was trained."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops, Tensor
from distill.gp.draws import Draw
from distill.gp.prior import Prior
from distill.gp.rows import Rows
from distill.posterior.base import Marginals, RandomStream
from distill.posterior.conditioned import Conditioned, State
from distill.posterior.kernel import KernelPosterior
from distill.posterior.whitening import square_root


class Discrepancy(NamedTuple):
    """A GP `d(x, t)` by which the system differs from the student, with the teacher's kernel k:

        cov(d(x, t), d(x', t')) = (lasting + (rough + smooth (1 + u)) exp(-u)) k(x, x')

    where `u = |t - t'| / timescale`, and time is counted in observations. The `lasting` part is a
    change that is over. The `rough` part, Matern 1/2 in time, wanders or jumps. The `smooth` part,
    Matern 3/2, carries a trend such as wear on into the present.
    """

    timescale: float
    lasting: float = 0.0
    rough: float = 0.0
    smooth: float = 0.0

    @property
    def size(self) -> float:
        """Its variance, as a multiple of the prior's."""
        return self.lasting + self.rough + self.smooth

    def factors(self, lags: Floats) -> Floats:
        """Return the factor of k at these differences in time."""
        u = np.abs(lags) / self.timescale
        return np.asarray(self.lasting + (self.rough + self.smooth * (1 + u)) * np.exp(-u))


@dataclass(frozen=True, eq=False, kw_only=True)
class Tracking(Conditioned):
    """The sum of `base` and a `discrepancy`, at the present time, given rows of these `ages`.

    Attributes:
        unconditioned: the teacher's prior, as a posterior.
        room: the number of rows that its graphs are to hold, so that one graph serves for good.
    """

    unconditioned: KernelPosterior
    discrepancy: Discrepancy
    ages: Floats
    room: int | None = None

    @property
    def prior(self) -> Prior:
        return self.unconditioned.prior

    def with_present_rows(self, rows: Rows) -> Self:
        """Condition on more rows, which have the age 0. The discrepancy stays as it is."""
        ages = np.append(self.ages, np.zeros(len(rows.y)))
        rows = self.rows.join(rows)
        return replace(self, rows=rows, ages=ages, known_whitening=None, table=None, room=None)

    def marginals(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Marginals[State]:
        return super().marginals(xp.with_room(self.room), x, inside=inside)

    def covariance(self, xp: Ops, a: Marginals[State], b: Marginals[State]) -> Tensor:
        left, right = (self.prior.scale_inputs(xp, at.state.x) for at in (a, b))
        return super().covariance(xp, a, b) + self.discrepancy.size * self.prior.covariance(
            xp, left, right
        )

    def mean_only(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Tensor:
        xp = xp.with_room(self.room)
        before = xp.settled(self.base.marginals, x, inside=inside)
        covariances = self._covariances_with_rows(xp, x, inside, before)
        covariance = self._joint_with_rows(xp, x, before, covariances)[1]
        alpha = self._whitening.whitener @ self._whitened_residuals
        return before.mean + covariance @ xp.observed(alpha, (0,))

    def draw_basis(self, xp: Ops, at: Marginals[State]) -> Tensor:
        return xp.concat([super().draw_basis(xp, at), self.prior.scale_inputs(xp, at.state.x)])

    def draw(self, stream: RandomStream) -> Draw:
        """Apply Matheron's rule to the present discrepancy too.

        At a row, the discrepancy was a multiple of the present one plus an independent part.
        """
        of_base, (k, d) = super().draw(stream), self.rows.x.shape
        if not self.discrepancy.size:
            return of_base
        rng, scale = (
            stream.branch(2).rng(),
            np.sqrt(self.discrepancy.size) * self.prior.output_scaling.scale,
        )
        present, root = self.prior.kernel.draw(rng), self._root_of_the_past
        at_rows = self._factors / self.discrepancy.size * scale * present(self._scaled_rows)
        at_rows += root @ rng.standard_normal(root.shape[1])
        correction, split = at_rows @ self._whitening.whitener, self._basis_at_rows.shape[1]

        def values(basis: Floats) -> Floats:
            whitened, z = basis[:, split : split + k], basis[:, split + k : split + k + d]
            return np.asarray(of_base(basis) + scale * present(z) - whitened @ correction)

        return values

    def _covariances_with_rows(
        self, xp: Ops, x: Tensor, inside: bool, before: Marginals[Any]
    ) -> Sequence[Tensor]:
        """Return the base's and the prior's. A window's table holds both."""
        found = super()._covariances_with_rows(xp, x, inside, before)
        if len(found) == 2:
            return found
        z, rows = self.prior.scale_inputs(xp, x), xp.constant(self._scaled_rows)
        return [*found, self.prior.covariance(xp.observing, z, rows)]

    def _joint_with_rows(
        self, xp: Ops, x: Tensor, before: Marginals[Any], covariances: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        of_base, kernel = covariances
        prior = xp.settled(self.unconditioned.prior_variance, x)
        variance = before.variance + prior * xp.observed(np.full((1, 1), self.discrepancy.size), ())
        return variance, of_base + kernel * xp.observed(self._factors[None], (1,))

    def _gram(self) -> Floats:
        return super()._gram() + self._gram_of(self.discrepancy.factors(self._lags))

    def _gram_of(self, factors: Floats) -> Floats:
        rows = self._scaled_rows
        return np.asarray(factors * self.prior.covariance(NUMPY, rows, rows))

    @property
    def _lags(self) -> Floats:
        return np.subtract.outer(self.ages, self.ages)

    @cached_property
    def _factors(self) -> Floats:
        return self.discrepancy.factors(self.ages)

    @cached_property
    def _scaled_rows(self) -> Floats:
        return np.asarray(self.prior.scale_inputs(NUMPY, self.rows.x))

    @cached_property
    def _root_of_the_past(self) -> Floats:
        """A root of the discrepancy's covariance at the rows, given the present discrepancy."""
        explained = np.outer(self._factors, self._factors) / self.discrepancy.size
        return square_root(self._gram_of(self.discrepancy.factors(self._lags) - explained))
