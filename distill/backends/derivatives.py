"""Automatic differentiation of symbols. A derivative is a symbol, so it can be differentiated."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from distill.backends.ops import Floats, Tensor
from distill.backends.symbols import ARRAYS, Op, Symbol, is_run, topological_order, width_of
from distill.backends.tracer import Tracer

# These operations are piecewise constant, so their derivative is 0.
_PIECEWISE_CONSTANT = (Op.EQUAL, Op.ROUND, Op.WITHIN)
# Columns are put back in their places by a gather, once a matrix that selects them would be larger.
_LARGEST_SELECTION = 4_096


def gradient(xp: Tracer, value: Tensor) -> Tensor:
    """Return the derivatives of `value`, N x p, with respect to the d inputs, as N x (p d).

    The result is a constant array if it does not depend on the input. One output uses reverse mode,
    and several use forward mode.
    """
    p, d = width_of(value), xp.x.width
    if not isinstance(value, Symbol):
        return np.zeros((1, p * d))
    if p == 1:
        return _reverse_mode(xp, value)
    if value.op is Op.MULTIPLY and value.operands[1].op is Op.CONSTANT:
        one, factors = value.operands
        if one.width == 1:  # Multiples of one value need one reverse pass, and not d forward ones.
            return xp.columns(_reverse_mode(xp, one), [*range(d)] * p) * factors.detail.repeat(d, 1)
    by_input = xp.concat([derivative_along(xp, value, xp.x, row) for row in np.eye(d)[:, None]])
    return xp.columns(by_input, np.arange(d * p).reshape(d, p).T.ravel().tolist())


def _reverse_mode(xp: Tracer, value: Symbol) -> Tensor:
    """Return the gradient of a `value` of width 1, N x d, in reverse mode."""
    adjoints: dict[Symbol, Tensor] = {value: np.ones((1, 1))}
    selections: dict[Symbol, list[tuple[tuple[int, ...], Tensor]]] = {}
    for y in reversed(topological_order([value])):
        for part in _scattered(xp, selections.pop(y, []), y.width):
            adjoints[y] = adjoints[y] + part if y in adjoints else part
        if y in adjoints and _is_large_selection(y):
            selections.setdefault(y.operands[0], []).append((y.detail, adjoints[y]))
            continue
        for i, operand in enumerate(y.operands):
            if y in adjoints and operand.op not in ARRAYS and y.op not in _PIECEWISE_CONSTANT:
                contribution = _vjp(xp, y, i, adjoints[y])
                if width_of(contribution) > operand.width:  # The operand was broadcast.
                    contribution = _narrowed(contribution, np.ones((width_of(contribution), 1)))
                adjoints[operand] = (
                    adjoints[operand] + contribution if operand in adjoints else contribution
                )
    return adjoints.get(xp.x, np.zeros((1, xp.x.width)))


def _is_large_selection(y: Symbol) -> bool:
    if y.op is not Op.COLUMNS or y.operands[0].op in ARRAYS:
        return False
    return y.operands[0].width * y.width > _LARGEST_SELECTION and len(set(y.detail)) == y.width


def _scattered(
    xp: Tracer, selections: list[tuple[tuple[int, ...], Tensor]], width: int
) -> Iterator[Tensor]:
    """Put the adjoints of some selections of columns back among all `width` columns.

    Selections that do not overlap share one gather, so the cost does not grow with their number.
    """
    for columns, adjoint in selections:
        if is_run(columns):  # Copying is quicker than a gather.
            before, after = np.zeros((1, columns[0])), np.zeros((1, width - 1 - columns[-1]))
            yield xp.concat([part for part in (before, adjoint, after) if width_of(part)])
    selections = [one for one in selections if not is_run(one[0])]
    while selections:
        sources, parts, count, overlapping = np.full(width, -1), [], 0, []
        for columns, adjoint in selections:
            if (sources[list(columns)] >= 0).any():
                overlapping.append((columns, adjoint))
                continue
            sources[list(columns)] = count + np.arange(len(columns))
            parts.append(adjoint)
            count += len(columns)
        padded = xp.concat([*parts, np.zeros((1, 1))])
        yield xp.columns(padded, np.where(sources < 0, count, sources).tolist())
        selections = overlapping


def derivative_along(xp: Tracer, value: Symbol, x: Symbol, direction: Tensor) -> Tensor:
    """Return the derivatives of all columns of `value` as `x` moves along `direction`.

    This is forward mode. `direction` is a constant row, or a symbol with a row for each point.
    """
    tangents: dict[Symbol, Tensor] = {x: direction}
    for y in topological_order([value]):
        varying = [(i, tangents[one]) for i, one in enumerate(y.operands) if one in tangents]
        if varying and y.op not in _PIECEWISE_CONSTANT:
            total = sum(_jvp(xp, y, i, tangent) for i, tangent in varying)
            if isinstance(total, Symbol) or np.any(total):
                tangents[y] = total * np.ones(y.width) if width_of(total) < y.width else total
    return tangents.get(value, np.zeros((1, value.width)))


def _jvp(xp: Tracer, y: Symbol, i: int, tangent: Tensor) -> Tensor:
    """Return the Jacobian-vector product: what the `tangent` of operand `i` adds to that of `y`."""
    match y.op:
        case Op.CAST:
            return xp.cast(tangent, y.dtype)
        case Op.PRODUCT:
            return _matmul(xp, tangent, y.operands[1], transposed=y.detail)
        case Op.TRIANGULAR:
            return xp.times_upper(tangent, _unwrap_constant(y.operands[1]), transposed=y.detail)
        case Op.DISTANCE:
            terms = (xp.columns(tangent, [j]) * one for j, one in enumerate(_differences(xp, y)))
            return 2.0 * sum(terms)
        case Op.SUM_SQUARES:
            return (tangent * y.operands[0]) @ np.full((y.operands[0].width, 1), 2.0)
        case Op.COLUMNS:
            return xp.columns(tangent, y.detail)
        case Op.CONCAT:
            return xp.concat(
                [tangent if j == i else np.zeros((1, x.width)) for j, x in enumerate(y.operands)]
            )
    # The Jacobian of an elementwise operation is diagonal, so both modes are the same product.
    return _vjp(xp, y, i, tangent)


def _vjp(xp: Tracer, y: Symbol, i: int, g: Tensor) -> Tensor:
    """Return the vector-Jacobian product: what the adjoint `g` of `y` adds to operand `i`'s."""
    x = y.operands[i]
    values = [_unwrap_constant(operand) for operand in y.operands]
    match y.op:
        case Op.CAST:
            return xp.cast(g, x.dtype)
        case Op.ADD:
            return g
        case Op.SUBTRACT:
            return -g if i else g
        case Op.MULTIPLY:
            return g * values[1 - i]
        case Op.DIVIDE:
            return -(g / x * y) if i else g / values[1]  # The two share one division.
        case Op.MAXIMUM | Op.MINIMUM:
            first = xp.equal(y, values[0])  # At a tie, the derivative goes to the first operand.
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
            # This is sigmoid(x). A runtime's own float32 sigmoid may have only absolute accuracy,
            # and so lose small values.
            return g * xp.exp(x - y)
        case Op.RECIPROCAL:
            return g * (-1.0 * y * y)
        case Op.INVERSE_SQUARE:
            return g * (-2.0 * y * x.apply(Op.RECIPROCAL, x))
        case Op.ODDS if i:
            return -(g * y / (x - values[0] * values[0]))
        case Op.ODDS:
            return g * replace(y, op=Op.ODDS_SLOPE)
        case Op.PROFILE if y.detail.degree is None:
            return g * y * -y.detail.rate
        case Op.PROFILE:
            return g * replace(y, detail=y.detail.slope())
        case Op.PRODUCT:
            return _matmul(xp, g, y.operands[1], transposed=not y.detail)
        case Op.TRIANGULAR:
            return xp.times_upper(g, values[1], transposed=not y.detail)
        case Op.SUM_SQUARES:
            return 2.0 * g * x
        case Op.DISTANCE if y.dtype is np.float64:
            total = g @ np.ones((y.width, 1))
            return 2.0 * (x * total - _matmul(xp, g, y.operands[1], transposed=True))
        case Op.DISTANCE:  # In float32, the two terms above would cancel and lose too many digits.
            twos = np.full((y.width, 1), 2.0)
            return xp.concat([(g * one) @ twos for one in _differences(xp, y)])
        case Op.COLUMNS:
            return g @ np.equal.outer(y.detail, range(x.width)).astype(np.float64)
        case Op.CONCAT:
            start = sum(a.width for a in y.operands[:i])
            return xp.columns(g, range(start, start + x.width))
    raise NotImplementedError(f"{y.op} has no derivative")


