"""Estimates the cost of a formula at one point by counting, so that all machines agree on it.

The unit is one multiply-add of a float32 matrix product.
"""

from collections.abc import Sequence

import numpy as np

from distill.backends.graph import Step
from distill.backends.ops import Tensor
from distill.backends.symbols import Op, Symbol, topological_order

_STEP_COST = 1_500  # Starting any step costs this much.
_ARITHMETIC_COST = 4  # Elementwise arithmetic costs this much for each value.
_FUNCTION_COST = 16  # A function such as exp costs this much for each value.
# A product with more float32 weights than this counts twice, since a processor's own cache cannot
# hold them and one point must wait for each.
_CACHED_WEIGHTS = 2**17
_PRODUCTS = {Op.PRODUCT, Op.TRIANGULAR}
_COSTLY_OPS = {Op.EXP, Op.LOG, Op.SQRT, Op.SIN, Op.TANH, Op.SILU, Op.SOFTPLUS, Op.INVERSE_SQUARE}
_COSTLY_OPS |= {Op.PROFILE, Op.ODDS, Op.ODDS_SLOPE}


def operations(values: Sequence[Tensor]) -> int:
    """Return the cost of computing the traced `values` at one point."""
    symbols = topological_order([value for value in values if isinstance(value, Symbol)])
    costs = [(s.op, step_cost(s, s.operands[0].width)) for s in symbols if s.operands]
    uncached = (cost for op, cost in costs if op in _PRODUCTS and cost > _CACHED_WEIGHTS)
    return sum(_STEP_COST + cost for _, cost in costs) + sum(uncached)


def step_cost(step: Symbol | Step, operand_width: int) -> int:
    """Return the cost of one step, without starting it. `operand_width` is its first operand's."""
    size = 2 if step.dtype == np.float64 else 1
    if step.op is Op.PRODUCT:
        return size * operand_width * step.width
    if step.op is Op.TRIANGULAR:
        return size * operand_width * step.width // 2
    if step.op is Op.DISTANCE:
        # Each input takes four steps: it is selected, subtracted, squared and added to the sum.
        return (4 * operand_width - 2) * _STEP_COST + size * (
            (3 * operand_width - 1) * step.width + operand_width
        ) * _ARITHMETIC_COST
    width = operand_width if step.op is Op.SUM_SQUARES else step.width
    return size * width * (_FUNCTION_COST if step.op in _COSTLY_OPS else _ARITHMETIC_COST)
