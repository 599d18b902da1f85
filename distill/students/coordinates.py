"""The coordinates in which a network sees its teacher's inputs."""

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.gp.prior import Prior
from distill.nn.embedding import Embedding
from distill.students.oracle import TeacherOracle


def embedding_for(oracle: TeacherOracle, x: Floats) -> Embedding:
    """Return an embedding that standardises the points `x`.

    Inputs that matter less to the teacher are scaled down, so that they start with little effect.
    """
    spread = x.std(axis=0)
    sensitivity = oracle.sampler.sensitivity
    inputs = oracle.sampler.domain.inputs
    factor = np.zeros(len(spread))
    np.divide(sensitivity, spread * sensitivity.max(), out=factor, where=sensitivity > 0)
    return Embedding(
        shift=tuple(x.mean(axis=0).tolist()),
        factor=tuple(factor.tolist()),
        periods=tuple(sorted(periods_of(oracle.prior))),
        levels=tuple((i, inputs.level_counts[i]) for i in inputs.categorical),
    )


def periods_of(prior: Prior) -> set[tuple[int, float]]:
    """Return the position and the period of each periodic input, with its scaling undone."""
    return {(i, abs(period * prior.input_scaling.scale[i])) for i, period in prior.kernel.periods}


def farthest_first(points: Floats, first: int, count: int) -> list[int]:
    """Choose points by farthest-first traversal, since isolated rows have the deepest dips."""
    chosen, gap = [first], np.full(len(points), np.inf)
    while len(chosen) < count:
        gap = np.minimum(gap, NUMPY.squared_distance(points[chosen[-1:]], points)[0])
        if not gap.any():
            break
        chosen.append(int(gap.argmax()))
    return chosen
