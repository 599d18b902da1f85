"""Runs a model's graphs on any number of points."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distill import machine
from distill.backends.fusion import FusingTracer
from distill.backends.graph import Compiled, Graph
from distill.backends.ops import Floats, Ops, Tensor
from distill.backends.threads import limit_threads
from distill.data.numbers import require_finite
from distill.domain.domain import Domain
from distill.posterior.base import Posterior
from distill.runtime.engines import Engines
from distill.runtime.graph_cache import GraphCache
from distill.runtime.graphs import Interface, Precision, Query

# Points go in blocks of about this many values, and of 32 to 1,024 rows. A block then stays in the
# processor's cache, and memory does not grow with the call.
_BLOCK_VALUES, _BLOCK_ROWS = 3 * 2**17, (32, 1024)
_FEWEST_ROWS_FOR_THREADS = 8192  # Fewer take little longer than starting the threads does.


def evaluator(formula: Callable[[Ops, Tensor], Tensor], inputs: int) -> Callable[[Floats], Any]:
    """Compile `formula` for any number of points, in the precision of a served model."""
    xp = FusingTracer(inputs, np.float32)
    value = xp.symbol(formula(xp, xp.x))
    graph = Graph.of(xp.x, {"value": (value, (value.width,))})
    rows = max(_BLOCK_VALUES // 4 // max(step.width for step in graph.steps), 16)
    run = Engines(graph).for_points(rows).given()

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
    """Runs a model's graphs, and builds each when it is first needed.

    Points first go through a graph without the fallback for points outside the bounds. Only those
    that it flags go through the whole graph. Inside the bounds, the two agree exactly.
    """

    def __init__(self, posteriors: Sequence[Posterior[Any]], graphs: GraphCache) -> None:
        self._posteriors, self._graphs = posteriors, graphs
        self._runners: dict[tuple[Any, ...], _Runner] = {}
        widest = max(posterior.footprint for posterior in posteriors)
        self._block = min(max(_BLOCK_VALUES // widest, _BLOCK_ROWS[0]), _BLOCK_ROWS[1])

    @classmethod
    def latent(cls, posteriors: Sequence[Posterior[Any]], domain: Domain) -> "Runtime":
        """Return a runtime of the latent functions, on the transformed `domain`."""
        return cls(posteriors, GraphCache(Interface(domain)))

    def run(
        self,
        x: Floats,
        variance: bool = True,
        gradient: bool = False,
        precision: Precision = "float32",
        threads: int | None = None,
    ) -> list[NDArray[Any]]:
        """Return the mean, the variance if asked, `in_domain`, and any gradients at `x`, N x d.

        `outputs_of` says what follows those for a user's likelihoods.

        Raises an error for NaN, infinity, or a `log` input that is not positive.
        """
        key = (variance, gradient, precision, True, None)  # A tuple is quicker than a `Query`.
        runner = self._runners.get(key) or self._open(Query(*key))
        outputs = runner.few(x) if len(x) <= runner.most else runner.run(x, threads)
        in_domain = outputs[1 + variance]
        if 0 in in_domain.tobytes():  # On a few points, this is much quicker than `all`.
            require_finite(x, "x")
            self._graphs.interface.domain.inputs.require_positive(x, "x")
            if any(posterior.has_fallback for posterior in self._posteriors):
                again = self._runner(Query(*key[:3])).run(x[~in_domain], threads)
                for output, values in zip(outputs, again, strict=True):
                    output[~in_domain] = values
        return outputs

    def few(self, variance: bool, gradient: bool, precision: Precision) -> Compiled:
        """Return what `run` calls for a few points. It is right only where `in_domain` is true."""
        return self._runner(Query(variance, gradient, precision, inside=True)).few

    def draw_basis(self, x: Floats, group: int) -> list[Floats]:
        """Return one output group's means at `x`, and the values that its draws read there."""
        return self._runner(Query(precision="float64", basis=group)).run(x, 1)[:2]

    def _runner(self, query: Query) -> _Runner:
        return self._runners.get(query) or self._open(query)

    @limit_threads(1)  # The first prediction after `observe` conditions the posterior here.
    def _open(self, query: Query) -> _Runner:
        engines, parameters = self._graphs.lookup(self._posteriors, query)
        runner = self._runners[query] = _Runner(engines, parameters, self._block)
        return runner
