"""Fits the smallest kernel expansion that carries a teacher's mean.

Its weights minimise the fKL.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.gp.pivots import nested_inducing_sets
from distill.gp.prior import Prior
from distill.posterior.whitening import whiten_prior
from distill.posterior.with_mean import KernelMean
from distill.runtime.runner import evaluator
from distill.students.distillation_data import DistillationData
from distill.students.projection import best_weights, project
from distill.students.targets import Targets, stopping_kl

# The mean may use this share of the stopping KL. The variance is harder, and gets the rest.
_SHARE = 0.1
_SHARE_OF_ROUNDING = 0.05  # Computing the mean in float32 may cost this further share.
# These numbers of points are tried. The last solve takes seconds, and more would gain little.
_COUNTS = (128, 192, 256, 384, 512, 768, 1024, 1536, 2048)
# Beyond this share of the rows, using all of them costs little more, and is exact.
_MOST_OF_THE_ROWS = 0.6


def fit_kernel_mean(
    data: DistillationData, least: int = 0, of: KernelMean | None = None
) -> tuple[KernelMean, bool]:
    """Return a kernel mean on at least `least` points, and whether it is close enough.

    It approximates the teacher's mean, or the means `of`. The last resort is a point on all of the
    teacher's support, which for a GP is exact.
    """
    validation, allowed = data.validation, stopping_kl(data.run.options)
    x, truth = validation.points.x, _means(validation.points, of)

    variance = validation.points.variance[:, None]

    def kl(mean: KernelMean) -> float:
        errors = (evaluator(mean, x.shape[1])(x) - truth) ** 2 / variance
        return float(np.max(validation.averages(errors / 2)))

    for mean in _growing_means(data, least, of):
        if enough := (exact := kl(mean)) <= _SHARE * allowed:
            break
    single = replace(mean, float32=True)
    with np.errstate(all="ignore"):  # What float32 cannot hold gives a KL that is not finite.
        harmless = kl(single) <= exact + _SHARE_OF_ROUNDING * allowed
    # A GP's own mean always suffices, even for a target of 0 that its rounding would miss.
    return single if harmless else mean, enough or data.oracle.teacher.has_kernel


def _growing_means(
    data: DistillationData, least: int, of: KernelMean | None
) -> Iterator[KernelMean]:
    oracle, run, targets = data.oracle, data.run, data.first_targets
    prior, support, means = oracle.prior, oracle.teacher.support, _means(targets, of)
    most = int(_MOST_OF_THE_ROWS * len(support))
    counts = sorted({min(count, most) for count in _COUNTS})
    counts = [count for count in counts if count >= max(least, _COUNTS[0])]
    for chosen in nested_inducing_sets(
        prior, support, np.ones(len(support)), counts, run.rng("mean units")
    ):
        yield _least_squares(prior, support[chosen], targets, means)
        if run.out_of_time:
            break
    posterior = oracle.teacher.kernel_posterior or project(oracle, np.unique(support, axis=0))
    yield of or KernelMean(
        prior, posterior.points, posterior.representer_weights * prior.output_scaling.scale
    )


def _means(targets: Targets, of: KernelMean | None) -> Floats:
    return np.asarray(of(NUMPY, targets.x)) if of else targets.mean[:, None]


def _least_squares(prior: Prior, points: Floats, targets: Targets, means: Floats) -> KernelMean:
    whitener = whiten_prior(prior, points, np.zeros(len(points)))[0]
    kernel = prior.covariance(
        NUMPY, prior.scale_inputs(NUMPY, targets.x), prior.scale_inputs(NUMPY, points)
    )
    features = NUMPY.times_upper(kernel, whitener)
    weights = best_weights(features, means - prior.means(targets.x)[:, None], targets.variance)
    return KernelMean(prior, points, prior.output_scaling.scale * (whitener @ weights))
