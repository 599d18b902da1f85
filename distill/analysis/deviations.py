"""Draws a posterior's deviations from its mean at the points of a Sobol design.

An input's indices need the values at `A`, `B` and its own `A_i` together, and never those at two
inputs' `A_i`. So the draws at `A` and `B` are shared, and each `A_i` is drawn given them. That is
exact, linear in the inputs, and far quicker than evaluating hundreds of whole functions.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack, solve_triangular

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.posterior.base import RESOLUTION, Marginals, Posterior
from distill.report.sobol import mixed

_NEGLIGIBLE = 1e-8  # A factorisation stops when it leaves this share of the largest variance.


def deviations(
    posterior: Posterior[Any], a: Floats, b: Floats, count: int, rng: np.random.Generator
) -> Iterator[Floats]:
    """Yield n x count draws at `A`, at `B` and at each `A_i`, in stds of the point.

    `posterior` has one output, and the points are transformed.
    """
    both = posterior.marginals(NUMPY, np.vstack([a, b]))
    rounding = RESOLUTION * np.median(posterior.variance_scale(NUMPY, both))
    least = float(max(_NEGLIGIBLE * both.variance.max(), rounding))
    root, pivots = _root(posterior.covariance(NUMPY, both, both), least)
    shared = _normal(len(pivots), count, rng)
    yield from np.split(_in_stds(root @ shared, both), 2)
    for points in mixed(a, b):
        at = posterior.marginals(NUMPY, points)
        cross = posterior.covariance(NUMPY, both, at)[pivots]
        loadings = solve_triangular(root[pivots], cross, lower=True, check_finite=False).T
        own, _ = _root(posterior.covariance(NUMPY, at, at) - loadings @ loadings.T, least)
        yield _in_stds(loadings @ shared + own @ _normal(own.shape[1], count, rng), at)


def _root(covariance: Floats, least: float) -> tuple[Floats, NDArray[np.intp]]:
    """Return a pivoted Cholesky factor, n x rank, and the rows in which it is triangular."""
    factor, order, rank, _ = lapack.dpstrf(covariance, tol=least, lower=True)
    if covariance.diagonal().max() <= least:  # LAPACK takes the first pivot however small it is.
        rank = 0
    return np.tril(factor[:, :rank])[np.argsort(order)], order[:rank] - 1


def _normal(rows: int, count: int, rng: np.random.Generator) -> Floats:
    """Draw in pairs of opposite sign, which halves the cost and centres the draws exactly."""
    half = rng.standard_normal((rows, count // 2))
    return np.hstack([half, -half])


def _in_stds(values: Floats, at: Marginals[Any]) -> Floats:
    return np.asarray(values / np.sqrt(np.where(at.variance > 0, at.variance, np.inf)))
