"""Follows gradients to the points at which a student is furthest from its teacher."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from distill.backends.ops import Floats, Tensor
from distill.run import Run
from distill.students.oracle import TeacherOracle
from distill.students.sampler import Sampler
from distill.students.slopes import Answers, differentiable_teacher, gradients, tangent
from distill.students.targets import Targets, gaussian_kl, variance_floor


class Budget(NamedTuple):
    """The points screened, the starts, and their moves in rounds that each keep a quarter."""

    screened: int
    starts: int
    moves: tuple[int, ...]


QUICK, THOROUGH = Budget(512, 192, (8, 8, 10)), Budget(6_144, 896, (10, 14, 26))

# Each row can have a peak of its own, so there are at most this many more starts than rows.
_SPARE_STARTS = 256
_SHARE_BY_KL = 1 / 5  # This share of the starts climbs the KL. The rest seek overconfidence.
_SHORTEST, _LONGEST = 0.003, 0.2  # First steps are log-uniform between these shares of the spread.
# A step grows by the first factor while its slope keeps its sign, and else shrinks by the second.
_GROWTH, _SHRINKAGE = 1.5, 0.4
# A gradient is projected by a step of the first share of the widths. What then moves by less than
# the second has only been rounded.
_PROBE, _STILL = 1e-5, 1e-10


def search(
    student: Answers,
    oracle: TeacherOracle,
    known: Floats,
    budget: Budget,
    rng: np.random.Generator,
    run: Run,
    floor: float = 0.0,
) -> tuple[Floats, Targets]:
    """Climb from the worst among the `known` points and many fresh ones, and from random ones.

    Each start climbs alone, so that they do not crowd onto one peak. It moves by Rprop, which has
    a step for each input and reads only the gradient's signs, since peaks differ in width by orders
    of magnitude. `floor` is added to both variances in the KL.

    Returns the worst point on each path, and the teacher's answers along all of them.
    """
    sampler, domain = oracle.sampler, oracle.sampler.domain
    x, by_kl = _starts(student, oracle, known, budget, rng, run)
    theirs, xp = differentiable_teacher(oracle, run, training=True)
    ours = tangent(student, xp)

    def errors(points: Tensor, rows: slice) -> tuple[Tensor, ...]:
        (mean, variance), (wanted, right) = ours(points), theirs(points)
        least = xp.constant(variance_floor(oracle.prior, xp.numpy(points), xp.numpy(wanted)))
        kl = gaussian_kl(xp, mean - wanted, variance + least + floor, right + least + floor)
        shortage, climbs_kl = torch.log((right + least) / (variance + least)), by_kl[active][rows]
        return torch.where(xp.constant(climbs_kl) > 0, kl, shortage), wanted, right

    steps = np.exp(rng.uniform(np.log(_SHORTEST), np.log(_LONGEST), (len(x), 1))) * sampler.spread
    worst, heights, signs = x.copy(), np.full(len(x), -np.inf), np.zeros(x.shape)
    active, paths = np.arange(len(x)), []
    for moves in budget.moves:
        for _ in range(moves if domain.varying else 1):
            gradient, height, *moments = gradients(errors, x[active], xp)
            paths.append((x[active], *moments))
            higher = height > heights[active]
            worst[active[higher]], heights[active[higher]] = x[active[higher]], height[higher]
            if domain.input_constraints:
                gradient = _along_the_constraints(gradient, x[active], sampler)
            agreement = np.sign(gradient) * signs[active]
            steps[active] *= np.select([agreement > 0, agreement < 0], [_GROWTH, _SHRINKAGE], 1)
            steps = np.minimum(steps, sampler.spread)
            signs[active] = np.sign(gradient)
            x[active] = sampler.project(x[active] + signs[active] * steps[active])
        kinds = (active[by_kl[active] == kind] for kind in (True, False))
        active = np.concatenate([_highest(heights, one, -(-len(one) // 4)) for one in kinds])
    return worst, oracle.checked(*map(np.concatenate, zip(*paths, strict=True)))


def _along_the_constraints(gradient: Floats, x: Floats, sampler: Sampler) -> Floats:
    """Remove the part of each gradient that leaves the domain, which could decide all its signs."""
    width = sampler.domain.high - sampler.domain.low
    scaled = np.nan_to_num(gradient * width)
    scaled /= np.maximum(np.abs(scaled).max(axis=1, keepdims=True), np.finfo(float).tiny)
    moves = sampler.project(x + _PROBE * width * scaled) - sampler.project(x)
    return np.where(np.abs(moves) > _STILL * width, moves, 0.0)


def _starts(
    student: Answers,
    oracle: TeacherOracle,
    known: Floats,
    budget: Budget,
    rng: np.random.Generator,
    run: Run,
) -> tuple[Floats, NDArray[np.bool_]]:
    """Return the starting points, and whether each is to climb the KL."""
    sampler = oracle.sampler
    count = oracle.affordable(min(budget.starts, oracle.teacher.size + _SPARE_STARTS))
    x = sampler.project(sampler.for_training(oracle.affordable(budget.screened), rng))
    tried = oracle.targets(np.concatenate([known, x]), run, training=True)
    (mean, variance), rows = student(tried.x)[..., 0].T, np.arange(len(tried))
    far = _highest(tried.kl(mean, variance), rows, int(_SHARE_BY_KL * count))
    low = _highest(-tried.std_ratio(variance), rows, (count - len(far)) // 2)
    x = np.concatenate([tried.x[far], tried.x[low], x[: count - len(far) - len(low)]])
    return x, np.arange(len(x)) < len(far)


def _highest(values: Floats, among: NDArray[np.intp], count: int) -> NDArray[np.intp]:
    return among[np.argsort(-values[among], kind="stable")[:count]]
