"""What a formula costs for one point, counted so that it is the same on every machine."""

from collections.abc import Sequence

import numpy as np

from distill.backends.graph import Step
from distill.backends.ops import Tensor
from distill.backends.symbols import Op, Symbol, in_order

# In multiply-adds of a float32 matrix product. A step's start and a pass over a value are slower.
_STEP, _PLAIN, _SERIES = 1_500, 4, 16
_SERIES_OPS = {Op.EXP, Op.LOG, Op.SQRT, Op.SIN, Op.TANH, Op.SILU, Op.SOFTPLUS, Op.INVERSE_SQUARE}


def operations(values: Sequence[Tensor]) -> int:
    """To compute these values of a tracer."""
    symbols = in_order([value for value in values if isinstance(value, Symbol)])
    return sum(_STEP + operations_in(s, s.operands[0].width) for s in symbols if s.operands)


def operations_in(step: Symbol | Step, first: int) -> int:
    """Of one step whose first operand has so many columns."""
    size = 2 if step.dtype == np.float64 else 1
    if step.op in (Op.PRODUCT, Op.TRIANGULAR):
        return size * first * step.width // (1 + (step.op is Op.TRIANGULAR))
    if step.op is Op.DISTANCE:  # For each input: take it, subtract, square, and add to the rest.
        return (4 * first - 2) * _STEP + size * ((3 * first - 1) * step.width + first) * _PLAIN
    width = first if step.op is Op.SUM_SQUARES else step.width
    return size * width * (_SERIES if step.op in _SERIES_OPS else _PLAIN)
