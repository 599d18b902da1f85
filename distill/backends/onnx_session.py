"""A graph run by ONNX Runtime."""

from collections.abc import Callable
from typing import Any, TypeAlias

import onnxruntime
from numpy.typing import NDArray

from distill.backends.graph import Graph
from distill.backends.onnx_emitter import to_onnx
from distill.backends.ops import Floats

Compiled: TypeAlias = Callable[[Floats], list[NDArray[Any]]]  # From N x d points to the outputs.


def compiled(graph: Graph) -> Compiled:
    feed: dict[str, Any] = {}
    run, names = open_session(to_onnx(graph, "compiled", feed=feed)).run, list(graph.outputs)
    return lambda x: run(names, {"x": x, **feed})


def open_session(file: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    # No thread pool and no arena: a service holds many sessions, most of them idle.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    return onnxruntime.InferenceSession(
        file, options, providers=["CPUExecutionProvider"], enable_fallback=False
    )
