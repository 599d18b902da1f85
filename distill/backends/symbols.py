"""Values that stand for a row of numbers at each point, and remember how they were computed."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np


class Op(Enum):
    """All that a graph can do. An operand of width 1, or a constant's one row, is broadcast."""

    INPUT = auto()
    CONSTANT = auto()  # `detail` is the array.
    PARAMETER = auto()  # A constant that is given later. `detail` is its position and its shape.
    REPEAT = auto()  # A constant's row, for each point.
    CAST = auto()
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    MAXIMUM = auto()
    MINIMUM = auto()
    EQUAL = auto()  # 1 or 0.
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
    PRODUCT = auto()  # With a constant matrix, plus any constant bias. `detail`: is it transposed?
    TRIANGULAR = auto()  # With a constant upper-triangular matrix. `detail`: is it transposed?
    SUM_SQUARES = auto()
    DISTANCE = auto()  # Squared, to each column of a constant matrix, from the differences.
    COLUMNS = auto()  # `detail` lists them.
    CONCAT = auto()
    WITHIN = auto()  # Whether every column lies between those of two constants, as one boolean.


ARRAYS = frozenset({Op.CONSTANT, Op.PARAMETER})
COLUMN_BY_COLUMN = frozenset(op for op in Op if Op.ADD.value <= op.value <= Op.INVERSE_SQUARE.value)


@dataclass(eq=False, slots=True)
class Symbol:
    """N x `width`. The other operand of its operators may be a number or an array."""

    op: Op
    operands: tuple["Symbol", ...]
    width: int
    dtype: Any
    detail: Any = None

    __array_ufunc__ = None  # NumPy then leaves `array * symbol` to `__rmul__`.

    def apply(self, op: Op, *operands: Any, width: int = 0, detail: Any = None) -> "Symbol":
        """A new value of this one's type, by default as wide as the widest operand."""
        symbols = tuple(a if isinstance(a, Symbol) else constant(a, self.dtype) for a in operands)
        return Symbol(op, symbols, width or max(a.width for a in symbols), self.dtype, detail)

    def __add__(self, other: Any) -> "Symbol":
        return self if self._is_neutral(other, 0) else self.apply(Op.ADD, self, other)

    def __sub__(self, other: Any) -> "Symbol":
        return self if self._is_neutral(other, 0) else self.apply(Op.SUBTRACT, self, other)

    def __rsub__(self, other: Any) -> "Symbol":
        return self.apply(Op.SUBTRACT, other, self)

    def __mul__(self, other: Any) -> "Symbol":
        return self if self._is_neutral(other, 1) else self.apply(Op.MULTIPLY, self, other)

    def __truediv__(self, other: Any) -> "Symbol":
        return self if self._is_neutral(other, 1) else self.apply(Op.DIVIDE, self, other)

    def __rtruediv__(self, other: Any) -> "Symbol":
        return self.apply(Op.DIVIDE, other, self)

    def __matmul__(self, matrix: Any) -> "Symbol":
        if isinstance(matrix, Symbol):
            return self.apply(Op.PRODUCT, self, matrix, width=matrix.width, detail=False)
        transposed = bool(np.isfortran(matrix))  # A transpose can then share its matrix's constant.
        stored = matrix.T if transposed else matrix
        return self.apply(Op.PRODUCT, self, stored, width=matrix.shape[1], detail=transposed)

    def __rmatmul__(self, row: Any) -> "Symbol":
        return self.apply(Op.REPEAT, row) @ self

    __radd__ = __add__
    __rmul__ = __mul__

    def _is_neutral(self, other: Any, value: float) -> bool:
        if isinstance(other, float | int):
            return other == value
        plain = not isinstance(other, Symbol)
        return plain and width_of(other) <= self.width and bool(np.all(np.equal(other, value)))


def constant(value: Any, dtype: Any) -> Symbol:
    array = np.array(value, dtype=dtype, copy=None, ndmin=2)
    return Symbol(Op.CONSTANT, (), array.shape[-1], dtype, array)


def width_of(value: Any) -> int:
    return value.width if isinstance(value, Symbol) else int(np.atleast_1d(value).shape[-1])


def in_order(values: Sequence[Symbol]) -> list[Symbol]:
    """`values` and all that they are computed from, each after its operands."""
    done: dict[Symbol, None] = {}
    stack = list(reversed(values))
    while stack:  # Not by recursion: a large kernel's chain of sums is thousands long.
        waiting = [operand for operand in stack[-1].operands if operand not in done]
        if waiting:
            stack += reversed(waiting)
        else:
            done[stack.pop()] = None
    return list(done)
