"""The joint covariance that goes with a set of predicted variances."""

from typing import Any

import numpy as np

from distill.backends.numpy_ops import NUMPY, blocks
from distill.backends.ops import Floats
from distill.posterior.base import Posterior

# A correlation matrix whose eigenvalues are no further below 0 than this needs no repair.
_NEGLIGIBLE_EIGENVALUE = 1e-11


def joint_covariance(posterior: Posterior[Any], x: Floats, variance: Floats) -> Floats:
    """Return B x N x N covariances for B batches of N points, with `variance` on each diagonal.

    The correlations are computed in float64, so a float32 network's rounding cannot make the result
    indefinite.
    """
    batches, n = variance.shape
    result = np.empty((batches, n, n))
    for rows in blocks(batches, max(n, 1) * max(n, posterior.footprint)):
        at = posterior.marginals(NUMPY, x[rows])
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
    """Drop the negative eigenvalues that rounding leaves where variances are tiny."""
    try:
        np.linalg.cholesky(correlation + _NEGLIGIBLE_EIGENVALUE * np.eye(correlation.shape[-1]))
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(correlation)
        root = vectors * np.sqrt(np.maximum(values, 0))[:, None, :]
        return _normalised(root @ root.mT, NUMPY.sum_squares(root))
    return correlation
