"""Find where a score is highest: try many points, and climb from the best of them together."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import optimize

from distill.backends.ops import Floats
from distill.optimize.belief import Belief
from distill.optimize.scores import Aims, Score
from distill.optimize.space import Space

_TRIED, _TRIED_PER_INPUT, _MOST_TRIED = 512, 64, 4_096
_NEAR = 1 / 4  # Of those, around the best rows, where a peak is too narrow to hit by chance.
_STARTS, _ITERATIONS = 10, 60
_APART = 0.1  # Of the bounds' width: closer starts mostly end on one peak.
_ROUNDS = 3  # Of changing one level or whole number, and climbing again.
_SETTLED = 1e-6  # Of the scores' sum, which are mostly logarithms.


def searched(
    belief: Belief,
    stages: Sequence[Score],
    aims: Aims,
    space: Space,
    best_rows: Floats,
    rng: np.random.Generator,
) -> Floats:
    """Points of the space: the peaks that were found, and all that were tried."""
    count = int(np.clip(_TRIED_PER_INPUT * (space.width > 0).sum(), _TRIED, _MOST_TRIED))
    near = space.around(rng.choice(best_rows, int(_NEAR * count)), rng)
    anywhere = space.spread(rng.random((count - len(near), len(space.width))))
    tried = np.vstack([best_rows, near, anywhere])
    z = _apart(tried[np.argsort(-belief.worth(stages[0], aims, tried), kind="stable")], space)
    for score in stages:
        z = space.nearest(_climbed(belief, score, aims, space, z, ~space.levels))
    for again in range(_ROUNDS * bool((space.discrete & (space.width > 0)).any())):
        others = space.neighbours(z, rng)
        worth = belief.worth(stages[-1], aims, others.reshape(-1, z.shape[1]))
        best = worth.reshape(len(z), -1).argmax(axis=1)
        if not best.any() and (again or (space.discrete == space.levels).all()):
            break
        z = _climbed(belief, stages[-1], aims, space, others[range(len(z)), best], ~space.discrete)
    return np.vstack([z, tried])


def _apart(ranked: Floats, space: Space) -> Floats:
    """The best, and then each time the best that is not beside one already taken."""
    scale = np.where(space.levels | (space.width == 0), 1.0, space.width)
    left, starts = ranked, list[Floats]()
    while len(left) and len(starts) < _STARTS:
        starts.append(left[0])
        left = left[(np.abs(left - left[0]) > _APART * scale).any(axis=1)]
    return np.array(starts)


def _climbed(
    belief: Belief, score: Score, aims: Aims, space: Space, z: Floats, inputs: NDArray[np.bool_]
) -> Floats:
    """Along these `inputs`. One run serves all starts, since a call costs more than its points."""
    if not len(free := np.flatnonzero(inputs & (space.width > 0))):
        return z
    low, width, moving = space.ends[0, free], space.width[free], z.copy()
    best, best_worth = z.copy(), np.full(len(z), -np.inf)

    def loss(u: Floats) -> tuple[float, Floats]:
        moving[:, free] = low + width * u.reshape(len(z), -1)
        worth, gradient = belief.sloped(score, aims, moving)
        better = worth > best_worth  # The sum may gain while one start loses.
        best[better], best_worth[better] = moving[better], worth[better]
        # A logarithm falls with a square in the tails, where one start would outweigh all others.
        root = np.sqrt(1 + np.maximum(top - worth, 0))
        slopes = gradient[:, free] * width / root[:, None]
        total = (2 * root - np.maximum(worth - top, 0)).sum()
        return (float(total), -slopes.ravel()) if np.isfinite(slopes.sum()) else (np.inf, 0 * u)

    top = belief.worth(score, aims, z).max()
    start = ((z[:, free] - low) / width).ravel()
    options = {"maxiter": _ITERATIONS, "maxfun": 2 * _ITERATIONS, "ftol": _SETTLED}
    ends = optimize.Bounds(np.zeros(len(start)), np.ones(len(start)))
    optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=ends, options=options)
    return best
