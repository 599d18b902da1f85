"""Selects inducing points by a blocked, randomly pivoted Cholesky factorisation."""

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
    prior: Prior, x: Floats, weights: Floats, most: int, rng: np.random.Generator
) -> Iterator[tuple[NDArray[np.intp], float]]:
    """Yield growing sets of rows of `x`, each with the weighted mean of the residual variance.

    A round samples candidates in proportion to that variance, and keeps those that reduce its sum
    the most. Taking the largest instead would spend the pivots on outlying points.
    """
    z = prior.scale_inputs(NUMPY, x)
    variance = prior.variance_at(NUMPY, z)[:, 0]
    left = variance.copy()
    factor = np.empty((min(most, len(x)), len(x)))
    chosen: list[int] = []
    while len(chosen) < len(factor):
        odds = left * weights
        if not odds.any():
            break
        size = min(_TRIED, int(np.count_nonzero(odds / odds.sum())))
        tried = rng.choice(len(x), size, replace=False, p=odds / odds.sum())
        done = factor[: len(chosen)]
        rest = prior.covariance(NUMPY, z[tried], z) - done[:, tried].T @ done
        room = min(_KEPT, len(factor) - len(chosen))
        kept, root = _best(rest[:, tried], (rest * weights) @ rest.T, variance[tried], room)
        if not kept:
            break
        new = linalg.solve_triangular(root, rest[kept], lower=True, check_finite=False)
        factor[len(chosen) : len(chosen) + len(kept)] = new
        chosen += tried[kept].tolist()
        left = left - np.einsum("ij,ij->j", new, new)
        left[chosen] = 0.0
        left[left <= _DEPENDENT * variance] = 0.0
        yield np.array(chosen), float(np.mean(left * weights))
    if not chosen:  # The prior has no variance anywhere, so any one point will do.
        yield np.array([0]), 0.0


def prefixes(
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


def _best(gram: Floats, gains: Floats, variance: Floats, count: int) -> tuple[list[int], Floats]:
    """Choose greedy pivots of `gram` by `gains[j, j] / gram[j, j]`, with their Cholesky factor."""
    kept, columns = [], []
    start = gram.diagonal().copy()
    for _ in range(count):
        left = gram.diagonal()
        # A candidate that this round has mostly explained has a gain that is mostly rounding.
        usable = left > np.maximum(_DEPENDENT * variance, 1e-4 * start)
        if not usable.any():
            break
        j = int(np.argmax(np.where(usable, gains.diagonal() / np.where(usable, left, 1), -np.inf)))
        share = gram[j] / gram[j, j]
        kept.append(j)
        columns.append(gram[j] / np.sqrt(gram[j, j]))
        cross = np.outer(share, gains[j])
        gains = gains - cross - cross.T + gains[j, j] * np.outer(share, share)
        gram = gram - np.outer(share, gram[j])
    return kept, np.array(columns).reshape(len(kept), len(gram)).T[kept]
