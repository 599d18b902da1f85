"""The student whose features are a network's, with a few kernel units outside the bounds."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field

from distill.data.stored import Arrays, Stored, prefixed
from distill.gp.prior import OutputScaling, Prior
from distill.options import Activation
from distill.posterior.base import Posterior
from distill.posterior.blend import Blend
from distill.posterior.box import Box
from distill.posterior.embedding import Embedding
from distill.posterior.kernel import KernelPosterior
from distill.posterior.mean_units import MeanUnits, Shifted
from distill.posterior.nearness import MARKS, Nearness
from distill.posterior.network import SHAPE_WIDTH, Correlations, NetworkPosterior
from distill.records import Positive, Record
from distill.students.base import Cost, Student, numbers_in
from distill.students.kernel import KernelStudent
from distill.students.layers import MOST_LAYERS, restored_layers, stored_layers

MOST_PARTS = 3  # Of a sum of kernels, the roughest. Each has radial units, and costs as much again.


class NetworkRecord(Record):
    embedding: Embedding
    parts: int = Field(ge=1, le=MOST_PARTS)
    depth: int = Field(ge=1, le=MOST_LAYERS)
    activation: Activation
    output: OutputScaling
    usual_std: Positive
    correlation_depth: int = Field(ge=1, le=MOST_LAYERS)
    correlation_activation: Activation
    smoothness: float
    mean_units: Literal["float32", "float64"] | None


@dataclass(frozen=True, eq=False)
class NetworkStudent(Student[Posterior[Any]]):
    """Where there are `mean` units, `network` and `outer` have only what those leave of the mean."""

    features = "neural"
    stale_after = 10  # Its correlations are rough, so each observation adds to its error.

    network: NetworkPosterior
    outer: KernelPosterior
    mean: MeanUnits | None

    @classmethod
    def of(
        cls, network: NetworkPosterior, outer: KernelPosterior, mean: MeanUnits | None, box: Box
    ) -> Self:
        """`mean` is better than `outer`'s own, so it serves outside the bounds too."""
        if mean is None:
            return cls(Blend(network, outer, box), network, outer, None)
        outer = replace(outer, prior=outer.prior.centred(), weights=np.zeros(outer.size))
        return cls(Shifted(Blend(network, outer, box), mean), network, outer, mean)

    @property
    def cost(self) -> Cost:
        units = self.outer.size + (len(self.mean.points) if self.mean else 0)
        return Cost(numbers_in(self.posterior), units)

    def stored(self) -> Stored:
        network, correlations, mean = self.network, self.network.correlations, self.mean
        record = NetworkRecord(
            embedding=network.embedding,
            parts=len(network.nearness),
            depth=len(network.layers) - 1,
            activation=network.activation,
            output=network.output,
            usual_std=network.usual_std,
            correlation_depth=len(correlations.layers) - 1,
            correlation_activation=correlations.activation,
            smoothness=correlations.smoothness,
            mean_units=None if mean is None else "float32" if mean.single else "float64",
        )
        own = stored_layers(network.layers) | {"closeness": correlations.closeness}
        own |= prefixed("correlations", stored_layers(correlations.layers))
        for i, part in enumerate(network.nearness):
            own |= prefixed(f"nearness/{i}", part._asdict())
        if mean is not None:
            own |= prefixed("mean", {"points": mean.points, "weights": mean.weights})
        outer = KernelStudent(self.outer).stored().arrays
        return Stored({"neural": record}, outer | prefixed("neural", own))

    @classmethod
    def restored(cls, record: NetworkRecord, prior: Prior, box: Box, arrays: Arrays) -> Self:
        outer = KernelStudent.restored(None, prior, box, arrays).posterior
        arrays, e, mean = arrays.under("neural"), record.embedding.width, None
        arrays.require(record.embedding.fits(box.inputs) and record.smoothness in (0.5, 1.5, 2.5))
        nearness = tuple(_nearness(e, arrays.under(f"nearness/{i}")) for i in range(record.parts))
        width = e + sum(part.width for part in nearness)
        layers = restored_layers(width, record.depth + 1, arrays)
        shaping = restored_layers(width, record.correlation_depth + 1, arrays.under("correlations"))
        arrays.require((len(layers[-1].bias), len(shaping[-1].bias)) == (2, SHAPE_WIDTH))
        correlations = Correlations(
            shaping, record.correlation_activation, arrays.take("closeness", e), record.smoothness
        )
        network = NetworkPosterior(
            record.embedding,
            nearness,
            layers,
            record.activation,
            record.output,
            record.usual_std,
            correlations,
        )
        if record.mean_units:
            points = arrays.points("mean/points", box.inputs)
            weights = arrays.take("mean/weights", len(points), 1)
            mean = MeanUnits(prior, points, weights, record.mean_units == "float32")
        return cls.of(network, outer, mean, box)


def _nearness(e: int, arrays: Arrays) -> Nearness:
    centres = arrays.take("centres", None, e)
    arrays.require(len(centres) > 0, "centres")
    return Nearness(arrays.take("metric", e), centres, arrays.take("marks", len(centres), MARKS))
