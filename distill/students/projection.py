"""Projects a teacher onto inducing points, which gives a kernel student in closed form."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import linalg

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.gp.pivots import nested_inducing_sets
from distill.posterior.kernel import KernelPosterior
from distill.posterior.whitening import square_root, whiten_prior
from distill.students.distillation_data import DistillationData
from distill.students.oracle import TeacherOracle

# These numbers of inducing points are tried. Each costs two to four times the last, and beyond them
# a network is far quicker.
SIZES = (32, 64, 128, 256, 384, 512, 768, 1024)
# The ridge is at least this share of a feature's curvature, times the number of features. Less is
# lost to rounding.
_LEAST_RIDGE = 1e-14


def project(oracle: TeacherOracle, points: Floats) -> KernelPosterior:
    """Return the teacher's posterior at `points`, and the prior's conditional elsewhere.

    Its standard deviation is nowhere below 1 / sqrt(2) of the teacher's. The function is the sum of
    a part that `points` determine and a residual. The posterior std of that sum is at most the sum
    of the two stds, and the residual's is at most its prior's. The student adds their squares.
    """
    prior = oracle.prior
    whitener, jitter = whiten_prior(prior, points, np.zeros(len(points)))
    mean, covariance = (part[0] for part in oracle.teacher.joint(points[None]))
    residual, covariance = mean - prior.means(points), covariance + np.diag(jitter)
    factor = square_root(whitener.T @ covariance @ whitener)
    return KernelPosterior(prior, points, jitter, whitener, residual @ whitener, factor)


def whole_teacher(oracle: TeacherOracle) -> KernelPosterior:
    """Return the teacher itself, in the form of a kernel student."""
    return oracle.teacher.kernel_posterior or project(
        oracle, np.unique(oracle.teacher.support, axis=0)
    )


def projections(data: DistillationData, sizes: Sequence[int]) -> Iterator[KernelPosterior]:
    """Yield a projection for each of the rising `sizes`, until the kernel's rank runs out."""
    oracle, targets, rng = data.oracle, data.first_targets, data.run.rng("pivots")
    for chosen in nested_inducing_sets(oracle.prior, targets.x, 1 / targets.variance, sizes, rng):
        student = project(oracle, targets.x[chosen])
        at = student.marginals(NUMPY, targets.x)
        change = best_weights(at.state.phi, targets.mean - at.mean[:, 0], targets.variance)
        yield replace(student, weights=student.weights + change)


def best_weights(features: Floats, residual: Floats, variance: Floats) -> Floats:
    """Minimise the fKL over the weights of whitened `features`, under their standard normal prior.

    The fKL is quadratic in them, so this is a ridge regression weighted by the teacher's precision.
    """
    root = variance**-0.5
    design = root[:, None] * features
    gram = design.T @ design
    ridge = np.maximum(1.0, _LEAST_RIDGE * len(gram) * gram.diagonal())
    factor = linalg.cho_factor(gram + np.diag(ridge))
    return np.asarray(linalg.cho_solve(factor, design.T @ (root * residual.T).T))
