"""Rewrite a graph so that it needs no float64, by holding each such value as a pair of float32.

The new graph takes and gives plain float32 numbers. Steps that were in float32 stay as they are.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from distill.backends import pair_arithmetic
from distill.backends.graph import Graph, Step
from distill.backends.ops import Floats, Tensor
from distill.backends.pair_arithmetic import Pair
from distill.backends.symbols import Op, Symbol, constant
from distill.backends.tracer import Tracer

_FORMULAS: dict[Op, Callable[..., Pair]] = {
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.MULTIPLY: operator.mul,
    Op.DIVIDE: operator.truediv,
    Op.RECIPROCAL: lambda x: Pair.of(1.0) / x,
    Op.SQRT: pair_arithmetic.sqrt,
    Op.EXP: pair_arithmetic.exp,
    Op.LOG: pair_arithmetic.log,
    Op.SIN: pair_arithmetic.sin,
}


def in_pairs(graph: Graph) -> Graph:
    """Return a graph in float32 that computes the same as `graph`, to about 14 digits inside."""
    xp = Tracer(graph.steps[0].width, np.float32, np.float32)
    values: list[Pair | Symbol] = []
    for step in graph.steps:
        operands = [values[i] for i in step.operands]
        if step.dtype is np.float64:
            details = [graph.steps[i].detail for i in step.operands]
            values.append(_pair_step(xp, step, operands, details))
        else:
            values.append(_float32_step(step, operands))
    outputs = {name: (_rounded(values[i]), shape) for name, (i, shape) in graph.outputs.items()}
    return Graph.of(xp.x, outputs)


def _pair_step(xp: Tracer, step: Step, operands: list[Any], details: list[Any]) -> Pair:
    """Compute one float64 step. `details` holds the arrays of the operands that are constants."""
    match step.op, operands:
        case Op.INPUT, []:
            return Pair.of(xp.x)
        case Op.CONSTANT, []:
            return Pair.of(step.detail)
        case Op.CAST, [x]:
            return Pair.of(x)
        case Op.REPEAT, [x]:
            return Pair(xp.symbol(x.high), xp.symbol(x.low))
        case Op.COLUMNS, [x]:
            return _columns(xp, x, step.detail)
        case Op.CONCAT, parts:
            return Pair(xp.concat([x.high for x in parts]), xp.concat([x.low for x in parts]))
        case Op.MAXIMUM | Op.MINIMUM, [a, b]:
            return pair_arithmetic.extreme(
                xp.maximum if step.op is Op.MAXIMUM else xp.minimum, a, b
            )
        case Op.PRODUCT | Op.TRIANGULAR, [x, _, *bias]:
            matrix = details[1].T if step.detail else details[1]
            times = (
                partial(_triangular_product, xp, step)
                if step.op is Op.TRIANGULAR
                else operator.matmul
            )
            return reduce(operator.add, bias, pair_arithmetic.product(x, matrix, times))
        case Op.SUM_SQUARES, [x]:
            return pair_arithmetic.product(x * x, np.ones((x.high.width, 1)), operator.matmul)
        case Op.DISTANCE, [x, _]:
            offsets = (_columns(xp, x, [i]) - Pair.of(row) for i, row in enumerate(details[1]))
            return reduce(operator.add, (offset * offset for offset in offsets))
    if step.op in _FORMULAS:
        return _FORMULAS[step.op](*operands)
    # The rest are comparisons, and functions whose results enter no sum that cancels.
    return Pair.of(_float32_step(step._replace(dtype=np.float32), operands))


def _float32_step(step: Step, operands: list[Any]) -> Symbol:
    """Return the step as a plain symbol, on its operands rounded to float32."""
    rounded = tuple(map(_rounded, operands))
    if step.op is Op.CAST:
        return rounded[0]
    return Symbol(step.op, rounded, step.width, step.dtype, step.detail)


def _rounded(value: Pair | Symbol) -> Symbol:
    high = value.high if isinstance(value, Pair) else value
    return high if isinstance(high, Symbol) else constant(high, np.float32)


def _columns(xp: Tracer, x: Pair, which: list[int]) -> Pair:
    return x.each(lambda word: xp.columns(word, which))


def _triangular_product(xp: Tracer, step: Step, x: Tensor, matrix: Floats) -> Tensor:
    """Multiply by a triangular matrix, which is lower triangular if `step` is transposed."""
    return xp.times_upper(x, matrix.T if step.detail else matrix, transposed=step.detail)
