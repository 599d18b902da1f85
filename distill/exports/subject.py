"""What an export is made from, and checked against."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from distill import limits
from distill.backends.graph import Graph
from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.backends.symbols import Op
from distill.backends.tracer import Tracer
from distill.data.levels import Codes, Levels, codes_for, in_float32
from distill.gp.prior import Prior
from distill.pipeline.distillation import Distillation
from distill.posterior.base import Posterior
from distill.posterior.box import Box
from distill.posterior.units import Units
from distill.run import Run
from distill.runtime.graphs import GraphName, Precision, trace
from distill.runtime.runner import Runtime
from distill.students.sampler import Sampler
from distill.teachers.stand_in import prior_of


class File(NamedTuple):
    """An export, and what whoever asked for it must be told."""

    content: bytes
    warnings: list[str]


@dataclass(frozen=True)
class Subject:
    """The model to export, and the caller's choice of how to give its `levels`."""

    distillation: Distillation
    posteriors: Sequence[Posterior[Any]]
    observed: Floats
    interface: Mapping[str, Any]
    levels: Levels | None

    @property
    def box(self) -> Box:
        return self.distillation.box

    @property
    def units(self) -> Units:
        return self.distillation.units

    @property
    def codes(self) -> Codes:
        return codes_for(self.box.inputs, self.levels)

    @property
    def facts(self) -> dict[str, Any]:
        """The description that every exported file carries."""
        return {**self.interface, "levels": self.levels or ("value" if self.codes else "index")}

    @property
    def priors(self) -> list[Prior]:
        """Each output's."""
        run = Run(self.distillation.options)
        return [prior_of(teacher, self.box, run) for teacher in self.distillation.teachers]

    def graph(
        self, xp: Tracer, name: GraphName, *, inside: bool = False, dtype: Precision = "float64"
    ) -> Graph:
        """Trace the model in the user's units, for a caller whose points are of this `dtype`."""
        codes = in_float32(self.codes, self.box.inputs) if dtype == "float32" else self.codes
        return trace(
            xp, self.posteriors, self.box, name, inside=inside, codes=codes, units=self.units
        )

    def points(self, count: int) -> Floats:
        """Return `count` points near the data and as many across the bounds, in GP units."""
        rng = np.random.default_rng(0)
        sampler = Sampler(self.box, self._row_inputs, self.priors[0], rng)
        return np.vstack([sampler.data(count, rng), sampler.uniform(count, rng)])

    def rows(self, most: int) -> Floats:
        """Return up to `most` of the rows inside the bounds, where the variance is least."""
        x = self._row_inputs
        x = x[~self.box.offset(NUMPY, x).any(axis=1)]
        return np.random.default_rng(0).permutation(x)[:most]

    def moments(self, x: Floats) -> list[Floats]:
        """Return the mean and the variance in float64 and in the GP's units, each N x p."""
        return Runtime(self.posteriors, self.box).run(x, precision="float64")[:2]

    def as_given(self, x: Floats) -> Floats:
        """The GP's points as the export takes them."""
        x = self.units.shown(x)
        for position, table in self.codes.items():
            values = {index: value for value, index in table.items()}
            x[:, position] = [values[index] for index in x[:, position].astype(int).tolist()]
        return x

    @property
    def _row_inputs(self) -> Floats:
        return np.vstack([self.distillation.teachers[0].anchors, self.observed])


def require_few_numbers(graph: Graph) -> Graph:
    """For an export that spells each number out."""
    numbers = sum(step.detail.size for step in graph.steps if step.op is Op.CONSTANT)
    advice = "Distil it with features 'neural', or export it to ONNX."
    limits.require(numbers, limits.SPELT_NUMBERS, "numbers in the model", advice)
    return graph