def _unwrap_constant(operand: Symbol) -> Tensor:
    """Return a constant's array, so that arithmetic on it is done at once, or else the symbol."""
    return operand.detail if operand.op is Op.CONSTANT else operand


def _matmul(xp: Tracer, x: Tensor, matrix: Symbol, *, transposed: bool) -> Tensor:
    """Multiply `x` by a constant or a parameter `matrix`, or by its transpose."""
    if matrix.op is Op.CONSTANT:
        return _narrowed(x, matrix.detail.T if transposed else matrix.detail)
    width = matrix.detail[1][0] if transposed else matrix.width
    return matrix.apply(Op.PRODUCT, xp.symbol(x), matrix, width=width, detail=transposed)


def _narrowed(x: Tensor, matrix: Floats) -> Tensor:
    """Return `x @ matrix`. A constant factor of `x` goes last, if it then has fewer columns."""
    if isinstance(x, Symbol) and x.op is Op.MULTIPLY and len(matrix.T) < len(matrix):
        value, factor = x.operands
        if factor.op is Op.CONSTANT and factor.width == 1:
            return (value @ matrix) * factor
    return x @ matrix


def _differences(xp: Tracer, distance: Symbol) -> list[Tensor]:
    """Return, for each input, the differences from each point to every centre of `distance`."""
    x, centres = distance.operands
    picks = np.eye(x.width)[:, None]
    rows = (_matmul(xp, pick, centres, transposed=False) for pick in picks)
    return [xp.columns(x, [j]) - row for j, row in enumerate(rows)]
