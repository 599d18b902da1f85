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

_SHARE = 0.1  # Of the aim. The variance is harder to learn, so it gets the rest.
_SHARE_OF_ROUNDING = 0.05  # Of the aim, that float32 may cost.
# From as many as answer outside the bounds. The last solve takes seconds, and more gain little.
_COUNTS = (128, 192, 256, 384, 512, 768, 1024, 1536, 2048)
_MOST_OF_THE_ROWS = 0.6  # Beyond it, a unit on every row costs little more, and is exact.


def mean_units(
    course: Course, least: int = 0, of: MeanUnits | None = None
) -> tuple[MeanUnits, bool]:
    """At least `least` units for the teacher's mean, or for the means `of`; and if they suffice.

    With a unit on every point of a GP's support, the mean is its own.
    """
    validation, allowed = course.validation, aim(course.run.options)
    x, truth = validation.points.x, _means(validation.points, of)

    def kl(units: MeanUnits) -> float:
        errors = (evaluator(units, x.shape[1])(x) - truth) ** 2 / validation.points.variance[
            :, None
        ]
        return float(np.max(validation.averages(errors / 2)))

    for units in _growing(course, least, of):
        if enough := (exact := kl(units)) <= _SHARE * allowed:
            break
    single = replace(units, single=True)
    with np.errstate(all="ignore"):  # What float32 cannot hold gives a KL that is not finite.
        harmless = kl(single) <= exact + _SHARE_OF_ROUNDING * allowed
    # A target of 0 is beyond even an exact mean's rounding.
    return single if harmless else units, enough or course.scorer.teacher.prior is not None


def _growing(course: Course, least: int, of: MeanUnits | None) -> Iterator[MeanUnits]:
    scorer, run, targets = course.scorer, course.run, course.first
    prior, support, means = scorer.prior, scorer.teacher.support, _means(targets, of)
    most = int(_MOST_OF_THE_ROWS * len(support))
    counts = sorted({min(count, most) for count in _COUNTS})
    counts = [count for count in counts if count >= max(least, _COUNTS[0])]
    for chosen in prefixes(prior, support, np.ones(len(support)), counts, run.rng("mean units")):
        yield _fitted(prior, support[chosen], targets, means)
        if run.out_of_time:
            break
    units = scorer.teacher.units or project(scorer, np.unique(support, axis=0))
    yield of or MeanUnits(prior, units.points, units.unit_weights * prior.output_scaling.scale)


def _means(targets: Targets, of: MeanUnits | None) -> Floats:
    return np.asarray(of(NUMPY, targets.x)) if of else targets.mean[:, None]


def _fitted(prior: Prior, points: Floats, targets: Targets, means: Floats) -> MeanUnits:
    whitener = whiten_prior(prior, points, np.zeros(len(points)))[0]
    similarity = prior.covariance(
        NUMPY, prior.scaled(NUMPY, targets.x), prior.scaled(NUMPY, points)
    )
    features = NUMPY.times_upper(similarity, whitener)
    weights = best_weights(features, means - prior.means(targets.x)[:, None], targets.variance)
    return MeanUnits(prior, points, prior.output_scaling.scale * (whitener @ weights))
