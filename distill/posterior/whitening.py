"""Factorises covariance matrices that may be singular to working precision."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.backends.threads import threads_for
from distill.errors import TrainingFailed
from distill.gp.prior import Prior

# Noise under this share of the variance is lost in the factorisation's rounding.
LEAST_NOISE = 4e-15
_JITTERS = LEAST_NOISE * 10.0 ** np.arange(17)
# A row with under this share of the median row's variance, as near a linear kernel's origin, counts
# as having this much.
_NO_VARIANCE = float(np.finfo(float).eps)


def whiten(
    gram: Callable[[], Floats], noise: Floats, scale: Floats | None = None
) -> tuple[Floats, Floats]:
    """Return an upper-triangular `W` with `W W' = (gram() + diag(noise))^-1`, and the noise used.

    Each row's noise is raised to a share of its own variance: the least share at which the matrix
    is positive definite. Where `gram` is a difference of larger terms, pass their size as `scale`,
    since they set its rounding error. The matrix is overwritten, to keep to one n x n array, so
    `gram` is called again for each try.
    """
    with threads_for(len(noise)):
        for jitter in _JITTERS:
            matrix = np.ascontiguousarray(gram())
            diagonal = matrix.diagonal().copy()
            if not np.isfinite(diagonal).all():
                break
            used = floor_noise(noise, jitter, np.abs(diagonal) if scale is None else scale)
            np.fill_diagonal(matrix, diagonal + used)
            factor, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True, clean=True)
            if not failed:
                return lapack.dtrtri(factor, lower=True, overwrite_c=True)[0].T, used
    raise TrainingFailed(
        "the kernel matrix overflows or is not positive definite; check the kernel's parameters "
        "and the scale of the inputs"
    )


def whiten_prior(prior: Prior, x: Floats, noise: Floats) -> tuple[Floats, Floats]:
    """Apply `whiten` to the prior's covariance at `x`."""
    z = prior.scale_inputs(NUMPY, x)

    def gram() -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):  # `whiten` refuses what is not finite.
            return np.asarray(prior.covariance(NUMPY, z, z))

    return whiten(gram, noise)


def floor_noise(noise: Floats, share: float, variance: Floats) -> Floats:
    """Raise each row's `noise` to at least `share` of that row's `variance`, and above 0."""
    some = variance[variance > 0]
    least = _NO_VARIANCE * np.quantile(some, 0.5, method="lower") if len(some) else 1.0
    return np.maximum(noise, share * np.where(noise > 0, variance, np.maximum(variance, least)))


def square_root(covariance: Floats) -> Floats:
    """Return `R` with `R R' = covariance`, without the negative eigenvalues of rounding."""
    with threads_for(len(covariance)):
        values, vectors = np.linalg.eigh(covariance)
    return np.ascontiguousarray(vectors[:, values > 0] * np.sqrt(values[values > 0]))
