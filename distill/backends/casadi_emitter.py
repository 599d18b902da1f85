"""Converts a graph to a CasADi function of one point, which CasADi differentiates by itself."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import casadi

from distill.backends.graph import Graph, Step
from distill.backends.symbols import Op

_LINEAR_FROM = 40.0  # From here on, softplus(x) equals x in float64.


def _sigmoid(x: Any) -> Any:
    return (1 + casadi.tanh(x / 2)) / 2  # In this form, the derivatives cannot overflow.


def _softplus(x: Any) -> Any:
    """Return softplus without using `abs`, whose kink at 0 would show in the derivatives."""
    low = casadi.fmin(x, _LINEAR_FROM)
    return casadi.log1p(casadi.exp(low)) + (x - low)


_FUNCTIONS: dict[Op, Callable[..., Any]] = {
    Op.REPEAT: casadi.MX,
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.MULTIPLY: operator.mul,
    Op.DIVIDE: operator.truediv,
    Op.MAXIMUM: casadi.fmax,
    Op.MINIMUM: casadi.fmin,
    Op.EQUAL: operator.eq,
    Op.ROUND: lambda x: casadi.floor(x + 0.5),
    Op.EXP: casadi.exp,
    Op.LOG: casadi.log,
    Op.SQRT: casadi.sqrt,
    Op.SIN: casadi.sin,
    Op.TANH: casadi.tanh,
    Op.SIGMOID: _sigmoid,
    Op.SILU: lambda x: x * _sigmoid(x),
    Op.SOFTPLUS: _softplus,
    Op.RECIPROCAL: lambda x: 1 / x,
    Op.INVERSE_SQUARE: lambda x: 1 / (x * x),
    Op.SUM_SQUARES: casadi.sumsqr,
    Op.CONCAT: casadi.vertcat,
    Op.WITHIN: lambda x, low, high: casadi.mmin(casadi.logic_and(low <= x, x <= high)),
}


def to_casadi(
    graph: Graph, name: str, outputs: Sequence[str], allowed: Mapping[int, Sequence[float]]
) -> Any:
    """Convert a graph in float64 to a function whose input and `outputs` are columns.

    The outputs are NaN unless each input in `allowed` holds one of the numbers listed for it.
    """
    values: list[Any] = []
    for step in graph.steps:
        values.append(_value(step, *(values[i] for i in step.operands)))
    results = [casadi.densify(values[graph.outputs[output].step]) for output in outputs]
    for position, numbers in allowed.items():
        known = casadi.sum1(values[0][position] == casadi.DM(numbers))
        results = [result + casadi.if_else(known, 0, math.nan) for result in results]
    return casadi.Function(name, [values[0]], results, ["x"], list(outputs))


def _value(step: Step, *operands: Any) -> Any:
    match step.op, operands:
        case Op.INPUT, ():
            return casadi.MX.sym("x", step.width)
        case Op.CONSTANT, ():
            return casadi.DM(step.detail.T)
        case Op.PRODUCT, (x, matrix, *bias):
            return sum(bias, casadi.mtimes(matrix.T if step.detail else matrix, x))
        case Op.TRIANGULAR, (x, matrix):
            return casadi.mtimes(casadi.sparsify(matrix.T if step.detail else matrix), x)
        case Op.DISTANCE, (x, centres):
            return sum((x[i] - centres[:, i]) ** 2 for i in range(x.numel()))
        case Op.COLUMNS, (x,):
            return casadi.vec(x[list(step.detail)])
    return _FUNCTIONS[step.op](*operands)
