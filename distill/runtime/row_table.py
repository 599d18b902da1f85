"""Tabulates what a posterior's covariance reads of each observation, so that it is computed once.

A covariance `c(x, x')` depends on `x'` through a few values, such as its kernel features. They are
found by tracing the covariance with both points as symbols. A new observation then costs one
column of a table, where conditioning afresh would evaluate the student at all earlier ones again.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from distill.backends.fusion import FusingTracer
from distill.backends.graph import Compiled, Graph, digest
from distill.backends.ops import Floats, Tensor
from distill.backends.parameters import Observing, Reusable, parameter
from distill.backends.symbols import Op, Symbol, topological_order
from distill.posterior.base import Marginals, Posterior
from distill.runtime.engines import Engines


class _Traced(NamedTuple):
    """Covariances with the rows, whose parameters are these `spans` of the table, in order."""

    covariances: list[Symbol]
    spans: list[slice]


class Tabulator:
    """The compiled formulas that all tables of some posteriors share.

    A table holds the first posterior's marginals, and serves the covariances of each.
    """

    def __init__(self, posteriors: Sequence[Posterior[Any]], inputs: int) -> None:
        self._posteriors = posteriors
        self._rows, self._points = (FusingTracer(inputs, np.float64) for _ in range(2))
        self._at_rows, self._at_points = (
            [one.marginals(xp, xp.x) for one in posteriors] for xp in (self._rows, self._points)
        )
        self._read: dict[Symbol, slice] = {}
        # Among symbols with equal formulas, the first that was seen stands for all.
        self._first: dict[Symbol, Symbol] = {}
        self._by_formula: dict[tuple[Any, ...], Symbol] = {}
        self._engines: dict[int, tuple[Engines, list[slice]]] = {}
        xp, at = self._rows, self._at_rows[0]
        scale = posteriors[0].variance_scale(xp, at)
        self.mean, self.variance, self.scale = map(self._span, (at.mean, at.variance, scale))
        # Points outside the bounds read the most, so this first trace finds every value.
        self._trace(self._points, self._at_points, room=1, first=0)
        table = xp.symbol(xp.concat(list(self._read)))
        graph = Graph.of(xp.x, {"table": (table, (table.width,))})
        self.width, self._tabulate = table.width, Engines(graph).for_points(1).given()

    def columns(self, x: Floats) -> Floats:
        """Return the table's columns for the points `x`."""
        return self._tabulate(x)[0].T

    def compiled(self, table: Floats) -> Compiled:
        """Return the function from points to their covariances with all columns of `table`."""
        room = table.shape[1]
        if room not in self._engines:
            covariances, spans = self._trace(self._points, self._at_points, room=room, first=0)
            outputs = {f"covariance{i}": (one, (room,)) for i, one in enumerate(covariances)}
            self._engines[room] = Engines(Graph.of(self._points.x, outputs)), spans
        engines, spans = self._engines[room]
        return engines.for_points(1).given([table[span] for span in spans])

    def traced(self, xp: Reusable, x: Symbol, table: Floats, *, inside: bool) -> list[Symbol]:
        """Return the covariances of `x` with the columns of `table`, which become parameters."""
        options = {"inside": inside, "room": table.shape[1], "first": len(xp.parameters)}
        traced: _Traced = xp.settled(self._trace_at, x, **options)
        xp.parameters.extend(table[span] for span in traced.spans)
        return traced.covariances

    def _trace_at(self, xp: Reusable, x: Symbol, *, inside: bool, room: int, first: int) -> _Traced:
        at = [xp.settled(one.marginals, x, inside=inside) for one in self._posteriors]
        return self._trace(xp, at, room=room, first=first)

    def _trace(
        self, xp: FusingTracer, at: list[Marginals[Any]], *, room: int, first: int
    ) -> _Traced:
        spans: list[slice] = []

        def across(value: Tensor) -> Symbol:
            if (span := self._span(value)) not in spans:
                spans.append(span)
            return parameter(first + spans.index(span), (span.stop - span.start, room))

        each = zip(self._posteriors, at, self._at_rows, strict=True)
        return _Traced([one.covariance(Observing(xp, across), a, b) for one, a, b in each], spans)

    def _span(self, value: Tensor) -> slice:
        """Return the rows of the table that hold a value. Equal formulas share their rows."""
        value = self._rows.symbol(value)
        for symbol in topological_order([value]):
            if symbol not in self._first:
                detail = digest(symbol.detail) if symbol.op is Op.CONSTANT else symbol.detail
                operands = (self._first[operand] for operand in symbol.operands)
                formula = (symbol.op, symbol.width, detail, *operands)
                self._first[symbol] = self._by_formula.setdefault(formula, symbol)
        start = sum(symbol.width for symbol in self._read)
        return self._read.setdefault(self._first[value], slice(start, start + value.width))


@dataclass(frozen=True, eq=False)
class RowTable:
    """A column of `values` for each of `count` observations, and then columns of zeros."""

    tabulator: Tabulator
    values: Floats
    count: int

    @classmethod
    def empty(cls, tabulator: Tabulator) -> "RowTable":
        return cls(tabulator, np.empty((tabulator.width, 0)), 0)

    def moved_on(self, dropped: int, x: Floats, room: int) -> "RowTable":
        """Drop the first columns, and append those of the points `x`."""
        values, kept = np.zeros((len(self.values), room)), self.count - dropped
        values[:, :kept] = self.values[:, dropped : self.count]
        values[:, kept : kept + len(x)] = self.tabulator.columns(x)
        return RowTable(self.tabulator, values, kept + len(x))

    @property
    def means(self) -> Floats:
        """The posterior's mean at each row, k x p."""
        return self.values[self.tabulator.mean, : self.count].T

    @property
    def scales(self) -> Floats:
        """The posterior's `variance_scale` at each row."""
        return self.values[self.tabulator.scale.start, : self.count]

    def marginals(self, x: Floats) -> Marginals[Floats]:
        """Return the first posterior's marginals at `x`, with its `variance_scale` as the state."""
        own, values = self.tabulator, self.tabulator.columns(x).T
        return Marginals(values[:, own.mean], values[:, own.variance], values[:, own.scale])

    def covariances(self, x: Floats) -> list[Floats]:
        """Return each posterior's covariance between the N points `x` and the rows, N x k."""
        return [one[:, : self.count] for one in self._compiled(x)]

    def traced(self, xp: Reusable, x: Symbol, *, inside: bool) -> list[Symbol]:
        return self.tabulator.traced(xp, x, self.values, inside=inside)

    @cached_property
    def _compiled(self) -> Compiled:
        return self.tabulator.compiled(self.values)
