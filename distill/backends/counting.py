"""What a formula costs for one point, counted so that it is the same on every machine."""

from collections.abc import Sequence

import numpy as np

from distill.backends.ops import Tensor
from distill.backends.symbols import Op, Symbol, in_order

# In multiply-adds of a float32 matrix product. A step's start and a pass over a value are slower.
_STEP, _PLAIN, _SERIES = 1_500, 4, 16
_SERIES_OPS = {Op.EXP, Op.LOG, Op.SQRT, Op.SIN, Op.TANH, Op.SILU, Op.SOFTPLUS, Op.INVERSE_SQUARE}


def operations(values: Sequence[Tensor]) -> int:
    """To compute these values of a tracer."""
    symbols = in_order([value for value in values if isinstance(value, Symbol)])
    return sum(_STEP + _of(symbol) for symbol in symbols if symbol.operands)


def _of(symbol: Symbol) -> int:
    first, size = symbol.operands[0].width, 2 if symbol.dtype == np.float64 else 1
    if symbol.op in (Op.PRODUCT, Op.TRIANGULAR):
        return size * first * symbol.width // (1 + (symbol.op is Op.TRIANGULAR))
    if symbol.op is Op.DISTANCE:  # For each input: take it, subtract, square, and add to the rest.
        passes = (3 * first - 1) * symbol.width + first
        return (4 * first - 2) * _STEP + size * passes * _PLAIN
    width = first if symbol.op is Op.SUM_SQUARES else symbol.width
    return size * width * (_SERIES if symbol.op in _SERIES_OPS else _PLAIN)
