"""Keeps the compiled graphs of one set of students, so that an observation need not recompile."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from distill.backends.graph import Graph
from distill.backends.ops import Floats, Tensor
from distill.backends.parameters import Reusable
from distill.backends.symbols import Symbol
from distill.posterior.base import Posterior
from distill.runtime.engines import Engines
from distill.runtime.graphs import Interface, Query, latent_values, outputs_of
from distill.runtime.row_table import Tabulator


class _Entry(NamedTuple):
    signature: list[object]
    engines: Engines


class GraphCache:
    """For each query, the graph for the latest shapes of its parameters.

    What depends on observations is a parameter of a graph. So the models that follow from one
    another by `observe` share this cache, and each passes its own parameters.
    """

    def __init__(self, interface: Interface) -> None:
        self.interface = interface
        self._tracers: dict[str, tuple[Reusable, Symbol]] = {}
        self._latest: dict[Query, _Entry] = {}
        self._tabulators: dict[tuple[Posterior[Any], ...], Tabulator] = {}
        self._latent: tuple[tuple[int, ...], GraphCache] | None = None

    def latent(self, groups: tuple[int, ...]) -> "GraphCache":
        """Return a cache for the latent functions of only these groups. The latest one is kept."""
        kept = self._latent
        if kept is None or kept[0] != groups:
            kept = self._latent = groups, GraphCache(Interface(self.interface.domain.transformed))
        return kept[1]

    def tabulator(self, *posteriors: Posterior[Any]) -> Tabulator:
        """Return the compiled formulas that tabulate these posteriors at a model's observations."""
        if posteriors not in self._tabulators:
            inputs = len(self.interface.domain.inputs)
            self._tabulators.setdefault(posteriors, Tabulator(posteriors, inputs))
        return self._tabulators[posteriors]

    def lookup(
        self, posteriors: Sequence[Posterior[Any]], query: Query
    ) -> tuple[Engines, list[Floats]]:
        """Return a graph, and the parameters with which it answers for these `posteriors`."""
        xp, x, values = self._trace(posteriors, query)
        # The types show which groups have observations. They can differ, as a row may lack outputs.
        signature = [*map(type, posteriors), *(array.shape for array in xp.parameters)]
        entry = self._latest.get(query)
        if entry is None or entry.signature != signature:
            outputs = outputs_of(xp, x, values, posteriors, self.interface, query)
            entry = self._latest[query] = _Entry(signature, Engines(Graph.of(xp.x, outputs)))
        return entry.engines, xp.parameters

    def parameters(self, posteriors: Sequence[Posterior[Any]], query: Query) -> list[Floats]:
        """Return the parameters alone, without building a graph."""
        return self._trace(posteriors, query)[0].parameters

    def _trace(
        self, posteriors: Sequence[Posterior[Any]], query: Query
    ) -> tuple[Reusable, Symbol, dict[str, list[Tensor]]]:
        first, x = self._tracers.get(query.precision) or self._new_tracer(query.precision)
        xp = first.again()
        return xp, x, latent_values(xp, x, posteriors, query)

    def _new_tracer(self, precision: str) -> tuple[Reusable, Symbol]:
        domain = self.interface.domain
        xp = Reusable(len(domain.inputs), np.dtype(precision).type)
        return self._tracers.setdefault(precision, (xp, domain.transform(xp, xp.x)))
