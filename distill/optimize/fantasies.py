"""Bound the cost of conditioning many outputs on many pending points.

Conditioning one output on k points takes a k x k Cholesky factor. When the factors of all outputs
would exceed a budget, only some representative outputs are conditioned. Each other output keeps
the same share of its variance as the representative whose correlations are most like its own. That
is exact for outputs whose covariances are proportional, and every output's variance still falls to
0 at every pending point.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.posterior.base import Posterior

# All factors together hold at most this many numbers. That is enough for 64 outputs and the largest
# batch, so only pending points or observations beyond that are approximated.
_FACTOR_VALUES = 64 * 256**2
_PROBES = 64  # Outputs are compared by their correlations between this many pending points.


def most_outputs(points: int) -> int:
    """Return how many outputs may be conditioned on this many points."""
    return max(_FACTOR_VALUES // points**2, 1)


def representatives(
    posteriors: Sequence[Posterior[Any]], z: Floats, count: int
) -> tuple[list[int], NDArray[np.intp]]:
    """Return the positions of up to `count` posteriors, and for each posterior the nearest one.

    They are chosen by farthest-first traversal. It starts from the least correlated posterior,
    since following that one errs towards too much variance.
    """
    probes = z[:: -(-len(z) // _PROBES)]
    correlations = np.array([_correlations(posterior, probes).ravel() for posterior in posteriors])
    distances = NUMPY.squared_distance(correlations, correlations)
    chosen = [int(np.abs(correlations).sum(axis=1).argmin())]
    while len(chosen) < count and (gaps := distances[chosen].min(axis=0)).any():
        chosen.append(int(gaps.argmax()))
    return chosen, distances[chosen].argmin(axis=0)


def _correlations(posterior: Posterior[Any], z: Floats) -> Floats:
    at = posterior.marginals(NUMPY, z)
    std = np.sqrt(np.where(at.variance > 0, at.variance, np.inf))
    return np.asarray(np.clip(posterior.covariance(NUMPY, at, at) / std / std.T, -1, 1))
