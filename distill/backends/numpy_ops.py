"""The array operations in NumPy and float64. The other back ends are tested against these."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy import special
from scipy.linalg import blas

from distill.backends.ops import Floats, Ops, Tensor

# The intermediate arrays of a formula stay in the processor's cache at this many values.
_CACHED_VALUES = 2**16
# A block of this many values takes 24 MB, and is enough for matrix products to run at full speed.
_BLOCK_VALUES = 3 * 2**20


class NumpyOps(Ops):
    def constant(self, value: Any) -> Tensor:
        return np.asarray(value, dtype=np.float64)

    def numpy(self, x: Tensor) -> Floats:
        return np.asarray(x)

    def times_upper(self, x: Tensor, upper: Tensor) -> Tensor:
        rows = x.reshape(-1, len(upper))
        if len(rows) == 1:
            return blas.dtrmv(upper.T, rows[0], lower=True).reshape(x.shape)
        return blas.dtrmm(1.0, upper.T, rows.T, lower=True).T.reshape(x.shape)

    def times_lower(self, x: Floats, upper: Floats) -> Floats:
        """Return `x @ upper.T` for N x m `x`, which carries a gradient back through the above."""
        return np.asarray(blas.dtrmm(1.0, upper.T, x.T, lower=True, trans_a=True).T)

    def by_rows(self, function: Callable[[Tensor], Tensor], x: Tensor, width: int) -> Tensor:
        rows = x.reshape(-1, x.shape[-1])
        step = max(_CACHED_VALUES // width, 16)
        if len(rows) <= step:
            return function(x)
        result = np.empty((len(rows), width))
        for start in range(0, len(rows), step):
            result[start : start + step] = function(rows[start : start + step])
        return result.reshape(*x.shape[:-1], width)

    def exp(self, x: Tensor) -> Tensor:
        return np.exp(x)

    def log(self, x: Tensor) -> Tensor:
        return np.log(x)

    def sqrt(self, x: Tensor) -> Tensor:
        return np.sqrt(x)

    def sin(self, x: Tensor) -> Tensor:
        return np.sin(x)

    def tanh(self, x: Tensor) -> Tensor:
        return np.tanh(x)

    def silu(self, x: Tensor) -> Tensor:
        return x * special.expit(x)

    def softplus(self, x: Tensor) -> Tensor:
        return np.logaddexp(x, 0.0)

    def round(self, x: Tensor) -> Tensor:
        return np.round(x)

    def maximum(self, a: Tensor, b: Tensor) -> Tensor:
        return np.maximum(a, b)

    def minimum(self, a: Tensor, b: Tensor) -> Tensor:
        return np.minimum(a, b)

    def equal(self, a: Tensor, b: Tensor) -> Tensor:
        return np.equal(a, b).astype(np.float64)

    def fill(self, x: Tensor, value: float) -> Tensor:
        return np.full((*x.shape[:-1], 1), value)

    def sum_squares(self, x: Tensor) -> Tensor:
        return np.einsum("...i,...i->...", x, x)[..., None]

    def columns(self, x: Tensor, which: Sequence[int]) -> Tensor:
        return x[..., list(which)]

    def concat(self, parts: Sequence[Tensor]) -> Tensor:
        return np.concatenate(parts, axis=-1)

    def squared_distance(self, a: Tensor, b: Tensor, *, rough: bool = False) -> Tensor:
        # This is imported here, since it takes 6 MB and predicting from a graph does not need it.
        from scipy.spatial.distance import cdist

        if a.ndim == b.ndim == 2:
            return cdist(a, b, "sqeuclidean")
        if b.ndim == 2:
            return cdist(a.reshape(-1, a.shape[-1]), b, "sqeuclidean").reshape(*a.shape[:-1], -1)
        return sum((a[..., i, None] - b[..., None, :, i]) ** 2 for i in range(a.shape[-1]))


NUMPY = NumpyOps()


def blocks(count: int, width: int) -> Iterator[slice]:
    """Split `count` rows into slices of bounded memory, for work on `width` values a row."""
    step = max(_BLOCK_VALUES // width, 1)
    return (slice(start, start + step) for start in range(0, count, step))
