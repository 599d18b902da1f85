"""The coordinates in which a network sees its teacher's inputs."""

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.gp.prior import Prior
from distill.posterior.embedding import Embedding
from distill.students.scorer import Scorer


def embedding_for(scorer: Scorer, x: Floats) -> Embedding:
    """Standard at the points `x`, but inputs that matter less are scaled down to start quiet."""
    spread, sensitivity, inputs = (
        x.std(axis=0),
        scorer.sampler.sensitivity,
        scorer.sampler.box.inputs,
    )
    factor = np.zeros(len(spread))
    np.divide(sensitivity, spread * sensitivity.max(), out=factor, where=sensitivity > 0)
    return Embedding(
        shift=tuple(x.mean(axis=0).tolist()),
        factor=tuple(factor.tolist()),
        periods=tuple(sorted(periods_of(scorer.prior))),
        levels=tuple((i, inputs.level_counts[i]) for i in inputs.categorical),
    )


def periods_of(prior: Prior) -> set[tuple[int, float]]:
    """In the user's units."""
    return {(i, abs(period * prior.input_scaling.scale[i])) for i, period in prior.kernel.periods}


def farthest_first(points: Floats, first: int, count: int) -> list[int]:
    """The deepest dips are at the loneliest rows."""
    chosen, gap = [first], np.full(len(points), np.inf)
    while len(chosen) < count:
        gap = np.minimum(gap, NUMPY.squared_distance(points[chosen[-1:]], points)[0])
        if not gap.any():
            break
        chosen.append(int(gap.argmax()))
    return chosen
