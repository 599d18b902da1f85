"""A GP's exact posterior, in float64."""

import numpy as np
from scipy.linalg import lapack

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.errors import TrainingFailed
from distill.gp.prior import Prior
from distill.gp.process import GP, Inducing, Rows
from distill.posterior.kernel import KernelPosterior
from distill.posterior.whitening import square_root, whiten

_NEARLY_EXACT = 1e-8  # Noise, as a share of the prior's variance.


def teacher_of(gp: GP) -> KernelPosterior:
    prior, data = gp.prior, gp.data
    if isinstance(data, Inducing):
        whitener, noise = whiten_prior(prior, data.x, np.full(len(data.x), data.jitter))
        factor = square_root(data.covariance)
        return KernelPosterior(prior, data.x, noise, whitener, data.mean, factor)
    rows = _well_ordered(prior, merged(data))
    whitener, noise = whiten_prior(prior, rows.x, rows.noise)
    residual = rows.y - prior.mean_at(NUMPY, prior.scaled(NUMPY, rows.x))[:, 0]
    no_factor = np.empty((len(noise), 0))
    return KernelPosterior(prior, rows.x, noise, whitener, residual @ whitener, no_factor)


def whiten_prior(prior: Prior, x: Floats, noise: Floats) -> tuple[Floats, Floats]:
    """`whiten` for the prior's covariance at `x`."""
    z = prior.scaled(NUMPY, x)

    def gram() -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):  # `whiten` refuses what is not finite.
            return np.asarray(prior.covariance(NUMPY, z, z))

    return whiten(gram, noise)


def merged(rows: Rows) -> Rows:
    """Sorted, and with rows of the same input as one, which leaves the posterior as it is."""
    x, group = np.unique(rows.x, axis=0, return_inverse=True)
    group = group.ravel()
    least = np.full(len(x), np.inf)
    np.minimum.at(least, group, rows.noise)
    # Precisions relative to the group's best, so that exact rows get 1 and the rest of theirs 0.
    share = np.divide(least[group], rows.noise, out=np.ones(len(group)), where=rows.noise > 0)
    total = np.bincount(group, share)
    return Rows(x, np.bincount(group, share * rows.y) / total, least / total)


def _well_ordered(prior: Prior, rows: Rows) -> Rows:
    """Nearly exact rows in pivoted order, so that the whitener's huge entries meet tiny units.

    In sorted order, the rounding error of a variance is up to 10,000 times larger.
    """
    z = prior.scaled(NUMPY, rows.x)
    with np.errstate(over="ignore", invalid="ignore"):
        variance = prior.variance_at(NUMPY, z)[:, 0]
        if not (rows.noise < _NEARLY_EXACT * variance).any():
            return rows
        gram = np.ascontiguousarray(prior.covariance(NUMPY, z, z))
        np.fill_diagonal(gram, gram.diagonal() + rows.noise)
        # In each row's own units, or pivoting would stop at the largest row's rounding error.
        std = np.sqrt(np.where(variance > 0, variance, 1.0))
        gram /= std
        gram /= std[:, None]
    order = lapack.dpstrf(gram.T, lower=True, overwrite_a=True)[1] - 1
    return Rows(rows.x[order], rows.y[order], rows.noise[order])


def check_variance(gp: GP, x: Floats) -> Floats:
    """What a check's tolerance is a share of: the prior's variance, or its median if larger."""
    prior = gp.prior.variance_at(NUMPY, gp.prior.scaled(NUMPY, x))[:, 0]
    return np.asarray(np.maximum(prior, np.median(prior)))


def require_check(gp: GP, teacher: KernelPosterior) -> None:
    """Fail unless the teacher gives the answers that the spec recorded from its source model."""
    if (check := gp.check) is None:
        return
    mean, variance = teacher.moments(check.x)
    scale = np.sqrt(check_variance(gp, check.x))
    rounding = 8 * np.finfo(float).eps * np.abs(check.mean)
    for name, ours, theirs, allowed in (
        ("mean", mean, check.mean, check.tolerance * scale + rounding),
        ("variance", variance, check.variance, check.tolerance * scale**2),
    ):
        excess = np.abs(ours - theirs) - allowed
        if not (excess <= 0).all():
            i = int(np.argmax(excess))
            raise TrainingFailed(
                f"the spec does not reproduce its own check: at check.x[{i}] it gives a {name} of "
                f"{ours[i]:.10g}, but the source model gave {theirs[i]:.10g}. It does not describe "
                "that model: compare the kernel's formula, the scaling and the noise",
                code="check_failed",
            )
