"""A large teacher's one O(n^2) product in float32, which halves the time of scoring."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas

from distill.backends.numpy_ops import NumpyOps, blocks
from distill.backends.ops import Floats, Tensor

# Of a matrix's largest entry. Products of smaller ones would be subnormal, which is very slow.
_NEGLIGIBLE = 1e-12


class SingleProducts(NumpyOps):
    """NumPy, for a posterior whose only triangular matrix is `whitener`."""

    def __init__(self, whitener: Floats) -> None:
        self._whitener, self._scale = _single(whitener)

    def times_upper(self, x: Tensor, upper: Tensor) -> Tensor:
        rows, scale = _single(x.reshape(-1, len(upper)))
        product = blas.strmm(1.0, self._whitener.T, rows.T, lower=True, overwrite_b=True).T
        return np.multiply(product, scale * self._scale, dtype=np.float64).reshape(x.shape)


def _single(matrix: Floats) -> tuple[NDArray[np.float32], float]:
    """`matrix` over its largest entry, and that entry."""
    scale = float(max(matrix.max(), -matrix.min())) or 1.0
    single = np.divide(matrix, scale, out=np.empty(matrix.shape, np.float32), casting="same_kind")
    for rows in blocks(*single.shape):  # A mask of the whole would add a quarter to the peak.
        part = single[rows]
        part[(part < _NEGLIGIBLE) & (part > -_NEGLIGIBLE)] = 0
    return single, scale
