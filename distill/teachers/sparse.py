"""The teacher for more rows than an exact GP can hold: Titsias's sparse GP, in one pass."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from distill.backends.numpy_ops import NUMPY, blocks
from distill.backends.ops import Floats
from distill.gp.pivots import pivots
from distill.gp.prior import Prior
from distill.gp.rows import Rows
from distill.posterior.box import Box
from distill.posterior.whitening import raised, whiten_prior
from distill.run import Run
from distill.teachers import held_out
from distill.teachers.inducing import Inducing, InducingTeacher
from distill.teachers.review import Review, TeacherReport

# The pass takes n m^2, so each step up in effort costs four times as much.
_INDUCING_POINTS = {"fast": 512, "balanced": 1024, "thorough": 2048}
_CANDIDATES = 16_384  # Eight for each inducing point, at the least, in at most 256 MB.
_SCORED_ROWS = 4_096  # They settle a score to a few percent.
_LEAST_NOISE = 1e-10  # Of a row's prior variance, so that the precision stays invertible.
_CLOSE_ENOUGH = 0.1  # Nats from the exact posterior, over all rows, at which no point is added.


@dataclass(frozen=True, eq=False, kw_only=True)
class SparseTeacher(InducingTeacher):
    """One that was just made from `summarised`. Its noise includes what it leaves `unresolved`."""

    summarised: Rows
    unresolved: float

    @property
    def anchors(self) -> Floats:
        return self.summarised.x

    def review(self, box: Box, run: Run, before: TeacherReport | None = None) -> Review:
        rows = self.summarised
        own = self.noise_variance - self.unresolved
        warning = (
            f"the data have more detail than the sparse teacher's {self.size:,} inducing points "
            f"resolve, so its noise variance is {self.noise_variance:.3g} instead of {own:.3g}"
        )
        left_out = self.left_out(rows[run.rng("score").permutation(len(rows.y))[:_SCORED_ROWS]])
        return self._review("sparse", len(rows.y), left_out, *[warning] * (self.unresolved > own))

    def left_out(self, rows: Rows) -> held_out.LeftOut:
        return held_out.sparsely(self._units, replace(rows, noise=rows.noise + self.unresolved))

    def lean(self) -> InducingTeacher:
        return InducingTeacher(
            prior=self.prior,
            data=self.data,
            noise_variance=self.noise_variance,
            fitted_noise=self.fitted_noise,
        )


def sparse_teacher(
    prior: Prior, rows: Rows, noise_variance: float, fitted_noise: float | None, run: Run
) -> SparseTeacher:
    inducing, unresolved = sparse_posterior(prior, rows, run)
    return SparseTeacher(
        prior=prior,
        data=inducing,
        noise_variance=noise_variance + unresolved,
        fitted_noise=fitted_noise,
        summarised=rows,
        unresolved=unresolved,
    )


def sparse_posterior(prior: Prior, rows: Rows, run: Run) -> tuple[Inducing, float]:
    """The posterior, and the mean variance that its inducing points leave unresolved.

    With whitened units `phi`, the covariance is `S = (I + sum phi phi' / noise)^-1` and the mean
    `S sum phi (y - prior mean) / noise`. What is unresolved counts as noise, as it does when the
    variational bound is maximised; otherwise the posterior is overconfident at its own points.
    """
    rng, xp, n = run.rng("inducing points"), run.xp, len(rows.y)
    pool = rng.permutation(n)[:_CANDIDATES]
    variance = np.concatenate([prior.variances(rows.x[b]) for b in blocks(*rows.x.shape)])
    floored = raised(rows.noise, _LEAST_NOISE, variance)
    most, least_noise = _INDUCING_POINTS[run.options.effort], floored.min()
    for chosen, unresolved in pivots(prior, rows.x[pool], np.ones(len(pool)), most, rng):
        points = rows.x[pool[chosen]]
        if n * unresolved < _CLOSE_ENOUGH * least_noise:
            break
    noise = np.maximum(rows.noise + unresolved, floored)
    m = len(points)
    whitener, jitter = whiten_prior(prior, points, np.zeros(m))
    scaled_points = xp.constant(prior.scaled(NUMPY, points))
    precision, projection = np.eye(m), np.zeros(m)
    for block in blocks(n, m):
        z = prior.scaled(xp, xp.constant(rows.x[block]))
        root = xp.constant(noise[block, None] ** -0.5)
        units = root * xp.times_upper(prior.covariance(xp, z, scaled_points), xp.constant(whitener))
        residual = root * (xp.constant(rows.y[block, None]) - prior.mean_at(xp, z))
        precision += xp.numpy(units.mT @ units)
        projection += xp.numpy(units.mT @ residual)[:, 0]
        run.report(block.stop / n)
    factor = linalg.cho_factor(precision)
    covariance = linalg.cho_solve(factor, np.eye(m))
    mean = linalg.cho_solve(factor, projection)
    # Whitening again raises the least jitter to each point's own.
    return Inducing(points, mean, (covariance + covariance.T) / 2, float(jitter.min())), unresolved
