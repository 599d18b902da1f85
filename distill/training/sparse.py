"""The teacher for more rows than an exact GP can hold: Titsias's sparse GP, in one pass."""

import numpy as np
from scipy import linalg

from distill.gp.prior import Prior
from distill.gp.process import Inducing, Rows
from distill.ops import NUMPY
from distill.posterior.base import blocks
from distill.posterior.teacher import whiten_prior
from distill.training.pivots import pivots
from distill.training.run import Run

_INDUCING_POINTS = {"fast": 512, "balanced": 1024, "thorough": 2048}
_CANDIDATES = 16_384
_LEAST_NOISE = 1e-10  # Of the prior's variance, so that the precision stays invertible.


def sparse_posterior(prior: Prior, rows: Rows, run: Run) -> Inducing:
    """With whitened units `phi`: covariance `S = (I + sum phi phi' / noise)^-1` and mean
    `S sum phi (y - prior mean) / noise`. Memory does not grow with the rows.
    """
    rng, xp, n = run.rng("inducing points"), run.xp, len(rows.y)
    pool = rng.permutation(n)[:_CANDIDATES]
    floor = _LEAST_NOISE * prior.variance_at(NUMPY, prior.scaled(NUMPY, rows.x[pool])).mean()
    noise = np.maximum(rows.noise, floor)
    most = _INDUCING_POINTS[run.options.effort]
    for chosen, left in pivots(prior, rows.x[pool], 1 / noise[pool], most, rng):
        points = rows.x[pool[chosen]]
        if n * left < 0.1:  # This bounds the KL from the exact posterior, in nats.
            break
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
    return Inducing(points, mean, (covariance + covariance.T) / 2, float(jitter[0]))
