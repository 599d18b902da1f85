"""The graphs of one set of students, which outlive each observation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from distill.backends.graph import Graph
from distill.backends.ops import Floats
from distill.backends.parameters import Reusable
from distill.backends.symbols import Symbol
from distill.posterior.base import Posterior
from distill.posterior.box import Box
from distill.posterior.units import Units
from distill.runtime.engines import Engines
from distill.runtime.graphs import Question, answers, outputs_of


class _Template(NamedTuple):
    form: list[object]
    engines: Engines


class Templates:
    """For each question, the graph for the latest shapes of parameters.

    Without `units`, points and answers are in the GP's.
    """

    def __init__(self, box: Box, units: Units | None = None) -> None:
        self.box, self.units = box, units
        self._tracers: dict[str, tuple[Reusable, Symbol]] = {}
        self._latest: dict[Question, _Template] = {}
        self._plain: tuple[tuple[int, ...], Templates] | None = None

    def plain(self, students: tuple[int, ...]) -> "Templates":
        """For only these students, in the GP's units. The latest are kept."""
        if self._plain is None or self._plain[0] != students:
            self._plain = students, (made := Templates(self.box))
            return made
        return self._plain[1]

    def prepared(
        self, posteriors: Sequence[Posterior[Any]], question: Question
    ) -> tuple[Engines, list[Floats]]:
        """A graph, and the parameters with which it answers for these `posteriors`."""
        first, x = self._tracers.get(question.precision) or self._start(question.precision)
        values = answers(xp := first.again(), x, posteriors, question)
        # Which of them have observed matters too, since a row may lack some outputs.
        form = [*map(type, posteriors), *(array.shape for array in xp.parameters)]
        known = self._latest.get(question)
        if known is None or known.form != form:
            outputs = outputs_of(xp, x, values, posteriors, self.box, question, self.units)
            known = self._latest[question] = _Template(form, Engines(Graph.of(xp.x, outputs)))
        return known.engines, xp.parameters

    def _start(self, precision: str) -> tuple[Reusable, Symbol]:
        xp = Reusable(len(self.box.inputs), np.dtype(precision).type)
        x = self.units.seen(xp, xp.x) if self.units else xp.x
        return self._tracers.setdefault(precision, (xp, x))
