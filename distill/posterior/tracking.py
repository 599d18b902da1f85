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
    """A GP `d(x, t)` by which the system differs from the student, with a kernel k in the inputs:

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
    """The sum of `base` and independent `discrepancies` now, given rows of these `ages`.

    Attributes:
        priors: for each discrepancy, the prior that has its kernel, as a posterior.
        room: the number of rows that its graphs are to hold, so that one graph serves for good.
    """

    priors: Sequence[KernelPosterior]
    discrepancies: Sequence[Discrepancy]
    ages: Floats
    room: int | None = None

    def with_present_rows(self, rows: Rows) -> Self:
        """Condition on more rows, which have the age 0. The discrepancies stay as they are."""
        ages = np.append(self.ages, np.zeros(len(rows.y)))
        rows = self.rows.join(rows)
        return replace(self, rows=rows, ages=ages, known_whitening=None, table=None, room=None)

    def marginals(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Marginals[State]:
        return super().marginals(xp.with_room(self.room), x, inside=inside)

    def covariance(self, xp: Ops, a: Marginals[State], b: Marginals[State]) -> Tensor:
        result = super().covariance(xp, a, b)
        for prior, discrepancy in self._present:
            left, right = (prior.scale_inputs(xp, at.state.x) for at in (a, b))
            result = result + discrepancy.size * prior.covariance(xp, left, right)
        return result

    def mean_only(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Tensor:
        xp = xp.with_room(self.room)
        before = xp.settled(self.base.marginals, x, inside=inside)
        covariances = self._covariances_with_rows(xp, x, inside, before)
        covariance = self._joint_with_rows(xp, x, before, covariances)[1]
        alpha = self._whitening.whitener @ self._whitened_residuals
        return before.mean + covariance @ xp.observed(alpha, (0,))

    def draw_basis(self, xp: Ops, at: Marginals[State]) -> Tensor:
        return xp.concat([super().draw_basis(xp, at), at.state.x])

    def draw(self, stream: RandomStream) -> Draw:
        """Apply Matheron's rule to the present discrepancies too.

        At a row, each was a multiple of its present self plus an independent part.
        """
        of_base, (k, d), rng = super().draw(stream), self.rows.x.shape, stream.branch(2).rng()
        if not self._present:
            return of_base
        draws = [_draw_of(prior, own.size, rng) for prior, own in self._present]
        at_rows = self._root_of_the_past @ rng.standard_normal(self._root_of_the_past.shape[1])
        for draw, (_, own) in zip(draws, self._present, strict=True):
            at_rows += own.factors(self.ages) / own.size * draw(self.rows.x)
        correction, split = at_rows @ self._whitening.whitener, self._basis_at_rows.shape[1]

        def values(basis: Floats) -> Floats:
            whitened, x = basis[:, split : split + k], basis[:, split + k : split + k + d]
            return np.asarray(
                of_base(basis) + sum(draw(x) for draw in draws) - whitened @ correction
            )

        return values

    def _covariances_with_rows(
        self, xp: Ops, x: Tensor, inside: bool, before: Marginals[Any]
    ) -> Sequence[Tensor]:
        """Return the base's and then each prior's. A window's table holds them all."""
        found = list(super()._covariances_with_rows(xp, x, inside, before))
        for prior in (one.prior for one in self.priors[len(found) - 1 :]):
            rows = xp.constant(prior.scale_inputs(NUMPY, self.rows.x))
            found.append(prior.covariance(xp.observing, prior.scale_inputs(xp, x), rows))
        return found

    def _joint_with_rows(
        self, xp: Ops, x: Tensor, before: Marginals[Any], covariances: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        variance, (covariance, *kernels) = before.variance, covariances
        for prior, own, kernel in zip(self.priors, self.discrepancies, kernels, strict=True):
            size = xp.observed(np.full((1, 1), own.size), ())
            variance = variance + xp.settled(prior.prior_variance, x) * size
            covariance = covariance + kernel * xp.observed(own.factors(self.ages)[None], (1,))
        return variance, covariance

    def _gram(self) -> Floats:
        lags = np.subtract.outer(self.ages, self.ages)
        grams = (own.factors(lags) * self._among_rows(prior) for prior, own in self._present)
        return sum(grams, super()._gram())

    def _among_rows(self, prior: Prior) -> Floats:
        z = prior.scale_inputs(NUMPY, self.rows.x)
        return np.asarray(prior.covariance(NUMPY, z, z))

    @cached_property
    def _present(self) -> list[tuple[Prior, Discrepancy]]:
        """The discrepancies that are not 0, with their priors."""
        pairs = zip(self.priors, self.discrepancies, strict=True)
        return [(one.prior, own) for one, own in pairs if own.size]

    @cached_property
    def _root_of_the_past(self) -> Floats:
        """A root of the discrepancies' covariance at the rows, given the present ones."""
        lags, total = np.subtract.outer(self.ages, self.ages), np.zeros((len(self.ages),) * 2)
        for prior, own in self._present:
            factors = own.factors(self.ages)
            explained = np.outer(factors, factors) / own.size
            total += (own.factors(lags) - explained) * self._among_rows(prior)
        return square_root(total)


def _draw_of(prior: Prior, size: float, rng: np.random.Generator) -> Draw:
    """Draw a function of unscaled points, with `size` times the prior's covariance."""
    draw, scale = prior.kernel.draw(rng), np.sqrt(size) * prior.output_scaling.scale
    return lambda x: scale * draw(prior.scale_inputs(NUMPY, x))
