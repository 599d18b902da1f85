"""Estimates the parts of a function's variance, from which Sobol indices follow.

`A` and `B` are two independent sets of points, and `A_i` is `A` with the input i of `B`. The
estimators are Saltelli's and Jansen's:

    first_i = E[f(B) (f(A_i) - f(A))],    total_i = E[(f(A_i) - f(A))^2] / 2

where `f` has its mean taken off. Dividing by the variance of `f` gives the indices.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from distill.backends.ops import Floats
from distill.domain.domain import Domain

_SLACK = 1e-9  # A setting that is this share of a step beyond a bound is only rounded.
_BITS = 30  # Sobol' points are multiples of 2 to the minus this.


def unit_pairs(count: int, inputs: int, rng: np.random.Generator) -> Floats:
    """Return `A` and `B`, 2 x count x d: scrambled Sobol' points strictly inside the unit cube."""
    from scipy.stats import qmc  # This is slow to import.

    points = qmc.Sobol(2 * inputs, bits=_BITS, seed=rng).random(count) + 2.0 ** -(_BITS + 1)
    return np.stack(np.hsplit(points, 2))


def uniform_in_bounds(domain: Domain, unit: Floats) -> Floats:
    """Map points of the unit cube to the bounds, in the user's units.

    Each level, whole number or step of an input that has such settings is equally likely.
    """
    has_whole_values = [bool(item.levels or item.integer) for item in domain.inputs.items]
    steps = np.where(domain.steps > 0, domain.steps, has_whole_values)
    first = np.where(has_whole_values, np.ceil(domain.low), domain.low)
    counts = np.floor((domain.high - first) / np.where(steps > 0, steps, np.inf) + _SLACK) + 1
    settings = first + steps * np.floor(unit * counts)
    between = domain.low + unit * (domain.high - domain.low)
    return np.where((steps > 0) & (counts > 0), settings, between)


def mixed(a: Floats, b: Floats) -> Iterator[Floats]:
    """Yield `A_i` for each input."""
    return (np.where(is_taken, b, a) for is_taken in np.eye(a.shape[-1], dtype=bool))


def variances(at_a: Floats, at_b: Floats, at_mixed: Iterable[Floats]) -> Floats:
    """Return the variance, each first-order part and each total part, on a last axis of 1 + 2 d.

    The values of `f` have the points on their first axis. Other axes, such as outputs, are kept.
    """
    # Taking one value off first leaves a constant function exactly 0.
    both = np.concatenate([at_a, at_b]) - at_a[0]
    both -= both.mean(axis=0)
    first, total = [], []
    for values in at_mixed:
        change = values - at_a
        first.append((both[len(at_a) :] * change).mean(axis=0))
        total.append((change * change).mean(axis=0) / 2)
    return np.stack([(both * both).mean(axis=0), *first, *total], axis=-1)


def variances_of(function: Callable[[Floats], Floats], a: Floats, b: Floats) -> Floats:
    return variances(function(a), function(b), map(function, mixed(a, b)))


def indices(parts: Floats) -> tuple[Floats, Floats]:
    """Return the first-order and the total indices for `variances`. A constant function has 0."""
    shares = np.clip(parts[..., 1:] / np.where(parts[..., :1] > 0, parts[..., :1], np.inf), 0, 1)
    first, total = np.split(shares, 2, axis=-1)
    return np.minimum(first, total), total
