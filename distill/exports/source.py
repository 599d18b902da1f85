"""What an export is made from, and checked against."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from pydantic import Field

from distill import limits
from distill.backends.graph import Graph
from distill.backends.ops import Floats
from distill.backends.symbols import Op
from distill.backends.tracer import Tracer
from distill.data.inputs import Inputs
from distill.data.levels import Codes, Levels, codes_for, in_float32
from distill.domain.domain import Domain
from distill.gp.prior import Prior
from distill.likelihoods.outputs import Likelihoods
from distill.pipeline.state import ModelState
from distill.records import Record, require_choice
from distill.runtime.graphs import GraphName, Precision, trace
from distill.students.sampler import Sampler


class ExportOptions(Record):
    """The options that every exported file has."""

    precision: Precision = Field("float32", description="The precision of a network's layers.")
    levels: Levels | None = Field(
        None, description="Whether levels that are numbers go by value, the default, or by index."
    )


class ExportedFile(NamedTuple):
    """An export, and the warnings for whoever asked for it."""

    content: bytes
    warnings: list[str]


@dataclass(frozen=True)
class ExportSource:
    """The model to export, and the caller's choice of how to give its `levels`.

    Attributes:
        may_compile: whether the export may run a compiler, which the service never allows.
    """

    state: ModelState
    levels: Levels | None
    may_compile: bool = False

    def __post_init__(self) -> None:
        if self.levels is not None:
            require_choice(self.levels, "levels", get_args(Levels))

    @property
    def domain(self) -> Domain:
        return self.state.distillation.domain

    @property
    def inputs(self) -> Inputs:
        return self.domain.inputs

    @property
    def likelihoods(self) -> Likelihoods:
        return self.state.distillation.likelihoods

    @property
    def codes(self) -> Codes:
        return codes_for(self.inputs, self.levels)

    @property
    def metadata(self) -> dict[str, Any]:
        """The description that every exported file carries."""
        levels = self.levels or ("value" if self.codes else "index")
        return {**self.state.distillation.describe_columns(), "levels": levels}

    @property
    def priors(self) -> list[Prior]:
        """Each output's prior."""
        return [teacher.prior for teacher in self.state.distillation.output_teachers]

    def graph(
        self,
        xp: Tracer,
        name: GraphName | Literal["noise"],
        *,
        inside: bool = False,
        dtype: Precision = "float64",
        noise: bool = True,
    ) -> Graph:
        """Trace the model in the user's units, for a caller whose points are of this `dtype`."""
        codes = in_float32(self.codes, self.inputs) if dtype == "float32" else self.codes
        posteriors, interface = self.state.posteriors, self.state.graphs.interface
        return trace(xp, posteriors, interface, name, inside=inside, codes=codes, noise=noise)

    def test_points(self, count: int) -> Floats:
        """Return `count` transformed points near the data, and as many across the bounds."""
        rng = np.random.default_rng(0)
        sampler = Sampler(self.domain.transformed, self._training_inputs, self.priors[0], rng)
        return np.vstack([sampler.like_data(count, rng), sampler.uniform(count, rng)])

    def rows(self, most: int) -> Floats:
        """Return up to `most` transformed rows inside the domain, where the variance is least."""
        x = self._training_inputs
        return np.random.default_rng(0).permutation(x[self.domain.transformed.contains(x)])[:most]

    def as_given(self, z: Floats) -> Floats:
        """Convert transformed points to the form in which the export takes them."""
        x = self.domain.untransform(z)
        for position, table in self.codes.items():
            values = {index: value for value, index in table.items()}
            x[:, position] = [values[index] for index in x[:, position].astype(int).tolist()]
        return x

    @property
    def _training_inputs(self) -> Floats:
        support = self.state.distillation.groups[0].teacher.support
        return np.vstack([support, self.inputs.transform(self.state.observations.x)])


def require_few_numbers(graph: Graph) -> Graph:
    """Return `graph`, or raise if it is too large for an export that writes out each number."""
    numbers = sum(step.detail.size for step in graph.steps if step.op is Op.CONSTANT)
    advice = "Distil it with features 'neural', or export it to ONNX."
    limits.require(numbers, limits.SPELT_NUMBERS, "numbers in the model", advice)
    return graph
