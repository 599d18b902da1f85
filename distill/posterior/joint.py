"""The joint covariance that goes with a set of predicted variances."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from distill.backends.numpy_ops import NUMPY, blocks
from distill.backends.ops import Floats
from distill.posterior.base import Posterior
from distill.posterior.units import Units, as_gaussian

_NEGLIGIBLE_EIGENVALUE = 1e-11  # Of a correlation matrix.


def covariances(
    outputs: Sequence[Posterior[Any]], units: Units, x: Floats, mean: Floats, variance: Floats
) -> Floats:
    """`... x p x N x N` at the user's `... x N x d` points, whose moments are flat.

    A log output's is `m m' (exp(c) - 1)`, from the GP's covariance `c`.
    """
    *batch, n, d = x.shape
    result = np.empty((math.prod(batch), len(outputs), n, n))
    z = units.inputs.logged(x).reshape(len(result), n, d)
    own = as_gaussian(mean, variance, units.mask)[1]
    for i, posterior in enumerate(outputs if z.size else ()):
        result[:, i] = joint_covariance(posterior, z, own[:, i].reshape(-1, n))
        if units.logs[i]:
            m = mean[:, i].reshape(-1, n, 1)
            result[:, i] = np.expm1(result[:, i]) * (m * m.mT)
            result[:, i, range(n), range(n)] = variance[:, i].reshape(-1, n)
    return result.reshape(*batch, len(outputs), n, n)


def joint_covariance(posterior: Posterior[Any], x: Floats, variance: Floats) -> Floats:
    """For B batches of N points, B x N x N: positive semi-definite, with `variance` (B x N) on it.

    Correlations come from float64, so a float32 network's rounding cannot make it indefinite.
    """
    batches, n = variance.shape
    result = np.empty((batches, n, n))
    for rows in blocks(batches, max(n, 1) * max(n, posterior.footprint)):
        at = posterior.at(NUMPY, x[rows])
        covariance = posterior.covariance(NUMPY, at, at)
        correlation = _repaired(_normalised((covariance + covariance.mT) / 2, at.variance))
        std = np.sqrt(variance[rows])
        result[rows] = correlation * (std[:, :, None] * std[:, None, :])
    result[:, range(n), range(n)] = variance
    return result


def _normalised(covariance: Floats, variance: Floats) -> Floats:
    std = np.sqrt(np.where(variance > 0, variance, 1.0))
    correlation = covariance / (std * std.mT)
    n = correlation.shape[-1]
    correlation[:, range(n), range(n)] = 1.0
    return np.asarray(correlation)


def _repaired(correlation: Floats) -> Floats:
    """Where a variance is tiny against the prior's, rounding leaves negative eigenvalues."""
    try:
        np.linalg.cholesky(correlation + _NEGLIGIBLE_EIGENVALUE * np.eye(correlation.shape[-1]))
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(correlation)
        root = vectors * np.sqrt(np.maximum(values, 0))[:, None, :]
        return _normalised(root @ root.mT, NUMPY.sum_squares(root))
    return correlation
