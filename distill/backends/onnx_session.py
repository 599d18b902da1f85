"""A graph run by ONNX Runtime."""

from collections.abc import Sequence
from typing import Any

import onnxruntime

from distill.backends.graph import Compiled, Graph
from distill.backends.onnx_emitter import parameter_name, to_onnx
from distill.backends.ops import Floats
from distill.backends.symbols import Op


class Session:
    def __init__(self, graph: Graph) -> None:
        self._feed: dict[str, Any] = {}
        self._run = open_session(to_onnx(graph, "compiled", feed=self._feed)).run
        self._outputs = list(graph.outputs)
        steps = (step for step in graph.steps if step.op is Op.PARAMETER)
        self._positions = {parameter_name(step): step.detail[0] for step in steps}

    def given(self, parameters: Sequence[Floats] = ()) -> Compiled:
        run, outputs = self._run, self._outputs
        feed = self._feed | {name: parameters[i] for name, i in self._positions.items()}
        return lambda x: run(outputs, {"x": x, **feed})


def compiled(graph: Graph) -> Compiled:
    return Session(graph).given()


def open_session(file: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    # No thread pool and no arena: a service holds many sessions, most of them idle.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    return onnxruntime.InferenceSession(
        file, options, providers=["CPUExecutionProvider"], enable_fallback=False
    )
