"""Derivatives of symbols. They are symbols too, so they can be taken again."""

import math

import numpy as np

from distill.backends.ops import Tensor
from distill.backends.symbols import ARRAYS, Op, Symbol, in_order, width_of
from distill.backends.tracer import Tracer

_FLAT = (Op.EQUAL, Op.ROUND, Op.WITHIN)


def gradient(xp: Tracer, value: Tensor) -> Tensor:
    """Each point's derivatives of `value`, N x p, by the input: N x (p d). It may be a constant."""
    p, d = width_of(value), xp.x.width
    if not isinstance(value, Symbol):
        return np.zeros((1, p * d))
    if p == 1:
        return _backwards(xp, value)
    if value.op is Op.MULTIPLY and value.operands[1].op is Op.CONSTANT:
        one, factors = value.operands
        if one.width == 1:  # Multiples of one value need one pass, not d.
            return xp.columns(_backwards(xp, one), [*range(d)] * p) * factors.detail.repeat(d, 1)
    by_input = xp.concat([_forwards(xp, value, i) for i in range(d)])
    return xp.columns(by_input, np.arange(d * p).reshape(d, p).T.ravel().tolist())


def _backwards(xp: Tracer, value: Symbol) -> Tensor:
    """Of one value by all inputs."""
    by: dict[Symbol, Tensor] = {value: np.ones((1, 1))}
    for y in reversed(in_order([value])):
        for i, operand in enumerate(y.operands):
            if y in by and operand.op not in ARRAYS and y.op not in _FLAT:
                share = _pulled_back(xp, y, i, by[y])
                if width_of(share) > operand.width:  # The operand was broadcast.
                    share = share @ np.ones((width_of(share), 1))
                by[operand] = by[operand] + share if operand in by else share
    return by.get(xp.x, np.zeros((1, xp.x.width)))


def _forwards(xp: Tracer, value: Symbol, by: int) -> Tensor:
    """Of all values by one input."""
    slopes: dict[Symbol, Tensor] = {xp.x: np.eye(xp.x.width)[[by]]}
    for y in in_order([value]):
        moving = [(i, slopes[x]) for i, x in enumerate(y.operands) if x in slopes]
        if moving and y.op not in _FLAT:
            total = sum(_pushed(xp, y, i, slope) for i, slope in moving)
            if isinstance(total, Symbol) or np.any(total):
                slopes[y] = total * np.ones(y.width) if width_of(total) < y.width else total
    return slopes.get(value, np.zeros((1, value.width)))


def _pushed(xp: Tracer, y: Symbol, i: int, slope: Tensor) -> Tensor:
    """What the `slope` of its operand `i` adds to that of `y`."""
    match y.op:
        case Op.CAST:
            return xp.cast(slope, y.dtype)
        case Op.PRODUCT:
            return _times(xp, slope, y.operands[1], transposed=y.detail)
        case Op.TRIANGULAR:
            return xp.times_upper(slope, _plain(y.operands[1]), transposed=y.detail)
        case Op.DISTANCE:
            shares = (xp.columns(slope, [j]) * one for j, one in enumerate(_differences(xp, y)))
            return 2.0 * sum(shares)
        case Op.SUM_SQUARES:
            return (slope * y.operands[0]) @ np.full((y.operands[0].width, 1), 2.0)
        case Op.COLUMNS:
            return xp.columns(slope, y.detail)
        case Op.CONCAT:
            return xp.concat(
                [slope if j == i else np.zeros((1, x.width)) for j, x in enumerate(y.operands)]
            )
    return _pulled_back(xp, y, i, slope)  # Column by column, both directions are one product.


def _pulled_back(xp: Tracer, y: Symbol, i: int, g: Tensor) -> Tensor:
    """From the derivative `g` by `y`, the share of its operand `i`, which is `x`."""
    x = y.operands[i]
    values = [_plain(operand) for operand in y.operands]
    match y.op:
        case Op.CAST:
            return xp.cast(g, x.dtype)
        case Op.ADD:
            return g
        case Op.SUBTRACT:
            return -1.0 * g if i else g
        case Op.MULTIPLY:
            return g * values[1 - i]
        case Op.DIVIDE:
            return -1.0 * g * y / x if i else g / values[1]
        case Op.MAXIMUM | Op.MINIMUM:
            first = xp.equal(y, values[0])  # At a tie too, the derivative goes to the first.
            return g * (1 - first if i else first)
        case Op.EXP:
            return g * y
        case Op.LOG:
            return g * (1.0 / x)
        case Op.SQRT:
            return g * (0.5 / y)
        case Op.SIN:
            return g * xp.sin(x + math.pi / 2)
        case Op.TANH:
            return g * (1.0 - y * y)
        case Op.SIGMOID:
            return g * (y - y * y)
        case Op.SILU:
            gate = x.apply(Op.SIGMOID, x)
            return g * (gate + y - y * gate)
        case Op.SOFTPLUS:
            return g * xp.exp(x - y)  # A float32 sigmoid may err absolutely, and lose small values.
        case Op.RECIPROCAL:
            return g * (-1.0 * y * y)
        case Op.INVERSE_SQUARE:
            return g * (-2.0 * y * x.apply(Op.RECIPROCAL, x))
        case Op.PRODUCT:
            return _times(xp, g, y.operands[1], transposed=not y.detail)
        case Op.TRIANGULAR:
            return xp.times_upper(g, values[1], transposed=not y.detail)
        case Op.SUM_SQUARES:
            return 2.0 * g * x
        case Op.DISTANCE if y.dtype is np.float64:
            total = g @ np.ones((y.width, 1))
            return 2.0 * (x * total - _times(xp, g, y.operands[1], transposed=True))
        case Op.DISTANCE:  # In float32, those two terms would cancel too many digits.
            twos = np.full((y.width, 1), 2.0)
            return xp.concat([(g * one) @ twos for one in _differences(xp, y)])
        case Op.COLUMNS:
            return g @ np.equal.outer(y.detail, range(x.width)).astype(np.float64)
        case Op.CONCAT:
            start = sum(a.width for a in y.operands[:i])
            return xp.columns(g, range(start, start + x.width))
    raise NotImplementedError(f"{y.op} has no derivative")


def _plain(operand: Symbol) -> Tensor:
    return operand.detail if operand.op is Op.CONSTANT else operand


def _times(xp: Tracer, x: Tensor, matrix: Symbol, *, transposed: bool) -> Tensor:
    if matrix.op is Op.CONSTANT:
        return x @ (matrix.detail.T if transposed else matrix.detail)
    width = matrix.detail[1][0] if transposed else matrix.width
    return matrix.apply(Op.PRODUCT, xp.symbol(x), matrix, width=width, detail=transposed)


def _differences(xp: Tracer, distance: Symbol) -> list[Tensor]:
    """Along each input, to every centre."""
    x, centres = distance.operands
    picks = np.eye(x.width)[:, None]
    rows = (_times(xp, pick, centres, transposed=False) for pick in picks)
    return [xp.columns(x, [j]) - row for j, row in enumerate(rows)]
