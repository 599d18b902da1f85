"""Predictions from ONNX Runtime."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from distill import machine
from distill.backends.ops import Floats
from distill.data.numbers import require_finite
from distill.posterior.base import Posterior, keep_freed_blocks
from distill.posterior.box import Box
from distill.runtime.export import GraphName, Precision, build

# A block's activations stay in the processor's cache, and memory does not grow with the call.
_BLOCK_VALUES, _BLOCK_ROWS = 3 * 2**17, (256, 1024)
_KEPT_BYTES = 8 * 2**20
_FEWEST_ROWS_FOR_THREADS = 8192
_IN_DOMAIN = 2

_Graph: TypeAlias = Callable[[Floats], list[NDArray[Any]]]


class Runtime:
    """Runs the `predict` and `gradient` graphs, each built when it is first needed.

    Points go first through a graph without the part that handles points outside the bounds, and
    only those that it flags go through the whole one. Inside the bounds the two agree exactly.
    """

    def __init__(self, posteriors: Sequence[Posterior[Any]], box: Box) -> None:
        self._posteriors, self._box = posteriors, box
        self._graphs: dict[tuple[bool, Precision, bool], _Graph] = {}
        widest = max(posterior.footprint for posterior in posteriors)
        self._block = int(np.clip(_BLOCK_VALUES // widest, *_BLOCK_ROWS))

    def run(
        self,
        x: Floats,
        gradient: bool = False,
        precision: Precision = "float32",
        threads: int | None = None,
    ) -> list[NDArray[Any]]:
        """The graph's outputs for `x`: N x d. NaN and infinity are refused."""
        run = self._graphs.get((gradient, precision, True)) or self._open(gradient, precision, True)
        outputs = run(x) if len(x) <= self._block else self._in_blocks(x, run, threads)
        if b"\0" in outputs[_IN_DOMAIN].tobytes():  # Much quicker than `all` on a few points.
            require_finite(x, "x")
            if not any(posterior.hands_over for posterior in self._posteriors):
                return outputs
            key, outside = (gradient, precision, False), ~outputs[_IN_DOMAIN]
            again = self._in_blocks(x[outside], self._graphs.get(key) or self._open(*key), threads)
            for output, values in zip(outputs, again, strict=True):
                output[outside] = values
        return outputs

    def _open(self, gradient: bool, precision: Precision, inside: bool) -> _Graph:
        name: GraphName = "gradient" if gradient else "predict"
        feed: dict[str, Any] = {}
        session = open_session(
            build(self._posteriors, self._box, name, precision, inside=inside, feed=feed)
        )
        names = [output.name for output in session.get_outputs()]
        # The Python wrapper's checks are a tenth of one point's time, and we need none of them.
        run = getattr(session, "_sess", session).run
        keep_freed_blocks(_KEPT_BYTES)
        self._graphs[gradient, precision, inside] = lambda x: run(names, {"x": x, **feed}, None)
        return self._graphs[gradient, precision, inside]

    def _in_blocks(self, x: Floats, run: _Graph, threads: int | None) -> list[NDArray[Any]]:
        block = self._block
        first = run(x[:block])
        outputs = [np.empty((len(x), *part.shape[1:]), part.dtype) for part in first]

        def store(start: int, parts: list[NDArray[Any]]) -> None:
            for output, part in zip(outputs, parts, strict=True):
                output[start : start + block] = part

        def work(starts: range) -> None:
            for start in starts:
                store(start, run(x[start : start + block]))

        store(0, first)
        starts = range(block, len(x), block)
        workers = 1 if len(x) < _FEWEST_ROWS_FOR_THREADS else threads or machine.threads()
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
