"""Maximises an acquisition function: sample many points, then ascend from the best together."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize

from distill.backends.ops import Floats
from distill.domain.search_space import SearchSpace
from distill.optimize.score import Score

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
# SLSQP's steps take cubic time, so under constraints the starts have this many variables in all.
_CONSTRAINED_VARIABLES = 64


def maximise(
    stages: Sequence[Score], space: SearchSpace, best_rows: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return the local maxima that were found, and the samples from which they were sought."""
    count = int(
        np.clip(_RAW_SAMPLES_PER_INPUT * (space.width > 0).sum(), _RAW_SAMPLES, _MOST_RAW_SAMPLES)
    )
    near = space.perturb(rng.choice(best_rows, int(_NEAR * count)), rng)
    tried = np.vstack([best_rows, near, space.uniform(count - len(near), rng)])
    z = _distinct_starts(tried[np.argsort(-stages[0](tried), kind="stable")], space)
    for score in stages:
        z = _ascend(score, space, z, ~space.is_categorical)
    for again in range(_ROUNDS * bool((space.is_discrete & (space.width > 0)).any())):
        others = space.neighbours(z, rng)
        best = stages[-1](others.reshape(-1, z.shape[1])).reshape(len(z), -1).argmax(axis=1)
        if not best.any() and (again or (space.is_discrete == space.is_categorical).all()):
            break
        z = _ascend(stages[-1], space, others[range(len(z)), best], ~space.is_discrete)
    return z, tried


def _distinct_starts(ranked: Floats, space: SearchSpace) -> Floats:
    """Take the best point, and then each time the best that is not beside one already taken."""
    scale = np.where(space.is_categorical | (space.width == 0), 1.0, space.width)
    left, starts = ranked, list[Floats]()
    while len(left) and len(starts) < _STARTS:
        starts.append(left[0])
        left = left[(np.abs(left - left[0]) > _APART * scale).any(axis=1)]
    return np.array(starts)


def _ascend(score: Score, space: SearchSpace, z: Floats, inputs: NDArray[np.bool_]) -> Floats:
    """Ascend along these `inputs`, and return the best setting that each start reached.

    One run serves all starts, since a call of the surrogate costs more than its points do.
    """
    if not len(free := np.flatnonzero(inputs & (space.width > 0))):
        return z
    if is_constrained := space.lattice.is_constrained[free].any():
        z = z[: max(_CONSTRAINED_VARIABLES // len(free), 1)]
    low, width = space.corners[0, free], space.width[free]
    best, best_values, top = z.copy(), np.full(len(z), -np.inf), score(z).max()

    def points(u: Floats) -> Floats:
        moved = z.copy()
        moved[:, free] = low + width * u.reshape(len(z), -1)
        return moved

    def loss(u: Floats) -> tuple[float, Floats]:
        values, gradient = score.with_gradient(moving := points(u))
        better = values > best_values  # The sum may gain while one start loses.
        best[better], best_values[better] = moving[better], values[better]
        # A logarithm falls with a square in the tails, where one start would outweigh all others.
        root = np.sqrt(1 + np.maximum(top - values, 0))
        slopes = gradient[:, free] * width / root[:, None]
        total = (2 * root - np.maximum(values - top, 0)).sum()
        return (float(total), -slopes.ravel()) if np.isfinite(slopes.sum()) else (np.inf, 0 * u)

    start = ((z[:, free] - low) / width).ravel()
    ends = optimize.Bounds(np.zeros(len(start)), np.ones(len(start)))
    options = {"maxiter": _ITERATIONS, "ftol": _SETTLED}
    if is_constrained:
        method, constraints = "SLSQP", _constraints(space, z, free, points)
    else:
        method, constraints, options["maxfun"] = "L-BFGS-B", [], 2 * _ITERATIONS
    optimize.minimize(
        loss, start, jac=True, method=method, bounds=ends, constraints=constraints, options=options
    )
    return space.project(best)


def _constraints(
    space: SearchSpace, starts: Floats, free: NDArray[np.intp], points: Callable[[Floats], Floats]
) -> list[dict[str, Any]]:
    """State the input constraints on all starts as SLSQP takes them. They curve in a `log` input.

    SLSQP needs independent equalities, so the points' moves are held to their null space instead.
    """
    linear, inputs = space.domain.linear, space.domain.inputs
    spans, is_log = np.ptp(space.bounds[free], axis=1), np.isin(free, inputs.logs)
    lengths = np.linalg.norm(linear.matrix[:, free] * spans, axis=1)
    is_equality, origin = linear.low == linear.high, inputs.untransform(starts)
    used = np.tile((lengths > 0) & ~is_equality, 2) & np.isfinite([*linear.low, *linear.high])
    scale, sums = np.tile(lengths, 2)[used], origin @ linear.matrix.T
    normals = np.vstack([linear.matrix, -linear.matrix])[used][:, free] / scale[:, None]
    room = np.hstack([sums - linear.low, linear.high - sums])[:, used].clip(0) / scale
    equalities = linear.matrix[(lengths > 0) & is_equality][:, free] * spans
    basis = linalg.orth((equalities / np.linalg.norm(equalities, axis=1)[:, None]).T).T / spans

    def stated(kind: str, rows: Floats, offsets: Floats | float) -> dict[str, Any]:
        def values(u: Floats) -> Floats:
            moves = (inputs.untransform(points(u)) - origin)[:, free]
            return np.asarray((moves @ rows.T + offsets).ravel())

        def jacobian(u: Floats) -> Floats:
            slopes = space.width[free] * np.where(is_log, inputs.untransform(points(u))[:, free], 1)
            blocks = np.einsum("ab,kj,aj->akbj", np.eye(len(starts)), rows, slopes)
            return np.asarray(blocks.reshape(-1, len(u)))

        return {"type": kind, "fun": values, "jac": jacobian}

    kinds = (("eq", basis, 0.0), ("ineq", normals, room))
    return [stated(kind, rows, offsets) for kind, rows, offsets in kinds if len(rows)]
