"""The teacher for more rows than an exact GP can hold: Titsias's sparse GP, in one pass."""

import numpy as np
from scipy import linalg

from distill.backends.numpy_ops import NUMPY, blocks
from distill.gp.pivots import pivots
from distill.gp.prior import Prior
from distill.gp.process import Inducing, Rows
from distill.posterior.whitening import raised
from distill.run import Run
from distill.teachers.exact import whiten_prior

_INDUCING_POINTS = {"fast": 512, "balanced": 1024, "thorough": 2048}
_CANDIDATES = 16_384
_LEAST_NOISE = 1e-10  # Of a row's prior variance, so that the precision stays invertible.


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
        if n * unresolved < 0.1 * least_noise:  # Then the exact posterior is 0.1 nats away.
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
