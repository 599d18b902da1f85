"""The fewest kernel units that carry a teacher's mean. Their weights minimise the fKL exactly."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.gp.pivots import prefixes
from distill.gp.prior import Prior
from distill.posterior.mean_units import MeanUnits
from distill.posterior.whitening import whiten_prior
from distill.runtime.runner import evaluator
from distill.students.course import Course
from distill.students.projection import best_weights, project
from distill.students.targets import Targets, aim

_SHARE = 0.2  # Of the aim. The variance is harder to learn, so it gets the rest.
_SHARE_OF_ROUNDING = 0.05  # Of the aim, that float32 may cost.
# From as many as answer outside the bounds. The last solve takes seconds, and more gain little.
_COUNTS = (128, 192, 256, 384, 512, 768, 1024, 1536, 2048)
_MOST_OF_THE_ROWS = 0.6  # Beyond it, a unit on every row costs little more, and is exact.


def mean_units(course: Course, least: int = 0) -> MeanUnits:
    """Of at least `least`. With a unit on every point of a GP's support, the mean is its own."""
    points, allowed = course.validation.points, aim(course.run.options)

    def kl(mean: Floats) -> float:
        return float(np.max(course.validation.kls(mean[:, 0], points.variance - points.floor)))

    for units in _growing(course, least):
        if (exact := kl(evaluator(units, points.x.shape[1])(points.x))) <= _SHARE * allowed:
            break
    single = replace(units, single=True)
    with np.errstate(all="ignore"):  # What float32 cannot hold gives a KL that is not finite.
        rounded = kl(evaluator(single, points.x.shape[1])(points.x))
    return single if rounded <= exact + _SHARE_OF_ROUNDING * allowed else units


def _growing(course: Course, least: int) -> Iterator[MeanUnits]:
    scorer, run = course.scorer, course.run
    prior, support = scorer.prior, scorer.teacher.support
    counts = [count for count in _COUNTS if least <= count <= _MOST_OF_THE_ROWS * len(support)]
    for chosen in prefixes(prior, support, np.ones(len(support)), counts, run.rng("mean units")):
        yield _fitted(prior, support[chosen], course.first)
        if run.out_of_time:
            break
    units = scorer.teacher.units or project(scorer, np.unique(support, axis=0))
    yield MeanUnits(prior, units.points, units.unit_weights * prior.output_scaling.scale)


def _fitted(prior: Prior, points: Floats, targets: Targets) -> MeanUnits:
    whitener = whiten_prior(prior, points, np.zeros(len(points)))[0]
    similarity = prior.covariance(
        NUMPY, prior.scaled(NUMPY, targets.x), prior.scaled(NUMPY, points)
    )
    features = NUMPY.times_upper(similarity, whitener)
    weights = best_weights(features, targets.mean - prior.means(targets.x), targets.variance)
    return MeanUnits(prior, points, prior.output_scaling.scale * (whitener @ weights[:, None]))
