"""Builds a CasADi function around a graph, as a pure expression or as native calls."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import casadi
import numpy as np

from distill.backends.casadi_callback import linearised
from distill.backends.casadi_emitter import expressions
from distill.backends.derivatives import gradient
from distill.backends.graph import Compiled, Engine, Graph
from distill.backends.ops import Floats
from distill.backends.tracer import Tracer

_RESULTS = ("mean", "variance", "noise_variance")


def to_casadi(
    graph: Graph,
    arrays: Sequence[Floats],
    *,
    points: int,
    allowed: Mapping[int, Sequence[float]],
    fingerprint: float | None,
    engine_for: Callable[[Graph], Engine] | None,
) -> Any:
    """Return the function from `x`, d x `points`, to the graph's moments.

    Args:
        arrays: the graph's parameters, of which only the shapes count.
        allowed: for some inputs, the only numbers at which the results are not NaN.
        fingerprint: if given, a second argument holds this number and then the parameters. With
            any other number the results are NaN, since those parameters are another graph's.
        engine_for: gives the engine that runs a graph. Without it, the function is pure.
    """
    x = casadi.MX.sym("x", graph.steps[0].width, points)
    vector = casadi.MX.sym("parameters", 0 if fingerprint is None else _ends(arrays)[-1])
    if engine_for:
        results = _native(graph, x, vector, arrays, engine_for)
    else:
        results = _pure(graph, x, vector, arrays)
    conditions = [sum(x[i, :] == one for one in numbers) for i, numbers in allowed.items()]
    inputs = {"x": x}
    if fingerprint is not None:
        inputs["parameters"] = vector
        conditions.append(vector[0] == fingerprint)
    faults = sum((casadi.if_else(one, 0, math.nan) for one in conditions), casadi.MX(1, points))
    outputs = [one + casadi.repmat(faults, one.size1()) for one in results.values()]
    # CasADi would else carry a dense seed for every parameter through each derivative.
    options = {"is_diff_in": [True, False][: len(inputs)]}
    return casadi.Function(
        "gp_distill", [*inputs.values()], outputs, [*inputs], [*results], options
    )


def _pure(graph: Graph, x: Any, vector: Any, arrays: Sequence[Floats]) -> dict[str, Any]:
    """Return each result as an expression, in which CasADi can see every operation."""
    point = casadi.MX.sym("x", x.size1())
    parts = casadi.vertsplit(vector, [0, *_ends(arrays)])[1:] if arrays else []
    matrices = [casadi.reshape(part, *one.T.shape) for part, one in zip(parts, arrays, strict=True)]
    found = expressions(graph, point, matrices)
    names = [name for name in _RESULTS if name in found]
    results, options = [found[name] for name in names], {"is_diff_in": [True, False]}
    at_one_point = casadi.Function("at_one_point", [point, vector], results, options)
    return dict(zip(names, at_one_point(x, vector), strict=True))


def _native(
    graph: Graph,
    x: Any,
    vector: Any,
    arrays: Sequence[Floats],
    engine_for: Callable[[Graph], Engine],
) -> dict[str, Any]:
    """Return each result as a call of the native runtime."""
    symbols, xp = graph.symbols(), Tracer(x.size1(), np.float64)
    found, xp.x = {name: symbols[step] for name, (step, _) in graph.outputs.items()}, symbols[0]
    names = [name for name in _RESULTS if name in found]
    values = xp.concat([found[name] for name in names])
    gradients = xp.concat([found.get(f"{n}_gradient") or gradient(xp, found[n]) for n in names])
    outputs = {"values": (values, (values.width,)), "gradients": (gradients, (gradients.width,))}
    engine = engine_for(Graph.of(xp.x, outputs))
    ends, shapes = _ends(arrays), [one.shape for one in arrays]

    def given(numbers: Floats) -> Compiled:
        parts = zip(np.split(numbers, ends)[1:], shapes, strict=False)
        return engine.given([part.reshape(shape) for part, shape in parts])

    results = linearised(given, x, vector, values.width)
    return dict(zip(names, casadi.vertsplit(results, values.width // len(names)), strict=True))


def _ends(arrays: Sequence[Floats]) -> list[int]:
    """Return where the fingerprint and then each array end in the vector of parameters."""
    return list(np.cumsum([1, *(one.size for one in arrays)]).tolist())
