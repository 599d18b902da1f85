"""Runs a graph in ONNX Runtime."""

from collections.abc import Sequence
from typing import Any

import onnxruntime

from distill.backends.graph import Compiled, Graph
from distill.backends.onnx_emitter import parameter_name, to_onnx
from distill.backends.ops import Floats
from distill.backends.symbols import Op


class Session:
    """An ONNX Runtime session for a graph whose parameters are still to be given."""

    def __init__(self, graph: Graph) -> None:
        self._feed: dict[str, Any] = {}
        self._run = open_session(to_onnx(graph, "compiled", feed=self._feed)).run
        self._outputs = list(graph.outputs)
        steps = (step for step in graph.steps if step.op is Op.PARAMETER)
        self._positions = {parameter_name(step): step.detail[0] for step in steps}

    def given(self, parameters: Sequence[Floats] = ()) -> Compiled:
        """Return the function that runs the graph with these values of the parameters."""
        run, outputs = self._run, self._outputs
        feed = self._feed | {name: parameters[i] for name, i in self._positions.items()}
        return lambda x: run(outputs, {"x": x, **feed})


def compiled(graph: Graph) -> Compiled:
    """Return the function that runs a graph which has no parameters."""
    return Session(graph).given()


def open_session(file: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    # A session gets no thread pool and no memory arena, since a service holds many sessions and
    # most of them are idle.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    return onnxruntime.InferenceSession(
        file, options, providers=["CPUExecutionProvider"], enable_fallback=False
    )
