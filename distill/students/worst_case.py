"""Searches the domain for the points at which a student is furthest from its teacher."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from distill.backends.ops import Floats
from distill.run import Run
from distill.students.oracle import TeacherOracle
from distill.students.sampler import Sampler
from distill.students.targets import Targets

# This maps points to a student's means and variances, as flat arrays.
Answers: TypeAlias = Callable[[Floats], tuple[Floats, Floats]]

# Each round moves each of the worst points so far several times. The KL has many narrow peaks, so
# many points are followed.
_ROUNDS, _FOLLOWED, _MOVES = 6, 32, 8
# The search starts from this many points of kinds that averages seldom visit.
_FIRST_POINTS = 1_024


def worst_points(
    answers: Answers,
    oracle: TeacherOracle,
    known: Targets,
    rng: np.random.Generator,
    run: Run,
    *,
    training: bool = False,
) -> tuple[Targets, Floats]:
    """Return all points that were tried, `known` included, and their KLs, with the worst first."""
    sampler, count = oracle.sampler, oracle.affordable(_FIRST_POINTS)
    rows = sampler.training_inputs[rng.permutation(len(sampler.training_inputs))[: count // 4]]
    swapped = sampler.with_one_input_swapped(rng.choice(sampler.training_inputs, count // 2), rng)
    x = np.concatenate([rows, swapped, sampler.domain.project(sampler.edges(count // 4, rng))])
    tried, kl = known, known.kl(*answers(known.x))
    for _ in range(_ROUNDS + 1):
        new = oracle.targets(x, run, training=training)
        tried, kl = tried.join(new), np.append(kl, new.kl(*answers(new.x)))
        order = np.argsort(-np.nan_to_num(kl, nan=np.inf), kind="stable")
        tried, kl = tried[order], kl[order]
        x = _moved(np.repeat(tried.x[:_FOLLOWED], _MOVES, axis=0), sampler, rng)
    return tried, kl


def _moved(x: Floats, sampler: Sampler, rng: np.random.Generator) -> Floats:
    """Move each point in all inputs, in one alone, or in one to the value that some row has."""
    near, one = sampler.near(x, rng), rng.integers(x.shape[1], size=(len(x), 1))
    moves = [
        near,
        np.where(np.arange(x.shape[1]) == one, near, x),
        sampler.with_one_input_swapped(x, rng),
    ]
    return np.asarray(np.choose(rng.integers(len(moves), size=(len(x), 1)), moves))
