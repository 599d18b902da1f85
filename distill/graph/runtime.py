"""Predictions from ONNX Runtime."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from distill.data.numbers import require_finite
from distill.graph.export import Precision, build
from distill.ops import Floats
from distill.posterior.base import Posterior
from distill.posterior.box import Box

# A block's activations stay in the processor's cache, and memory does not grow with the call.
_BLOCK_ROWS = 512
_FEWEST_ROWS_FOR_THREADS = 8192
_IN_DOMAIN = 2


class Runtime:
    """Runs the `predict` and `gradient` graphs, each built when it is first needed.

    Points go first through a graph without the part that handles points outside the bounds, and
    only those that it flags go through the whole one. Inside the bounds the two agree exactly.
    """

    def __init__(self, posteriors: Sequence[Posterior[Any]], box: Box) -> None:
        self._posteriors, self._box = posteriors, box
        self._sessions: dict[tuple[bool, Precision, bool], Any] = {}

    def run(
        self,
        x: Floats,
        gradient: bool = False,
        precision: Precision = "float32",
        threads: int | None = None,
    ) -> list[NDArray[Any]]:
        """The graph's outputs for `x`: N x d. NaN and infinity are refused."""
        if len(x) <= _BLOCK_ROWS:
            outputs: list[NDArray[Any]] = self._session(gradient, precision, True)(None, {"x": x})
        else:
            outputs = self._in_blocks(x, self._session(gradient, precision, True), threads)
        if b"\0" in outputs[_IN_DOMAIN].tobytes():  # Much quicker than `all` on a few points.
            require_finite(x, "x")
            if not any(posterior.hands_over for posterior in self._posteriors):
                return outputs
            outside = ~outputs[_IN_DOMAIN]
            again = self._in_blocks(x[outside], self._session(gradient, precision, False), threads)
            for output, values in zip(outputs, again, strict=True):
                output[outside] = values
        return outputs

    def _session(self, gradient: bool, precision: Precision, inside: bool) -> Any:
        key = (gradient, precision, inside)
        if key not in self._sessions:
            name: Any = "gradient" if gradient else "predict"
            feed: dict[str, Any] = {}
            graph = build(self._posteriors, self._box, name, precision, inside=inside, feed=feed)
            run = open_session(graph).run
            self._sessions[key] = (lambda names, x: run(names, x | feed)) if feed else run
        return self._sessions[key]

    @staticmethod
    def _in_blocks(x: Floats, run: Any, threads: int | None) -> list[NDArray[Any]]:
        first = run(None, {"x": x[:_BLOCK_ROWS]})
        outputs = [np.empty((len(x), *part.shape[1:]), part.dtype) for part in first]

        def store(start: int, parts: list[NDArray[Any]]) -> None:
            for output, part in zip(outputs, parts, strict=True):
                output[start : start + _BLOCK_ROWS] = part

        def work(starts: range) -> None:
            for start in starts:
                store(start, run(None, {"x": x[start : start + _BLOCK_ROWS]}))

        store(0, first)
        starts = range(_BLOCK_ROWS, len(x), _BLOCK_ROWS)
        workers = 1 if len(x) < _FEWEST_ROWS_FOR_THREADS else threads or _allowed_threads()
        if workers == 1:
            work(starts)
        else:
            with ThreadPoolExecutor(workers) as pool:
                list(pool.map(work, (starts[i::workers] for i in range(workers))))
        return outputs


def open_session(graph: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    # No thread pool and no arena: a service holds many sessions, most of them idle.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    session = onnxruntime.InferenceSession(
        graph, options, providers=["CPUExecutionProvider"], enable_fallback=False
    )
    session._model_bytes = None  # Only a fallback to another provider would need this copy.
    return session


def _allowed_threads() -> int:
    stated = os.environ.get("OMP_NUM_THREADS", "")
    if stated.isdigit() and int(stated):
        return int(stated)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
