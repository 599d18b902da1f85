"""Converts a graph to CasADi expressions of one point, which CasADi differentiates by itself."""

import operator
from collections.abc import Callable, Sequence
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


def expressions(graph: Graph, x: Any, parameters: Sequence[Any]) -> dict[str, Any]:
    """Return the outputs of a graph in float64 as columns, at the column `x`.

    Each of `parameters` is the transpose of the graph's, as each constant here is.
    """
    values: list[Any] = [x]
    for step in graph.steps[1:]:
        if step.op is Op.PARAMETER:
            values.append(parameters[step.detail[0]])
        else:
            values.append(_value(step, *(values[i] for i in step.operands)))
    return {name: casadi.densify(values[step]) for name, (step, _) in graph.outputs.items()}


def _value(step: Step, *operands: Any) -> Any:
    match step.op, operands:
        case Op.CONSTANT, ():
            return casadi.DM(step.detail.T)
        case Op.PRODUCT, (x, matrix, *bias):
            return sum(bias, casadi.mtimes(matrix.T if step.detail else matrix, x))
        case Op.TRIANGULAR, (x, matrix):
            lower = casadi.project(matrix, casadi.Sparsity.lower(step.width))
            return casadi.mtimes(lower.T if step.detail else lower, x)
        case Op.DISTANCE, (x, centres):
            return sum((x[i] - centres[:, i]) ** 2 for i in range(x.numel()))
        case Op.COLUMNS, (x,):
            return casadi.vec(x[list(step.detail)])
    return _FUNCTIONS[step.op](*operands)
