"""Symbolic values, which stand for a row of numbers at each point and record their computation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import numpy as np


class Op(Enum):
    """The operations of a graph. An operand of width 1, or a constant of one row, is broadcast."""

    INPUT = auto()
    CONSTANT = auto()  # `detail` is the array.
    PARAMETER = auto()  # This constant is given later. `detail` is its position and its shape.
    REPEAT = auto()  # This repeats a constant's one row for each point.
    CAST = auto()
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    MAXIMUM = auto()
    MINIMUM = auto()
    EQUAL = auto()  # The result is 1.0 or 0.0.
    ROUND = auto()
    EXP = auto()
    LOG = auto()
    SQRT = auto()
    SIN = auto()
    TANH = auto()
    SIGMOID = auto()
    SILU = auto()
    SOFTPLUS = auto()
    RECIPROCAL = auto()
    INVERSE_SQUARE = auto()
    # Only `FusingTracer` records the next three, and only the C core runs them.
    ODDS = auto()  # This is `Ops.odds`.
    ODDS_SLOPE = auto()  # This is its derivative by the first operand.
    # This is the `Profile` in `detail`, at a squared distance that is the sum of both operands. The
    # second is one number.
    PROFILE = auto()
    # The next two multiply by a constant matrix, or by its transpose if `detail` is true.
    PRODUCT = auto()  # A third operand, if there is one, is a constant bias.
    TRIANGULAR = auto()  # The matrix is upper triangular.
    SUM_SQUARES = auto()
    # This is the squared distance to each column of a constant matrix. It sums squared differences,
    # which is accurate near 0, unlike expanding the square.
    DISTANCE = auto()
    COLUMNS = auto()  # This selects the columns that `detail` lists.
    CONCAT = auto()
    WITHIN = auto()  # This is one boolean: whether every column lies between two constant rows.


ARRAYS = frozenset({Op.CONSTANT, Op.PARAMETER})
ELEMENTWISE = frozenset(op for op in Op if Op.ADD.value <= op.value <= Op.PROFILE.value)


@dataclass(eq=False, slots=True)
class Symbol:
    """A traced N x `width` value, which is the result of `op` on `operands`.

    `Op` says what `detail` holds for each operation. In arithmetic, the other operand may be a
    symbol, a number or an array.
    """

    op: Op
    operands: tuple["Symbol", ...]
    width: int
    dtype: Any
    detail: Any = None

    __array_ufunc__ = None  # NumPy then leaves `array * symbol` to `__rmul__`.

    def apply(self, op: Op, *operands: Any, width: int = 0, detail: Any = None) -> "Symbol":
        """Return a new symbol of this one's dtype, by default as wide as the widest operand."""
        symbols = tuple(a if isinstance(a, Symbol) else constant(a, self.dtype) for a in operands)
        return Symbol(op, symbols, width or max(a.width for a in symbols), self.dtype, detail)

    def __neg__(self) -> "Symbol":
        return self._negated or self.apply(Op.MULTIPLY, self, -1.0)

    def __add__(self, other: Any) -> "Symbol":
        if isinstance(other, Symbol) and other._negated:
            return self - other._negated
        return self if self._is_neutral(other, 0) else self.apply(Op.ADD, self, other)

    def __sub__(self, other: Any) -> "Symbol":
        return self if self._is_neutral(other, 0) else self.apply(Op.SUBTRACT, self, other)

    def __rsub__(self, other: Any) -> "Symbol":
        return self.apply(Op.SUBTRACT, other, self)

    def __mul__(self, other: Any) -> "Symbol":
        if self.op is Op.PROFILE and isinstance(other, float):
            return replace(self, detail=self.detail._replace(scale=other * self.detail.scale))
        return self if self._is_neutral(other, 1) else self.apply(Op.MULTIPLY, self, other)

    def __truediv__(self, other: Any) -> "Symbol":
        return self if self._is_neutral(other, 1) else self.apply(Op.DIVIDE, self, other)

    def __rtruediv__(self, other: Any) -> "Symbol":
        return self.apply(Op.DIVIDE, other, self)

    def __matmul__(self, matrix: Any) -> "Symbol":
        if isinstance(matrix, Symbol):
            return self.apply(Op.PRODUCT, self, matrix, width=matrix.width, detail=False)
        # A transposed view is stored as its original, so both share one constant.
        transposed = bool(np.isfortran(matrix))
        stored = matrix.T if transposed else matrix
        return self.apply(Op.PRODUCT, self, stored, width=matrix.shape[1], detail=transposed)

    def __rmatmul__(self, row: Any) -> "Symbol":
        return self.apply(Op.REPEAT, row) @ self

    __radd__ = __add__
    __rmul__ = __mul__

    @property
    def _negated(self) -> "Symbol | None":
        """The symbol that this one negates, if any. Derivatives would else spend steps on signs."""
        if self.op is not Op.MULTIPLY:
            return None
        value, factor = self.operands
        is_number = factor.op is Op.CONSTANT and factor.width == 1
        return value if is_number and factor.detail.item() == -1 else None

    def _is_neutral(self, other: Any, value: float) -> bool:
        """Return whether `other` is a constant that equals `value` and would not widen this one."""
        if isinstance(other, float | int):
            return other == value
        plain = not isinstance(other, Symbol)
        return plain and width_of(other) <= self.width and bool(np.all(np.equal(other, value)))


def constant(value: Any, dtype: Any) -> Symbol:
    array = np.array(value, dtype=dtype, copy=None, ndmin=2)
    return Symbol(Op.CONSTANT, (), array.shape[-1], dtype, array)


def width_of(value: Any) -> int:
    return value.width if isinstance(value, Symbol) else int(np.atleast_1d(value).shape[-1])


def is_run(columns: Sequence[int]) -> bool:
    """Return whether these columns follow one another."""
    return list(columns) == list(range(columns[0], columns[0] + len(columns)))


def topological_order(values: Sequence[Symbol]) -> list[Symbol]:
    """Return `values` and all symbols that they depend on, each after its operands."""
    done: dict[Symbol, None] = {}
    stack = list(reversed(values))
    while stack:  # This does not recurse, since a large kernel gives chains of thousands of sums.
        waiting = [operand for operand in stack[-1].operands if operand not in done]
        if waiting:
            stack += reversed(waiting)
        else:
            done[stack.pop()] = None
    return list(done)
