"""Computes a large teacher's one O(n^2) product in float32, which halves its prediction time."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas

from distill.backends.numpy_ops import NumpyOps, blocks
from distill.backends.ops import Floats, Tensor

# Entries under this share of a matrix's largest are set to 0. Their products would be subnormal,
# and arithmetic on subnormal numbers is very slow.
_NEGLIGIBLE = 1e-12


class SingleProducts(NumpyOps):
    """NumPy's operations, with the triangular products in float32.

    They always multiply by `whitener`, so this suits only a posterior that has no other
    triangular matrix.
    """

    def __init__(self, whitener: Floats) -> None:
        self._whitener, self._scale = _scaled_float32(whitener)

    def times_upper(self, x: Tensor, upper: Tensor) -> Tensor:
        return self._product(x, transposed=False)

    def times_lower(self, x: Floats, upper: Floats) -> Floats:
        return self._product(x, transposed=True)

    def _product(self, x: Floats, *, transposed: bool) -> Floats:
        rows, scale = _scaled_float32(x.reshape(-1, len(self._whitener)))
        product = blas.strmm(
            1.0, self._whitener.T, rows.T, lower=True, trans_a=transposed, overwrite_b=True
        )
        result: Floats = np.multiply(product.T, scale * self._scale, dtype=np.float64)
        return result.reshape(x.shape)


def _scaled_float32(matrix: Floats) -> tuple[NDArray[np.float32], float]:
    """Return `matrix` in float32, divided by its largest absolute entry, and that entry."""
    scale = float(max(matrix.max(), -matrix.min())) or 1.0
    single = np.divide(matrix, scale, out=np.empty(matrix.shape, np.float32), casting="same_kind")
    # A mask of the whole matrix would add a quarter to the peak memory.
    for rows in blocks(*single.shape):
        part = single[rows]
        part[(part < _NEGLIGIBLE) & (part > -_NEGLIGIBLE)] = 0
    return single, scale
