"""Selects inducing points by a blocked, randomly pivoted Cholesky factorisation.

The random pivots are those of RPCholesky (Chen, Epperly, Tropp and Webber). The greedy choice among
each round's candidates is an addition to it.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.gp.prior import Prior

# A point with a smaller share of its prior variance left unexplained adds only rounding error.
_DEPENDENT = 1e-11
# Each round samples this many candidates and keeps this many, so that one matrix product serves
# many pivots.
_TRIED, _KEPT = 96, 32


def pivots(
    prior: Prior, x: Floats, weights: Floats, max_rank: int, rng: np.random.Generator
) -> Iterator[tuple[NDArray[np.intp], float]]:
    """Yield growing sets of rows of `x`, each with the mean of `weights` * residual variance.

    A round samples candidates in proportion to that product, and keeps those that reduce its sum
    the most. Taking the largest instead would spend the pivots on outlying points.
    """
    z = prior.scale_inputs(NUMPY, x)
    variance = prior.variance_at(NUMPY, z)[:, 0]
    residual = variance.copy()
    factor = np.empty((min(max_rank, len(x)), len(x)))
    chosen: list[int] = []
    while len(chosen) < len(factor):
        sampling_weights = residual * weights
        if not sampling_weights.any():
            break
        size = min(_TRIED, int(np.count_nonzero(sampling_weights / sampling_weights.sum())))
        tried = rng.choice(len(x), size, replace=False, p=sampling_weights / sampling_weights.sum())
        factor_so_far = factor[: len(chosen)]
        residual_covariance = (
            prior.covariance(NUMPY, z[tried], z) - factor_so_far[:, tried].T @ factor_so_far
        )
        room = min(_KEPT, len(factor) - len(chosen))
        kept, root = _greedy_pivots(
            residual_covariance[:, tried],
            (residual_covariance * weights) @ residual_covariance.T,
            variance[tried],
            room,
        )
        if not kept:
            break
        new = linalg.solve_triangular(
            root, residual_covariance[kept], lower=True, check_finite=False
        )
        factor[len(chosen) : len(chosen) + len(kept)] = new
        chosen += tried[kept].tolist()
        residual = residual - np.einsum("ij,ij->j", new, new)
        residual[chosen] = 0.0
        residual[residual <= _DEPENDENT * variance] = 0.0
        yield np.array(chosen), float(np.mean(residual * weights))
    if not chosen:  # The prior has no variance anywhere, so any one point will do.
        yield np.array([0]), 0.0


def nested_inducing_sets(
    prior: Prior, x: Floats, weights: Floats, counts: Sequence[int], rng: np.random.Generator
) -> Iterator[NDArray[np.intp]]:
    """Yield the first pivots for each of the rising `counts`, until the kernel's rank runs out."""
    rounds, chosen = pivots(prior, x, weights, max(counts, default=0), rng), np.empty(0, np.intp)
    for count in counts:
        while len(chosen) < count and (more := next(rounds, None)):
            chosen = more[0]
        yield chosen[:count]
        if len(chosen) < count:
            return


def _greedy_pivots(
    gram: Floats, gains: Floats, variance: Floats, count: int
) -> tuple[list[int], Floats]:
    """Choose up to `count` of the candidates, and return them with their Cholesky factor.

    With R the candidates' residual covariance with all points, `gram` is its block among the
    candidates, and `gains` is `R diag(weights) R'`. Pivot j lowers the weighted trace by `gains[j,
    j] / gram[j, j]`.
    """
    kept, columns = [], []
    start = gram.diagonal().copy()
    for _ in range(count):
        residual = gram.diagonal()
        # A candidate that this round has mostly explained has a gain that is mostly rounding.
        usable = residual > np.maximum(_DEPENDENT * variance, 1e-4 * start)
        if not usable.any():
            break
        j = int(
            np.argmax(np.where(usable, gains.diagonal() / np.where(usable, residual, 1), -np.inf))
        )
        share = gram[j] / gram[j, j]
        kept.append(j)
        columns.append(gram[j] / np.sqrt(gram[j, j]))
        cross = np.outer(share, gains[j])
        gains = gains - cross - cross.T + gains[j, j] * np.outer(share, share)
        gram = gram - np.outer(share, gram[j])
    return kept, np.array(columns).reshape(len(kept), len(gram)).T[kept]
