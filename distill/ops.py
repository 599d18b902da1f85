"""The few array operations in which every formula is written, once.

A formula takes `xp`, one of three implementations: NumPy (here), torch (`training.torch_ops`) or
the ONNX tracer (`graph.tracer`). Arithmetic and `@` use Python's operators. Points run along the
second-last axis, so one value a point has the shape `... x N x 1`.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import special
from scipy.linalg import blas

Floats: TypeAlias = NDArray[np.float64]
Tensor: TypeAlias = Any  # An array of whichever implementation is in use.

_CACHED_VALUES = 2**16


class Ops:
    """The NumPy implementation, in float64, and the definition that the others follow."""

    def constant(self, value: Any) -> Tensor:
        return np.asarray(value, dtype=np.float64)

    def once(self, owner: object, make: Callable[[], Any]) -> Any:
        """`make()`, which never changes for this `owner`, so an implementation may keep it."""
        return make()

    def numpy(self, x: Tensor) -> Floats:
        return np.asarray(x)

    def to_network(self, x: Tensor) -> Tensor:
        """Cast to the precision in which a network's layers run."""
        return x

    def from_network(self, x: Tensor) -> Tensor:
        return x

    def affine(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """`x @ weight + bias`, in the precision of `x`."""
        return x @ weight + bias

    def times_upper(self, x: Tensor, upper: Tensor) -> Tensor:
        """`x @ upper` for an upper-triangular matrix, which halves the work."""
        rows = x.reshape(-1, len(upper))
        if len(rows) == 1:
            return blas.dtrmv(upper.T, rows[0], lower=True).reshape(x.shape)
        return blas.dtrmm(1.0, upper.T, rows.T, lower=True).T.reshape(x.shape)

    def by_rows(self, function: Callable[[Tensor], Tensor], x: Tensor, width: int) -> Tensor:
        """`function(x)`, N x `width`, a few rows at a time so that its steps stay in the cache."""
        rows, step = x.reshape(-1, x.shape[-1]), max(_CACHED_VALUES // width, 16)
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

    def inverse_square(self, x: Tensor) -> Tensor:
        return 1 / (x * x)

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
        """1.0 where equal, else 0.0."""
        return np.equal(a, b).astype(np.float64)

    def fill(self, x: Tensor, value: float) -> Tensor:
        """`value` for each point of `x`: `... x N x 1`."""
        return np.full((*x.shape[:-1], 1), value)

    def sum_squares(self, x: Tensor) -> Tensor:
        """Over the last axis, which is kept."""
        return np.einsum("...i,...i->...", x, x)[..., None]

    def columns(self, x: Tensor, which: Sequence[int]) -> Tensor:
        return x[..., list(which)]

    def concat(self, parts: Sequence[Tensor]) -> Tensor:
        """Along the last axis."""
        return np.concatenate(parts, axis=-1)

    def squared_distance(self, a: Tensor, b: Tensor, *, rough: bool = False) -> Tensor:
        """`|a_i - b_j|^2`: `N x M`.

        An implementation may expand the square, which leaves rounding error near zero, unless the
        caller is `rough`: sensitive to the square root of that error.
        """
        from scipy.spatial.distance import cdist  # 6 MB that serving from ONNX does not need.

        if a.ndim == b.ndim == 2:
            return cdist(a, b, "sqeuclidean")
        if b.ndim == 2:
            return cdist(a.reshape(-1, a.shape[-1]), b, "sqeuclidean").reshape(*a.shape[:-1], -1)
        return sum((a[..., i, None] - b[..., None, :, i]) ** 2 for i in range(a.shape[-1]))


NUMPY = Ops()
