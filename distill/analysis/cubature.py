"""A cubature rule for the standard Gaussian in k dimensions.

Its nodes start as Sobol' points, in pairs `z` and `-z`. Such points miss a Gaussian's fourth
moments by a tenth, and those set the variance wherever a function is flat to first order. So the
nodes are then moved to lower the rule's error on all Hermite polynomials `H`:

    error^2 = sum_H rho^degree(H) (sum_i w_i H(z_i))^2 = sum_ij w_i w_j M(z_i, z_j) - 1

The second form is Mehler's formula, with

    M(a, b) = (1 - rho^2)^(-k / 2) exp(rho (2 a . b - rho |a|^2 - rho |b|^2) / (2 - 2 rho^2))
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from distill.backends.ops import Floats
from distill.backends.threads import limit_threads

# Up to each number of dimensions, a rule has this many nodes. They keep a std within about 4% even
# for a function that swings through a period within two stds of the input.
# A coarse rule has the last number of nodes.
_NODES = ((0, 1, 1), (1, 64, 64), (2, 256, 64), (8, 512, 64), (32, 1_024, 256))
_MOST_NODES = 1_024
# The nodes are drawn with the variance `1 + _WIDENING / k` and weighted back, so that they reach
# the tails, where a model's variance grows.
_WIDENING = 1.5
# Rho is the first number, or the second over k, since polynomials of a high degree are too many to
# fit in many dimensions.
_LARGEST_RHO, _RHO_TIMES_DIMENSIONS = 0.3, 1.2
_ITERATIONS = 60  # Further ones lower the error little.
_ROUNDING = 1e-10  # The squared error is a difference from 1, so less than this is not resolved.


class Rule(NamedTuple):
    """K x k nodes and K positive weights. It is exact for polynomials up to degree 3."""

    nodes: Floats
    weights: Floats


def node_count(dimensions: int, *, coarse: bool = False) -> int:
    counts = (few if coarse else many for most, many, few in _NODES if dimensions <= most)
    return next(counts, _MOST_NODES)


@cache
@limit_threads(1)  # Threads would change the rounding, and so the nodes.
def gaussian_rule(dimensions: int, count: int) -> Rule:
    """Return the rule with `count` nodes, which is a power of 2. It depends on nothing else."""
    if not dimensions:
        return Rule(np.zeros((1, 0)), np.ones(1))
    from scipy import optimize, special, stats  # These are slow to import.

    pairs, variance = count // 2, 1 + _WIDENING / dimensions
    cells = np.floor(pairs * stats.qmc.Sobol(dimensions, seed=0).random(pairs))
    z = np.sqrt(variance) * special.ndtri((cells + 0.5) / pairs)
    weights = special.softmax(-0.5 * (1 - 1 / variance) * (z * z).sum(axis=1))
    options = {"maxiter": _ITERATIONS}
    moved = optimize.minimize(
        _log_error, z.ravel(), (weights,), "L-BFGS-B", jac=True, options=options
    )
    z = moved.x.reshape(z.shape)
    values, vectors = np.linalg.eigh((weights * z.T) @ z)
    z = z @ (vectors / np.sqrt(values)) @ vectors.T  # This makes the second moments exact.
    return Rule(np.vstack([z, -z]), np.tile(weights / 2, 2))


def _log_error(flat: Floats, weights: Floats) -> tuple[float, Floats]:
    """Return the log of `error^2` and its gradient, given one node of each pair."""
    z = flat.reshape(len(weights), -1)
    rho = min(_LARGEST_RHO, _RHO_TIMES_DIMENSIONS / z.shape[1])
    rate = rho / (1 - rho * rho)
    own = weights * np.exp(-0.5 * rate * rho * (z * z).sum(axis=1))
    scale = np.outer(own, own) * (1 - rho * rho) ** (-z.shape[1] / 2) / 2
    same = np.exp(rate * z @ z.T)
    even, odd = scale * (same + 1 / same), scale * (same - 1 / same)
    error = abs(even.sum() - 1) + _ROUNDING
    gradient = 2 * rate * (odd @ z - rho * even.sum(axis=1, keepdims=True) * z)
    return float(np.log(error)), gradient.ravel() / error
