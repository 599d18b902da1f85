"""The graphs of one set of students, which outlive each observation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from distill.backends.ops import Floats
from distill.backends.parameters import Reusable
from distill.posterior.base import Posterior
from distill.posterior.box import Box
from distill.runtime.engines import Engines
from distill.runtime.graphs import Question, answers, graph_of


class _Template(NamedTuple):
    shapes: list[tuple[int, ...]]
    engines: Engines


class Templates:
    """For each question, the graph for the latest shapes of parameters."""

    def __init__(self) -> None:
        self._tracers: dict[str, Reusable] = {}
        self._latest: dict[Question, _Template] = {}

    def prepared(
        self, posteriors: Sequence[Posterior[Any]], box: Box, question: Question
    ) -> tuple[Engines, list[Floats]]:
        """A graph, and the parameters with which it answers for these `posteriors`."""
        first = Reusable(len(box.inputs), np.dtype(question.precision).type)
        xp = self._tracers.setdefault(question.precision, first).again()
        values = answers(xp, xp.x, posteriors, question)
        shapes, known = [array.shape for array in xp.parameters], self._latest.get(question)
        if known is None or known.shapes != shapes:
            graph = graph_of(xp, xp.x, values, posteriors, box, gradient=question.gradient)
            known = self._latest[question] = _Template(shapes, Engines(graph))
        return known.engines, xp.parameters
