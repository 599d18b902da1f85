"""Kernel units for the mean, an anchored network, and a cautious variance outside the bounds."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from pydantic import Field

from distill import limits
from distill.data.stored import Arrays, Stored, prefixed
from distill.gp.prior import OutputScaling, Prior
from distill.options import Activation
from distill.posterior.anchored import BANDS, SHAPE_WIDTH, AnchoredNetwork, Correlations
from distill.posterior.base import Posterior
from distill.posterior.blend import Blend
from distill.posterior.box import Box
from distill.posterior.embedding import Embedding
from distill.posterior.kernel import KernelPosterior
from distill.posterior.mean_units import MeanUnits, Shifted
from distill.posterior.nearness import MARKS, Nearness
from distill.records import Positive, Record
from distill.students.base import Cost, Student, numbers_in
from distill.students.kernel import KernelStudent, restored_mean
from distill.students.layers import (
    LARGEST_WEIGHT,
    require_embedding,
    restored_layers,
    stored_layers,
)

MOST_PARTS = 3  # Of a sum of kernels, the roughest. Each has radial units, and costs as much again.


class AnchoredRecord(Record):
    embedding: Embedding
    parts: int = Field(ge=1, le=MOST_PARTS)
    depth: int = Field(ge=1, le=limits.HIDDEN_LAYERS)
    activation: Activation
    output: OutputScaling | None
    usual_std: Positive
    correlation_depth: int = Field(ge=1, le=limits.HIDDEN_LAYERS)
    smoothness: float
    single_mean: bool


@dataclass(frozen=True, eq=False)
class AnchoredStudent(Student[Posterior[Any]]):
    """`network` gives only what `mean` leaves of the mean, and `outer` none of it."""

    features = "neural"
    stale_after = 10  # Its correlations are rough, so each observation adds to its error.

    network: AnchoredNetwork
    outer: KernelPosterior
    mean: MeanUnits

    @classmethod
    def of(
        cls, network: AnchoredNetwork, outer: KernelPosterior, mean: MeanUnits, box: Box
    ) -> Self:
        """`mean` is better than `outer`'s own, so it serves outside the bounds too."""
        outer = replace(outer, prior=outer.prior.centred(), weights=np.zeros(outer.size))
        return cls(Shifted(Blend(network, outer, box), mean), network, outer, mean)

    @property
    def cost(self) -> Cost:
        units = self.outer.size + len(self.mean.points)
        return Cost(numbers_in(self.posterior), units)

    def stored(self) -> Stored:
        network, correlations, mean = self.network, self.network.correlations, self.mean
        record = AnchoredRecord(
            embedding=network.embedding,
            parts=len(network.nearness),
            depth=len(network.layers) - 1,
            activation=network.activation,
            output=network.output,
            usual_std=network.usual_std,
            correlation_depth=len(correlations.layers) - 1,
            smoothness=correlations.smoothness,
            single_mean=mean.single,
        )
        own = stored_layers(network.layers) | {"closeness": correlations.closeness}
        own |= prefixed("correlations", stored_layers(correlations.layers))
        for i, part in enumerate(network.nearness):
            own |= prefixed(f"nearness/{i}", part._asdict())
        own |= prefixed("mean", {"points": mean.points, "weights": mean.weights})
        outer = KernelStudent(self.outer).stored().arrays
        return Stored({"anchored": record}, outer | prefixed("anchored", own))

    @classmethod
    def restored(cls, record: AnchoredRecord, prior: Prior, box: Box, arrays: Arrays) -> Self:
        outer = KernelStudent.restored(None, prior, box, arrays).posterior
        arrays, e = arrays.under("anchored"), record.embedding.width
        require_embedding(record.embedding, box.inputs, arrays)
        arrays.require(record.smoothness in (0.5, 1.5, 2.5))
        nearness = tuple(_nearness(e, arrays.under(f"nearness/{i}")) for i in range(record.parts))
        width = e + sum(part.width for part in nearness)
        layers = restored_layers(width, record.depth, arrays, head=2)
        shaping = restored_layers(
            width, record.correlation_depth, arrays.under("correlations"), head=SHAPE_WIDTH
        )
        arrays.require((len(layers[-1].bias), len(shaping[-1].bias)) == (2, SHAPE_WIDTH))
        correlations = Correlations(shaping, arrays.take("closeness", BANDS, e), record.smoothness)
        network = AnchoredNetwork(
            record.embedding,
            nearness,
            layers,
            record.activation,
            record.output,
            record.usual_std,
            correlations,
        )
        mean = restored_mean(prior, box, arrays.under("mean"), 1, single=record.single_mean)
        return cls.of(network, outer, mean, box)


def _nearness(e: int, arrays: Arrays) -> Nearness:
    centres = arrays.take("centres", None, e)
    arrays.require(len(centres) > 0, "centres")
    arrays.require_at_most(len(centres), limits.SPEC_ROWS, "rows", "centres")
    marks = arrays.take("marks", len(centres), MARKS, largest=LARGEST_WEIGHT)
    return Nearness(arrays.take("metric", e), centres, marks)
