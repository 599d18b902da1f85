"""Chooses the runtime that carries out a graph: the native one, or ONNX Runtime."""

import os
from functools import cached_property
from importlib.util import find_spec
from typing import Literal, TypeAlias, get_args

from distill.backends.fusion import unfused
from distill.backends.graph import Engine, Graph
from distill.backends.onnx_session import Session
from distill.records import require_choice

RuntimeName: TypeAlias = Literal["native", "onnxruntime"]

FEW_POINTS = 64  # Calls of up to this many points always take the same runtime as one point does.


def runtime_name() -> RuntimeName:
    """Return "native", unless the core was not built or `DISTILL_RUNTIME` turns it off."""
    asked = os.environ.get("DISTILL_RUNTIME", "").strip().lower() or "native"
    require_choice(asked, "DISTILL_RUNTIME", get_args(RuntimeName))
    built = find_spec("distill.backends.native._core") is not None
    return "native" if asked == "native" and built else "onnxruntime"


class Engines:
    """Both runtimes for one graph, each set up when it is first needed.

    Attributes:
        most_native: the most points for which the native one is the quicker.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.most_native = -1.0
        if runtime_name() == "native":
            # The native modules are imported late, since the core may not have been built.
            from distill.backends.native.crossover import most_points

            self.most_native = max(most_points(graph), FEW_POINTS)

    def for_points(self, count: int) -> Engine:
        return self._native if count <= self.most_native else self._session

    @cached_property
    def _native(self) -> Engine:
        from distill.backends.native.lowering import Program

        return Program(self._graph)

    @cached_property
    def _session(self) -> Engine:
        return Session(unfused(self._graph))
