"""Exports a model as a CasADi function. See docs/controllers.md."""

from typing import Any

import numpy as np

from distill import limits
from distill.backends.fusion import FusingTracer, unfused
from distill.backends.graph import Graph
from distill.backends.ops import Floats
from distill.backends.parameters import Reusable
from distill.backends.tracer import SmoothTracer
from distill.data.levels import values_taken
from distill.errors import InvalidInput, missing_extra
from distill.exports.source import ExportSource, require_few_numbers
from distill.pipeline.state import ModelState
from distill.records import require_whole
from distill.runtime.engines import Engines
from distill.runtime.graphs import GraphName, Query, trace


def casadi_function(source: ExportSource, *, parametric: bool, native: bool, points: int) -> Any:
    """Answer as `Model.as_casadi` does."""
    try:
        from distill.backends.casadi_function import to_casadi
    except ModuleNotFoundError:
        raise missing_extra("as_casadi", "CasADi") from None
    require_whole(points, "points", 1)
    limits.require(points, limits.SOLVER_POINTS, "points")
    if parametric:
        _require_window(source.state, "parametric")
    graph, arrays = _traced(source, parametric=parametric, native=native)
    return to_casadi(
        graph if native else require_few_numbers(graph),
        arrays,
        points=points,
        # The function has no `in_domain`, so it gives NaN for a number that is no level.
        allowed=values_taken(source.inputs, source.codes),
        fingerprint=source.state.distillation.fingerprint if parametric else None,
        engine_for=(lambda graph: Engines(graph).for_points(points)) if native else None,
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
