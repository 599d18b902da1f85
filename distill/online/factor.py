"""Adds rows to a whitener and removes them, in O(k^2) a row.

A whitener `W` is upper triangular, with `W W' = S^-1` for the rows' covariance `S` with noise.
"""

import numpy as np
from scipy.linalg import lapack

from distill.backends.ops import Floats

# An update works with the inverse factor, so its rounding grows with the condition of S. Once the
# others explain all but this share of some row's variance, S is factorised afresh instead.
_LEAST_UNEXPLAINED = 1e-10


def appended(whitener: Floats, columns: Floats) -> Floats | None:
    """Return the whitener with n more rows, or None if their covariance is not positive definite.

    `columns` are the last n columns of the larger S, so they are (k + n) x n.
    """
    k = len(whitener)
    whitened = whitener.T @ columns[:k]
    root, failed = lapack.dpotrf(columns[k:] - whitened.T @ whitened, clean=True)
    if failed:
        return None
    corner = lapack.dtrtri(root)[0]
    result = np.zeros((len(columns), len(columns)))
    result[:k, :k], result[:k, k:], result[k:, k:] = whitener, -whitener @ whitened @ corner, corner
    return result


def without_first(whitener: Floats) -> Floats:
    """Return the whitener of all rows but the first.

    Givens rotations gather the first row of `W` in its first column, and leave `W W'` as it is. The
    rest of `W` is then the answer. Their product has a closed form in running sums.
    """
    first, rest = whitener[0], whitener[1:]
    norms = np.sqrt(np.cumsum(first * first))
    sums = np.cumsum(rest[:, :-1] * first[:-1], axis=1)
    sums *= first[1:] / (norms[1:] * norms[:-1])
    return np.asarray(rest[:, 1:] * (norms[:-1] / norms[1:]) - sums)


def is_well_conditioned(whitener: Floats, diagonal: Floats) -> bool:
    """Return whether an updated whitener can be trusted. `diagonal` is that of S."""
    precisions = np.einsum("ij,ij->i", whitener, whitener)
    return bool((diagonal * precisions * _LEAST_UNEXPLAINED < 1).all())
