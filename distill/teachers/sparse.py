"""Titsias's sparse GP, computed in one pass over more rows than an exact GP can hold."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import linalg

from distill.backends.numpy_ops import NUMPY, blocks
from distill.gp.pivots import pivots
from distill.gp.prior import Prior
from distill.gp.rows import Rows
from distill.posterior.whitening import floor_noise, whiten_prior
from distill.run import Run
from distill.teachers.base import PreparedTeacher
from distill.teachers.exact import ExactTeacher
from distill.teachers.inducing import Inducing, InducingTeacher
from distill.teachers.leave_one_out import HeldOutPredictions, of_sparse_gp

# The pass takes n m^2, so each step up in effort costs four times as much.
_INDUCING_POINTS = {"fast": 512, "balanced": 1024, "thorough": 2048}
# Inducing points are chosen among this many rows: at least eight for each, in 256 MB.
_CANDIDATES = 16_384
_SCORED_ROWS = 4_096  # This many rows settle a held-out score to a few percent.
# A row's noise is at least this share of its prior variance, so that the precision matrix stays
# invertible.
_LEAST_NOISE = 1e-10
# No point is added once the KL from the exact posterior is under this many nats.
_CLOSE_ENOUGH = 0.1


@dataclass(frozen=True)
class SparseFit:
    """A sparse GP of `rows`. Its noise includes the variance that it leaves `unresolved`."""

    teacher: InducingTeacher
    rows: Rows
    unresolved: float

    @classmethod
    def of(cls, gp: ExactTeacher, run: Run) -> Self:
        """Approximate `gp`, with its hyperparameters unchanged."""
        inducing, unresolved = sparse_posterior(gp.prior, gp.data, run)
        teacher = InducingTeacher(
            prior=gp.prior,
            data=inducing,
            noise_variance=gp.noise_variance + unresolved,
            fitted_noise=gp.fitted_noise,
        )
        return cls(teacher, gp.data, unresolved)

    def leave_one_out(self, rows: Rows) -> HeldOutPredictions:
        """Predict each of some of its rows from all the others."""
        noisier = replace(rows, noise=rows.noise + self.unresolved)
        return of_sparse_gp(self.teacher.inducing_posterior, noisier)

    def prepare(self, run: Run) -> PreparedTeacher:
        teacher, n = self.teacher, len(self.rows.y)
        held_out = self.leave_one_out(self.rows[run.rng("score").permutation(n)[:_SCORED_ROWS]])
        diagnostics = teacher.diagnostics_from("sparse", n, held_out)
        own = teacher.noise_variance - self.unresolved
        if self.unresolved > own:
            warning = (
                f"the data have more detail than the sparse teacher's {teacher.size:,} inducing "
                f"points resolve, so its noise variance is {teacher.noise_variance:.3g} instead of "
                f"{own:.3g}"
            )
            diagnostics = diagnostics.with_warnings([warning])
        return PreparedTeacher(teacher, replace(teacher), self.rows.x, [diagnostics])


def sparse_posterior(prior: Prior, rows: Rows, run: Run) -> tuple[Inducing, float]:
    """Return the posterior, and the mean variance that its inducing points leave unresolved.

    With whitened features `phi`, the covariance is `S = (I + sum phi phi' / noise)^-1` and the mean
    is `S sum phi (y - prior mean) / noise`. What is unresolved counts as noise, as it does when the
    variational bound is maximised. Otherwise the posterior would be overconfident at its own
    points.
    """
    rng = run.rng("inducing points")
    xp, n = run.xp, len(rows.y)
    pool = rng.permutation(n)[:_CANDIDATES]
    variance = np.concatenate([prior.variances(rows.x[b]) for b in blocks(*rows.x.shape)])
    floored = floor_noise(rows.noise, _LEAST_NOISE, variance)
    most, least_noise = _INDUCING_POINTS[run.options.effort], floored.min()
    for chosen, unresolved in pivots(prior, rows.x[pool], np.ones(len(pool)), most, rng):
        points = rows.x[pool[chosen]]
        if n * unresolved < _CLOSE_ENOUGH * least_noise:
            break
    noise = np.maximum(rows.noise + unresolved, floored)
    m = len(points)
    whitener, jitter = whiten_prior(prior, points, np.zeros(m))
    scaled_points = xp.constant(prior.scale_inputs(NUMPY, points))
    precision, projection = np.eye(m), np.zeros(m)
    for block in blocks(n, m):
        z = prior.scale_inputs(xp, xp.constant(rows.x[block]))
        root = xp.constant(noise[block, None] ** -0.5)
        phi = root * xp.times_upper(prior.covariance(xp, z, scaled_points), xp.constant(whitener))
        residual = root * (xp.constant(rows.y[block, None]) - prior.mean_at(xp, z))
        precision += xp.numpy(phi.mT @ phi)
        projection += xp.numpy(phi.mT @ residual)[:, 0]
        run.report(block.stop / n)
    factor = linalg.cho_factor(precision)
    covariance = linalg.cho_solve(factor, np.eye(m))
    mean = linalg.cho_solve(factor, projection)
    # Only the least jitter is stored, since whitening raises it to each point's own again.
    return Inducing(points, mean, (covariance + covariance.T) / 2, float(jitter.min())), unresolved
