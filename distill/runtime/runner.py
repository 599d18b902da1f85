"""Predictions from a model's graphs."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distill import machine
from distill.backends.graph import Graph
from distill.backends.onnx_session import Compiled, compiled
from distill.backends.ops import Floats, Ops, Tensor
from distill.backends.tracer import Tracer
from distill.data.numbers import require_finite
from distill.posterior.base import Posterior
from distill.posterior.box import Box
from distill.runtime.graphs import GraphName, Precision, trace

# A block's activations stay in the processor's cache, and memory does not grow with the call.
_BLOCK_VALUES, _BLOCK_ROWS = 3 * 2**17, (32, 1024)
_FEWEST_ROWS_FOR_THREADS = 8192  # Fewer take little longer than starting the threads does.
_IN_DOMAIN = 2  # Its position among the outputs.


def evaluator(formula: Callable[[Ops, Tensor], Tensor], inputs: int) -> Callable[[Floats], Any]:
    """`formula` for any number of points, in the precision and at the speed of a served model."""
    xp = Tracer(inputs, np.float32)
    value = xp.symbol(formula(xp, xp.x))
    graph = Graph.of(xp.x, {"value": (value, (value.width,))})
    run = compiled(graph)
    rows = max(_BLOCK_VALUES // 4 // max(step.width for step in graph.steps), 16)

    def evaluate(x: Floats) -> Any:
        with ThreadPoolExecutor(machine.threads()) as pool:
            parts = pool.map(run, np.array_split(x, range(rows, len(x), rows)))
            return np.concatenate([part for (part,) in parts])

    return evaluate


class Runtime:
    """Runs the `predict` and `gradient` graphs, each built when it is first needed.

    Points go first through a graph without the part that handles points outside the bounds, and
    only those that it flags go through the whole one. Inside the bounds the two agree exactly.
    """

    def __init__(self, posteriors: Sequence[Posterior[Any]], box: Box) -> None:
        self._posteriors, self._box = posteriors, box
        self._graphs: dict[tuple[bool, Precision, bool], Compiled] = {}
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

    def _open(self, gradient: bool, precision: Precision, inside: bool) -> Compiled:
        name: GraphName = "gradient" if gradient else "predict"
        run = compiled(trace(self._posteriors, self._box, name, precision, inside=inside))
        self._graphs[gradient, precision, inside] = run
        return run

    def _in_blocks(self, x: Floats, run: Compiled, threads: int | None) -> list[NDArray[Any]]:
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
