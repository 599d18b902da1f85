"""Students with kernel features, whose last layer has a closed form."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import linalg

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.gp.pivots import pivots, prefixes
from distill.posterior.kernel import KernelPosterior
from distill.posterior.whitening import square_root, whiten_prior
from distill.run import Run
from distill.students.scorer import Scorer
from distill.students.targets import Targets

# Each costs about two to four times the last; beyond them a network is far quicker.
SIZES = (32, 64, 128, 256, 384, 512, 768, 1024)
_FALLBACK_SIZE = 96  # As cheap as the network that it stands beside.
_LEAST_RIDGE = 1e-14  # Of a feature's own curvature, for each feature: less is lost to rounding.


def project(scorer: Scorer, points: Floats) -> KernelPosterior:
    """The teacher's posterior at `points`, and the prior's conditional given them elsewhere.

    Its standard deviation is nowhere below 1 / sqrt(2) of the teacher's. The function is a sum of
    what `points` determine and a rest; the posterior's std of a sum is at most the sum of the
    two, and the rest's is at most its prior's. The student adds their squares.
    """
    prior = scorer.prior
    whitener, jitter = whiten_prior(prior, points, np.zeros(len(points)))
    mean, covariance = (part[0] for part in scorer.teacher.joint(points[None]))
    residual, covariance = mean - prior.means(points), covariance + np.diag(jitter)
    factor = square_root(whitener.T @ covariance @ whitener)
    return KernelPosterior(prior, points, jitter, whitener, residual @ whitener, factor)


def whole(scorer: Scorer) -> KernelPosterior:
    """The teacher itself, as a student."""
    return scorer.teacher.units or project(scorer, np.unique(scorer.teacher.support, axis=0))


def projections(
    scorer: Scorer, targets: Targets, sizes: Sequence[int], run: Run
) -> Iterator[KernelPosterior]:
    """Of each of these rising sizes; fewer if the kernel's rank runs out."""
    for chosen in prefixes(scorer.prior, targets.x, 1 / targets.variance, sizes, run.rng("pivots")):
        student = project(scorer, targets.x[chosen])
        at = student.at(NUMPY, targets.x)
        change = best_weights(at.state.units, targets.mean - at.mean[:, 0], targets.variance)
        yield replace(student, weights=student.weights + change)


def fallback(scorer: Scorer, run: Run) -> KernelPosterior:
    """What answers for a network outside the bounds: small, and cautious by construction."""
    if scorer.teacher.prior is None:  # Nothing says how its data reach out there, so none do.
        x, zero = scorer.teacher.support[:1], np.zeros((1, 1))
        return KernelPosterior(scorer.prior, x, zero[0], zero, zero[0], zero[:, :0])
    if scorer.teacher.size <= _FALLBACK_SIZE:
        return whole(scorer)
    rng = run.rng("fallback")
    x = rng.permutation(scorer.teacher.support)[:4096]
    *_, (chosen, _) = pivots(scorer.prior, x, np.ones(len(x)), _FALLBACK_SIZE, rng)
    return project(scorer, x[chosen])


def best_weights(features: Floats, residual: Floats, variance: Floats) -> Floats:
    """The fKL is quadratic in the weights of whitened `features`. Their prior is a unit ridge."""
    root = variance**-0.5
    design = root[:, None] * features
    gram = design.T @ design
    ridge = np.maximum(1.0, _LEAST_RIDGE * len(gram) * gram.diagonal())
    factor = linalg.cho_factor(gram + np.diag(ridge))
    return np.asarray(linalg.cho_solve(factor, design.T @ (root * residual.T).T))
