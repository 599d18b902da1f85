"""Places a compact network's radial centres on the teacher's data."""

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.nn.embedding import Embedding
from distill.nn.learned_radial import LearnedRadialFeatures
from distill.students.compact.student import MIXES
from distill.students.coordinates import farthest_first
from distill.students.oracle import TeacherOracle

_MOST_CANDIDATES = 10_000  # Choosing each centre takes a pass over this many rows at most.
# The softness starts at this share of the squared distance between neighbouring centres.
_SOFTNESS = 0.05


def new_radial_features(
    oracle: TeacherOracle, embedding: Embedding, count: int, rng: np.random.Generator
) -> LearnedRadialFeatures:
    """Return exactly `count` centres, so a prediction's cost does not depend on the rows."""
    metric, factor = np.ones(embedding.width), np.array(embedding.factor)
    metric[: len(factor)] = oracle.sampler.inverse_lengthscales / np.where(factor > 0, factor, 1.0)
    candidates = _candidates(oracle, embedding, rng) * metric
    chosen = farthest_first(candidates, 0, count)
    spacing = np.sqrt(np.median(_gaps(candidates[chosen]))) if len(chosen) > 1 else 1.0
    # A spacing far below the domain's size would only make the features huge.
    reach = np.abs(embedding(NUMPY, oracle.sampler.uniform(256, rng)) * metric).max()
    spacing = max(spacing, reach / 100)
    copies = np.log(count / len(chosen))
    return LearnedRadialFeatures(
        metric / spacing,
        candidates[np.resize(chosen, count)] / spacing,
        np.zeros((count, embedding.width)),
        np.full((count, 1), np.log(_SOFTNESS) / 3),
        rng.standard_normal((count, MIXES)) - 3 - copies,
    )


def move_centres(radial: LearnedRadialFeatures, new_points: Floats) -> LearnedRadialFeatures:
    """Move the most crowded centres to any embedded `new_points` that are more isolated."""
    _, centres, *trained = (np.array(part) for part in radial)
    distances = NUMPY.squared_distance(centres, centres)
    np.fill_diagonal(distances, np.inf)
    for point in new_points * radial.metric:
        gaps, away = distances.min(axis=1), NUMPY.squared_distance(point[None], centres)[0]
        centre = int(gaps.argmin())
        if away.min() > gaps[centre]:
            for values in trained:  # What was learned about the old place does not carry over.
                values[centre] = values.mean(axis=0)
            centres[centre], away[centre] = point, np.inf
            distances[centre] = distances[:, centre] = away
    return LearnedRadialFeatures(radial.metric, centres, *trained)


def _candidates(oracle: TeacherOracle, embedding: Embedding, rng: np.random.Generator) -> Floats:
    x = rng.permutation(oracle.teacher.support)[:_MOST_CANDIDATES]
    near = oracle.sampler.domain.squared_distance_outside(NUMPY, x)[:, 0] < 1
    x = x[near] if near.any() else oracle.sampler.training_inputs[:_MOST_CANDIDATES]
    return np.asarray(embedding(NUMPY, x))


def _gaps(points: Floats) -> Floats:
    """Return each point's squared distance to its nearest neighbour."""
    return np.asarray(np.partition(NUMPY.squared_distance(points, points), 1, axis=1)[:, 1])
