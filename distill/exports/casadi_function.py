"""Exports a model as a CasADi function. See docs/controllers.md."""

from typing import Any

from distill.backends.tracer import SmoothTracer
from distill.data.levels import values_taken
from distill.errors import missing_extra
from distill.exports.source import ExportSource, require_few_numbers


def casadi_function(source: ExportSource) -> Any:
    try:
        from distill.backends.casadi_emitter import to_casadi
    except ModuleNotFoundError:
        raise missing_extra("as_casadi", "CasADi") from None
    graph = source.graph(SmoothTracer(len(source.inputs)), "predict")
    # The function has no `in_domain`, so it gives NaN for a number that is no level.
    allowed = values_taken(source.inputs, source.codes)
    outputs = [name for name in graph.outputs if name != "in_domain"]
    return to_casadi(require_few_numbers(graph), "gp_distill", outputs, allowed)
