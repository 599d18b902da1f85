"""Place a network's radial units on the teacher's data."""

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.posterior.embedding import Embedding
from distill.posterior.proximity import Proximity
from distill.students.compact.student import MIXES
from distill.students.coordinates import farthest_first
from distill.students.scorer import Scorer

_MOST_CANDIDATES = 10_000  # Choosing a unit takes a pass over them.
_SOFTNESS = 0.05  # Of the squared distance between neighbouring units.


def new_proximity(
    scorer: Scorer, embedding: Embedding, count: int, rng: np.random.Generator
) -> Proximity:
    """`count` units whatever the number of rows, so a prediction's cost never depends on it."""
    metric, factor = np.ones(embedding.width), np.array(embedding.factor)
    metric[: len(factor)] = scorer.sampler.steepness / np.where(factor > 0, factor, 1.0)
    candidates = _candidates(scorer, embedding, rng) * metric
    chosen = farthest_first(candidates, 0, count)
    spacing = np.sqrt(np.median(_gaps(candidates[chosen]))) if len(chosen) > 1 else 1.0
    # A unit of distance far below the bounds' size would only make the features huge.
    reach = np.abs(embedding(NUMPY, scorer.sampler.uniform(256, rng)) * metric).max()
    spacing = max(spacing, reach / 100)
    copies = np.log(count / len(chosen))
    return Proximity(
        metric / spacing,
        candidates[np.resize(chosen, count)] / spacing,
        np.zeros((count, embedding.width)),
        np.full((count, 1), np.log(_SOFTNESS) / 3),
        rng.standard_normal((count, MIXES)) - 3 - copies,
    )


def moved_to(proximity: Proximity, news: Floats) -> Proximity:
    """With the most crowded units moved to those of the embedded `news` that are lonelier."""
    _, centres, *trained = (np.array(part) for part in proximity)
    distances = NUMPY.squared_distance(centres, centres)
    np.fill_diagonal(distances, np.inf)
    for point in news * proximity.metric:
        gaps, away = distances.min(axis=1), NUMPY.squared_distance(point[None], centres)[0]
        unit = int(gaps.argmin())
        if away.min() > gaps[unit]:
            for values in trained:  # What was learned about the old place does not carry over.
                values[unit] = values.mean(axis=0)
            centres[unit], away[unit] = point, np.inf
            distances[unit] = distances[:, unit] = away
    return Proximity(proximity.metric, centres, *trained)


def _candidates(scorer: Scorer, embedding: Embedding, rng: np.random.Generator) -> Floats:
    x = rng.permutation(scorer.teacher.support)[:_MOST_CANDIDATES]
    near = scorer.sampler.box.excess(NUMPY, x)[:, 0] < 1
    x = x[near] if near.any() else scorer.sampler.anchors[:_MOST_CANDIDATES]
    return np.asarray(embedding(NUMPY, x))


def _gaps(points: Floats) -> Floats:
    """Each point's squared distance to its nearest neighbour."""
    return np.asarray(np.partition(NUMPY.squared_distance(points, points), 1, axis=1)[:, 1])
