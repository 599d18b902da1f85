"""The array operations on symbols, which record a formula. NumPy computes what is constant."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import LARGEST_EXPANDED_SQUARE, Floats, Ops, Tensor
from distill.backends.symbols import Op, Symbol, constant

# With fewer inputs, taking the differences is as quick as expanding.
_MIN_EXPANDED_DIMENSIONS = 3
# Adding this to a squared distance changes a smooth kernel only at the level of rounding.
_NEGLIGIBLE_SQUARE = 1e-16


def _traced(op: Op, on_numbers: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Return the method for an elementwise `op`, which calls `on_numbers` if given no symbol."""

    def method(self: "Tracer", *operands: Tensor) -> Tensor:
        like = _first_symbol(operands)
        return on_numbers(*operands) if like is None else like.apply(op, *operands)

    return method


class Tracer(Ops):
    """Records formulas of the symbolic input `x`, which has `inputs` columns.

    Networks run in `network_dtype`, and everything else in `dtype`.
    """

    def __init__(self, inputs: int, network_dtype: Any, dtype: Any = np.float64) -> None:
        self.x = Symbol(Op.INPUT, (), inputs, dtype)
        self._network_dtype = network_dtype

    exp = _traced(Op.EXP, NUMPY.exp)
    log = _traced(Op.LOG, NUMPY.log)
    sqrt = _traced(Op.SQRT, NUMPY.sqrt)
    sin = _traced(Op.SIN, NUMPY.sin)
    tanh = _traced(Op.TANH, NUMPY.tanh)
    silu = _traced(Op.SILU, NUMPY.silu)
    softplus = _traced(Op.SOFTPLUS, NUMPY.softplus)
    inverse_square = _traced(Op.INVERSE_SQUARE, NUMPY.inverse_square)
    round = _traced(Op.ROUND, NUMPY.round)
    maximum = _traced(Op.MAXIMUM, NUMPY.maximum)
    minimum = _traced(Op.MINIMUM, NUMPY.minimum)
    equal = _traced(Op.EQUAL, NUMPY.equal)

    def constant(self, value: Any) -> Tensor:
        return NUMPY.constant(value)

    def numpy(self, x: Tensor) -> Floats:
        raise TypeError("a symbol has no numbers until its graph is run")

    def symbol(self, value: Tensor, dtype: Any = None) -> Symbol:
        """Return `value` as a symbol with a row for each point, even if it is a constant."""
        if isinstance(value, Symbol):
            return value
        row = constant(value, dtype or self.x.dtype)
        return row.apply(Op.REPEAT, row)

    def cast(self, x: Tensor, dtype: Any) -> Tensor:
        if not isinstance(x, Symbol) or x.dtype == dtype:
            return x
        return Symbol(Op.CAST, (x,), x.width, dtype)

    def to_network(self, x: Tensor) -> Tensor:
        return self.cast(x, self._network_dtype)

    def from_network(self, x: Tensor) -> Tensor:
        return self.cast(x, self.x.dtype)

    def affine(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        if not isinstance(x, Symbol):
            return NUMPY.affine(x, weight, bias)
        return x.apply(Op.PRODUCT, x, weight, bias, width=len(bias), detail=False)

    def times_upper(self, x: Tensor, upper: Tensor, *, transposed: bool = False) -> Tensor:
        if (like := _first_symbol([x, upper])) is None:
            return x @ (upper.T if transposed else upper)
        return like.apply(Op.TRIANGULAR, self.symbol(x, like.dtype), upper, detail=transposed)

    def fill(self, x: Tensor, value: float) -> Tensor:
        return np.full((1, 1), value) if isinstance(x, Symbol) else NUMPY.fill(x, value)

    def sum_squares(self, x: Tensor) -> Tensor:
        if not isinstance(x, Symbol):
            return NUMPY.sum_squares(x)
        return x.apply(Op.SUM_SQUARES, x, width=1)

    def columns(self, x: Tensor, which: Sequence[int]) -> Tensor:
        if not isinstance(x, Symbol):
            return NUMPY.columns(x, which)
        if (which := tuple(which)) == tuple(range(x.width)):
            return x
        return x.apply(Op.COLUMNS, x, width=len(which), detail=which)

    def concat(self, parts: Sequence[Tensor]) -> Tensor:
        if (like := _first_symbol(parts)) is None:
            return NUMPY.concat(parts)
        symbols = [self.symbol(part, like.dtype) for part in parts]
        if len(symbols) == 1:
            return like
        return like.apply(Op.CONCAT, *symbols, width=sum(part.width for part in symbols))

    def squared_distance(self, a: Tensor, b: Tensor, *, rough: bool = False) -> Tensor:
        if not isinstance(a, Symbol):
            return NUMPY.squared_distance(a, b)
        centre = b.mean(axis=0)
        norms = NUMPY.sum_squares(b - centre).T
        wide = a.width >= _MIN_EXPANDED_DIMENSIONS
        if wide and not rough and self._may_expand and norms.max() <= LARGEST_EXPANDED_SQUARE:
            a = a - centre
            return self.affine(a, -2 * (b - centre).T, norms[0]) + self.sum_squares(a)
        return a.apply(Op.DISTANCE, a, np.ascontiguousarray(b.T), width=len(b))

    def within(self, x: Symbol, low: Floats, high: Floats) -> Symbol:
        """Return whether each point lies between `low` and `high`. A point with a NaN does not."""
        return replace(x.apply(Op.WITHIN, x, low, high, width=1), dtype=np.bool_)

    @property
    def _may_expand(self) -> bool:
        """Whether a squared distance may be expanded into a matrix product."""
        return self.x.dtype is np.float64


class SmoothTracer(Tracer):
    """A float64 tracer whose second derivatives are also right at a kernel's own centre.

    The usual floor under a squared distance makes the distance constant there, which drops a term
    from the Hessian.
    """

    def __init__(self, inputs: int) -> None:
        super().__init__(inputs, np.float64)

    def distance(self, squared: Tensor, *, rough: bool) -> Tensor:
        if rough:
            return super().distance(squared, rough=rough)
        return self.sqrt(squared + _NEGLIGIBLE_SQUARE)

    @property
    def _may_expand(self) -> bool:
        return False


def _first_symbol(values: Sequence[Tensor]) -> Symbol | None:
    return next((value for value in values if isinstance(value, Symbol)), None)
