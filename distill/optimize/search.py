"""Maximises an acquisition function: sample many points, then ascend from the best together."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import optimize

from distill.backends.ops import Floats
from distill.domain.search_space import SearchSpace
from distill.optimize.acquisition import Acquisition, Objectives
from distill.optimize.surrogate import Surrogate

_RAW_SAMPLES, _RAW_SAMPLES_PER_INPUT, _MOST_RAW_SAMPLES = 512, 64, 4_096
# This share of the samples lies around the best rows, where a peak is too narrow to hit by chance.
_NEAR = 1 / 4
_STARTS, _ITERATIONS = 10, 60
# Starts differ by this share of the bounds' width, since closer ones mostly end on one peak.
_APART = 0.1
# Changing one level or whole number, and ascending again, is repeated this often at most.
_ROUNDS = 3
# The ascent stops at this relative gain in the sum of the values, which are mostly logarithms.
_SETTLED = 1e-6


def maximise(
    surrogate: Surrogate,
    stages: Sequence[Acquisition],
    objectives: Objectives,
    space: SearchSpace,
    best_rows: Floats,
    rng: np.random.Generator,
) -> Floats:
    """Return points of the space: the local maxima that were found, and then all the samples."""
    count = int(
        np.clip(_RAW_SAMPLES_PER_INPUT * (space.width > 0).sum(), _RAW_SAMPLES, _MOST_RAW_SAMPLES)
    )
    near = space.perturb(rng.choice(best_rows, int(_NEAR * count)), rng)
    anywhere = space.from_unit_cube(rng.random((count - len(near), len(space.width))))
    tried = np.vstack([best_rows, near, anywhere])
    z = _distinct_starts(
        tried[np.argsort(-surrogate.evaluate(stages[0], objectives, tried), kind="stable")], space
    )
    for acquisition in stages:
        z = space.project(
            _ascend(surrogate, acquisition, objectives, space, z, ~space.is_categorical)
        )
    for again in range(_ROUNDS * bool((space.is_discrete & (space.width > 0)).any())):
        others = space.neighbours(z, rng)
        values = surrogate.evaluate(stages[-1], objectives, others.reshape(-1, z.shape[1]))
        best = values.reshape(len(z), -1).argmax(axis=1)
        if not best.any() and (again or (space.is_discrete == space.is_categorical).all()):
            break
        z = _ascend(
            surrogate,
            stages[-1],
            objectives,
            space,
            others[range(len(z)), best],
            ~space.is_discrete,
        )
    return np.vstack([z, tried])


def _distinct_starts(ranked: Floats, space: SearchSpace) -> Floats:
    """Take the best point, and then each time the best that is not beside one already taken."""
    scale = np.where(space.is_categorical | (space.width == 0), 1.0, space.width)
    left, starts = ranked, list[Floats]()
    while len(left) and len(starts) < _STARTS:
        starts.append(left[0])
        left = left[(np.abs(left - left[0]) > _APART * scale).any(axis=1)]
    return np.array(starts)


def _ascend(
    surrogate: Surrogate,
    acquisition: Acquisition,
    objectives: Objectives,
    space: SearchSpace,
    z: Floats,
    inputs: NDArray[np.bool_],
) -> Floats:
    """Run L-BFGS-B along these `inputs`, and return the best point that each start reached.

    One run serves all starts, since a call of the surrogate costs more than its points do.
    """
    if not len(free := np.flatnonzero(inputs & (space.width > 0))):
        return z
    low, width, moving = space.corners[0, free], space.width[free], z.copy()
    best, best_values = z.copy(), np.full(len(z), -np.inf)

    def loss(u: Floats) -> tuple[float, Floats]:
        moving[:, free] = low + width * u.reshape(len(z), -1)
        values, gradient = surrogate.evaluate_with_gradient(acquisition, objectives, moving)
        better = values > best_values  # The sum may gain while one start loses.
        best[better], best_values[better] = moving[better], values[better]
        # A logarithm falls with a square in the tails, where one start would outweigh all others.
        root = np.sqrt(1 + np.maximum(top - values, 0))
        slopes = gradient[:, free] * width / root[:, None]
        total = (2 * root - np.maximum(values - top, 0)).sum()
        return (float(total), -slopes.ravel()) if np.isfinite(slopes.sum()) else (np.inf, 0 * u)

    top = surrogate.evaluate(acquisition, objectives, z).max()
    start = ((z[:, free] - low) / width).ravel()
    options = {"maxiter": _ITERATIONS, "maxfun": 2 * _ITERATIONS, "ftol": _SETTLED}
    ends = optimize.Bounds(np.zeros(len(start)), np.ones(len(start)))
    optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=ends, options=options)
    return best
