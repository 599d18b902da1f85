"""Factorise a covariance matrix that may be singular to working precision."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from distill.errors import TrainingFailed
from distill.ops import Floats

# Noise under this share of the variance is lost in the factorisation's rounding.
LEAST_NOISE = 4e-15
_JITTERS = LEAST_NOISE * 10.0 ** np.arange(17)


def whiten(gram: Callable[[], Floats], noise: Floats) -> tuple[Floats, Floats]:
    """Upper-triangular `W` with `W W' = (gram() + diag(noise))^-1`, and the noise that was used.

    The noise is raised to the smallest jitter at which the matrix is positive definite. The matrix
    is overwritten, to keep to one n x n array, so `gram` is called again for each try.
    """
    for jitter in _JITTERS:
        matrix = np.ascontiguousarray(gram())
        diagonal = matrix.diagonal().copy()
        if not np.isfinite(diagonal).all():
            break
        used = np.maximum(noise, jitter * (np.abs(diagonal).max() or 1.0))
        np.fill_diagonal(matrix, diagonal + used)
        factor, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True, clean=True)
        if not failed:
            return lapack.dtrtri(factor, lower=True, overwrite_c=True)[0].T, used
    raise TrainingFailed(
        "the kernel matrix overflows or is not positive definite; check the kernel's parameters "
        "and the scale of the inputs"
    )


def square_root(covariance: Floats) -> Floats:
    """`R` with `R R' = covariance`, less the negative eigenvalues that rounding leaves."""
    values, vectors = np.linalg.eigh(covariance)
    return np.ascontiguousarray(vectors[:, values > 0] * np.sqrt(values[values > 0]))
