"""A model as a CasADi function. See docs/controllers.md."""

from typing import Any

from distill.backends.tracer import SmoothTracer
from distill.data.levels import values_taken
from distill.errors import missing_extra
from distill.exports.subject import Subject, require_few_numbers


def casadi_function(subject: Subject) -> Any:
    try:
        from distill.backends.casadi_emitter import to_casadi
    except ModuleNotFoundError:
        raise missing_extra("as_casadi", "CasADi") from None
    graph = subject.graph(SmoothTracer(len(subject.box.inputs)), "predict")
    # The function has no `in_domain`, so it gives NaN for a number that is no level.
    allowed = values_taken(subject.box.inputs, subject.codes)
    return to_casadi(require_few_numbers(graph), "gp_distill", ["mean", "variance"], allowed)
