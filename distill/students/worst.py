"""Search the bounds for the points at which a student is furthest from its teacher."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from distill.backends.ops import Floats
from distill.run import Run
from distill.students.sampler import Sampler
from distill.students.scorer import Scorer
from distill.students.targets import Targets

Answers: TypeAlias = Callable[[Floats], tuple[Floats, Floats]]  # Flat means and variances.

# Each round moves the worst points so far. The KL has many narrow peaks, so many are followed.
_ROUNDS, _FOLLOWED, _MOVES = 6, 32, 8
_FIRST_POINTS = 1_024  # Of kinds that averages seldom visit, before the rounds.


def worst_points(
    answers: Answers,
    scorer: Scorer,
    known: Targets,
    rng: np.random.Generator,
    run: Run,
    *,
    training: bool = False,
) -> tuple[Targets, Floats]:
    """All points that were tried, from `known` on, and their KLs. The worst come first."""
    sampler, count = scorer.sampler, scorer.affordable(_FIRST_POINTS)
    rows = sampler.anchors[rng.permutation(len(sampler.anchors))[: count // 4]]
    crossed = sampler.crossed(rng.choice(sampler.anchors, count // 2), rng)
    x = np.concatenate([rows, crossed, sampler.clipped(sampler.edges(count // 4, rng))])
    tried, kl = known, known.kl(*answers(known.x))
    for _ in range(_ROUNDS + 1):
        new = scorer.targets(x, run, training=training)
        tried, kl = tried.join(new), np.append(kl, new.kl(*answers(new.x)))
        order = np.argsort(-np.nan_to_num(kl, nan=np.inf), kind="stable")
        tried, kl = tried[order], kl[order]
        x = _moved(np.repeat(tried.x[:_FOLLOWED], _MOVES, axis=0), sampler, rng)
    return tried, kl


def _moved(x: Floats, sampler: Sampler, rng: np.random.Generator) -> Floats:
    """In all inputs, in one alone, or in one to the value that some row has."""
    near, one = sampler.near(x, rng), rng.integers(x.shape[1], size=(len(x), 1))
    moves = [near, np.where(np.arange(x.shape[1]) == one, near, x), sampler.crossed(x, rng)]
    return np.asarray(np.choose(rng.integers(len(moves), size=(len(x), 1)), moves))
