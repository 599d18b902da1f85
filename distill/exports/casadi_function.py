"""Exports a model as a CasADi function. See docs/controllers.md."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distill import limits
from distill.backends.derivatives import gradient
from distill.backends.fusion import FusingTracer, unfused
from distill.backends.graph import Compiled, Graph
from distill.backends.ops import Floats
from distill.backends.parameters import Reusable
from distill.backends.tracer import SmoothTracer, Tracer
from distill.data.levels import values_taken
from distill.errors import InvalidInput, missing_extra
from distill.exports.source import ExportSource, require_few_numbers
from distill.pipeline.state import ModelState
from distill.records import require_whole
from distill.runtime.engines import Engines
from distill.runtime.graphs import GraphName, Query, trace

_RESULTS = ("mean", "variance", "noise_variance")


def casadi_function(source: ExportSource, *, parametric: bool, native: bool, points: int) -> Any:
    """Answer as `Model.as_casadi` does."""
    try:
        import casadi

        from distill.backends.casadi_emitter import nan_unless
    except ModuleNotFoundError:
        raise missing_extra("as_casadi", "CasADi") from None
    require_whole(points, "points", 1)
    limits.require(points, limits.SOLVER_POINTS, "points")
    if parametric:
        _require_window(source.state, "parametric")
    graph, arrays = _traced(source, parametric=parametric, native=native)
    x = casadi.MX.sym("x", len(source.inputs), points)
    vector = casadi.MX.sym("parameters", 1 + sum(one.size for one in arrays) if parametric else 0)
    results = (_native if native else _pure)(graph, x, vector, arrays)

    # The function has no `in_domain`, so it gives NaN for a number that is no level. Likewise, the
    # parameters of another student would fit by their size, and give wrong answers.
    faults = casadi.MX(1, points)
    for position, numbers in values_taken(source.inputs, source.codes).items():
        faults += nan_unless(sum(x[position, :] == number for number in numbers))
    if parametric:
        faults += nan_unless(vector[0] == source.state.distillation.fingerprint)
    outputs = [one + casadi.repmat(faults, one.size1()) for one in results.values()]
    inputs = {"x": x, "parameters": vector} if parametric else {"x": x}
    # CasADi would else carry a dense seed for every parameter through each derivative.
    options = {"is_diff_in": [True, False][: len(inputs)]}
    return casadi.Function(
        "gp_distill", [*inputs.values()], outputs, [*inputs], [*results], options
    )


def parameters_of(state: ModelState) -> Floats:
    """Return the students' fingerprint, followed by all arrays that observations change."""
    _require_window(state, "parameters")
    arrays = state.graphs.parameters(state.tracking_posteriors, Query(precision="float64"))
    return np.concatenate([[state.distillation.fingerprint], *(one.ravel() for one in arrays)])


def _require_window(state: ModelState, field: str) -> None:
    if state.distillation.options.window is None:
        raise InvalidInput(
            f"{field}: needs a model with a `window`, since only then has its state one size; "
            "train or distil again with that option"
        )


def _traced(source: ExportSource, *, parametric: bool, native: bool) -> tuple[Graph, list[Floats]]:
    """Return the model's graph, and the present values of its parameters."""
    d = len(source.inputs)
    name: GraphName = "gradient" if native else "predict"
    if not parametric:
        return source.graph(FusingTracer(d, np.float64) if native else SmoothTracer(d), name), []
    xp, state = Reusable(d, np.float64, expands=native), source.state
    graph = trace(xp, state.tracking_posteriors, state.graphs.interface, name, codes=source.codes)
    return graph if native else unfused(graph, SmoothTracer(d)), xp.parameters


def _pure(graph: Graph, x: Any, vector: Any, arrays: Sequence[Floats]) -> dict[str, Any]:
    """Return each result as an expression, in which CasADi can see every operation."""
    import casadi

    from distill.backends.casadi_emitter import expressions

    point = casadi.MX.sym("x", x.size1())
    parts = casadi.vertsplit(vector, [0, *_ends(arrays)])[1:] if arrays else []
    matrices = [casadi.reshape(part, *one.T.shape) for part, one in zip(parts, arrays, strict=True)]
    found = expressions(require_few_numbers(graph), point, matrices)
    names = [name for name in _RESULTS if name in found]
    results, options = [found[name] for name in names], {"is_diff_in": [True, False]}
    at_one_point = casadi.Function("at_one_point", [point, vector], results, options)
    return dict(zip(names, at_one_point(x, vector), strict=True))


def _native(graph: Graph, x: Any, vector: Any, arrays: Sequence[Floats]) -> dict[str, Any]:
    """Return each result as a call of the native runtime."""
    import casadi

    from distill.backends.casadi_callback import linearised

    symbols, xp = graph.symbols(), Tracer(x.size1(), np.float64)
    found, xp.x = {name: symbols[step] for name, (step, _) in graph.outputs.items()}, symbols[0]
    names = [name for name in _RESULTS if name in found]
    values = xp.concat([found[name] for name in names])
    gradients = xp.concat([found.get(f"{n}_gradient") or gradient(xp, found[n]) for n in names])
    outputs = {"values": (values, (values.width,)), "gradients": (gradients, (gradients.width,))}
    engine = Engines(Graph.of(xp.x, outputs)).for_points(x.size2())
    ends, shapes = _ends(arrays), [one.shape for one in arrays]

    def given(numbers: Floats) -> Compiled:
        parts = zip(np.split(numbers, ends)[1:], shapes, strict=False)
        return engine.given([part.reshape(shape) for part, shape in parts])

    results = linearised(given, x, vector, values.width)
    return dict(zip(names, casadi.vertsplit(results, values.width // len(names)), strict=True))


def _ends(arrays: Sequence[Floats]) -> list[int]:
    """Return where the fingerprint and then each array end in the vector of parameters."""
    return list(np.cumsum([1, *(one.size for one in arrays)]).tolist())
