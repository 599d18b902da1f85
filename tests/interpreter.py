"""A back end of a few lines, in NumPy, which knows nothing of the others."""

import numpy as np
from scipy import special

from distill.backends.symbols import Op

PLAIN = {
    Op.RECIPROCAL: np.reciprocal,
    Op.SIGMOID: special.expit,
    Op.SILU: lambda x: x * special.expit(x),
    Op.SOFTPLUS: lambda x: np.logaddexp(x, 0),
    Op.INVERSE_SQUARE: lambda x: x**-2,
    Op.CAST: lambda x: x,
    Op.SUM_SQUARES: lambda x: (x * x).sum(1, keepdims=True),
    Op.DISTANCE: lambda x, centres: ((x[:, :, None] - centres) ** 2).sum(1),
    Op.CONCAT: lambda *parts: np.hstack(parts),
    Op.WITHIN: lambda x, low, high: ((low <= x) & (x <= high)).all(1),
}


def interpret(graph, x):
    values = []
    for op, operands, _, dtype, detail in graph.steps:
        given = [values[i] for i in operands]
        if op in (Op.INPUT, Op.CONSTANT):
            value = x if op is Op.INPUT else detail
        elif op in (Op.PRODUCT, Op.TRIANGULAR):
            value = given[0] @ (given[1].T if detail else given[1]) + sum(given[2:])
        elif op is Op.REPEAT:
            value = given[0].repeat(len(x), 0)
        elif op is Op.COLUMNS:
            value = given[0][:, list(detail)]
        else:
            value = (PLAIN.get(op) or getattr(np, op.name.lower()))(*given)
        values.append(value.astype(dtype))
    outputs = graph.outputs.values()
    return [values[i] if shape is None else values[i].reshape(-1, *shape) for i, shape in outputs]
