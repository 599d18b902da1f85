"""The coordinates in which a network sees its teacher's inputs."""

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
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
    scales = oracle.prior.input_scaling.scale
    return Embedding(
        shift=tuple(x.mean(axis=0).tolist()),
        factor=tuple(factor.tolist()),
        periods=tuple(sorted({(i, abs(p * scales[i])) for i, p in oracle.prior.kernel.periods})),
        levels=tuple((i, inputs.level_counts[i]) for i in inputs.categorical),
    )


def farthest_first(points: Floats, first: int, count: int) -> list[int]:
    """Choose points by farthest-first traversal, since isolated rows have the deepest dips."""
    chosen, gap = [first], np.full(len(points), np.inf)
    while len(chosen) < count:
        gap = np.minimum(gap, NUMPY.squared_distance(points[chosen[-1:]], points)[0])
        if not gap.any():
            break
        chosen.append(int(gap.argmax()))
    return chosen
