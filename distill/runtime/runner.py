"""Predictions from a model's graphs."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distill import machine
from distill.backends.graph import Graph
from distill.backends.onnx_session import compiled
from distill.backends.ops import Floats, Ops, Tensor
from distill.backends.threads import limit_threads
from distill.backends.tracer import Tracer
from distill.data.numbers import require_finite
from distill.posterior.base import Posterior
from distill.posterior.box import Box
from distill.runtime.engines import Engines
from distill.runtime.graphs import Precision, Question
from distill.runtime.templates import Templates

# A block's activations stay in the processor's cache, and memory does not grow with the call.
_BLOCK_VALUES, _BLOCK_ROWS = 3 * 2**17, (32, 1024)
_FEWEST_ROWS_FOR_THREADS = 8192  # Fewer take little longer than starting the threads does.


def evaluator(formula: Callable[[Ops, Tensor], Tensor], inputs: int) -> Callable[[Floats], Any]:
    """`formula` for any number of points, in the precision of a served model.

    Always in ONNX Runtime, so that a seed trains the same student with or without the native one.
    """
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


class _Runner:
    """One graph with its parameters. `few` answers up to `most` points in one step."""

    def __init__(self, engines: Engines, parameters: list[Floats], block: int) -> None:
        self._engines, self._parameters, self._block = engines, parameters, block
        self.few = engines.for_points(1).given(parameters)
        self.most = int(min(engines.most_native, block)) if engines.most_native > 0 else block

    def run(self, x: Floats, threads: int | None = None) -> list[NDArray[Any]]:
        if len(x) <= self.most:
            return self.few(x)
        run, block = self._engines.for_points(len(x)).given(self._parameters), self._block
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


class Runtime:
    """Runs a model's graphs, each built when it is first needed, unless `templates` has it.

    Points go first through a graph without the part that handles points outside the bounds, and
    only those that it flags go through the whole one. Inside the bounds the two agree exactly.
    """

    def __init__(
        self, posteriors: Sequence[Posterior[Any]], box: Box, templates: Templates | None = None
    ) -> None:
        self._posteriors, self._templates = posteriors, templates or Templates(box)
        self._runners: dict[tuple[Any, ...], _Runner] = {}
        widest = max(posterior.footprint for posterior in posteriors)
        self._block = min(max(_BLOCK_VALUES // widest, _BLOCK_ROWS[0]), _BLOCK_ROWS[1])

    def run(
        self,
        x: Floats,
        variance: bool = True,
        gradient: bool = False,
        precision: Precision = "float32",
        threads: int | None = None,
    ) -> list[NDArray[Any]]:
        """The graph's outputs for `x`: N x d. NaN and infinity are refused."""
        key = (variance, gradient, precision, True, None)  # A `Question` takes a while to make.
        runner = self._runners.get(key) or self._open(Question(*key))
        outputs = runner.few(x) if len(x) <= runner.most else runner.run(x, threads)
        in_domain = outputs[1 + variance]
        if 0 in in_domain.tobytes():  # Much quicker than `all` on a few points.
            require_finite(x, "x")
            if units := self._templates.units:
                units.inputs.require_positive(x, "x")
            if any(posterior.hands_over for posterior in self._posteriors):
                again = self._runner(Question(*key[:3])).run(x[~in_domain], threads)
                for output, values in zip(outputs, again, strict=True):
                    output[~in_domain] = values
        return outputs

    def basis(self, x: Floats, student: int) -> list[Floats]:
        """One student's means at `x`, and what its draws need there."""
        return self._runner(Question(precision="float64", basis=student)).run(x, 1)[:2]

    def _runner(self, question: Question) -> _Runner:
        return self._runners.get(question) or self._open(question)

    @limit_threads(1)  # The first prediction after `observe` conditions the posterior here.
    def _open(self, question: Question) -> _Runner:
        prepared = self._templates.prepared(self._posteriors, question)
        runner = self._runners[question] = _Runner(*prepared, self._block)
        return runner
