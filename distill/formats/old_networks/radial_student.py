"""Reads release 2's radial student: a kernel mean, a radial network, and a fallback."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from pydantic import Field

from distill import limits
from distill.data.stored import Arrays, Stored, prefixed
from distill.domain.domain import Domain
from distill.formats.old_networks.radial import (
    BANDS,
    HEAD_WIDTH,
    LOG_VARIANCES,
    Correlations,
    FixedRadialFeatures,
    RadialNetwork,
)
from distill.gp.prior import OutputScaling, Prior
from distill.nn.embedding import Embedding
from distill.options import Activation
from distill.posterior.base import Posterior
from distill.posterior.blend import Blend
from distill.posterior.kernel import KernelPosterior
from distill.posterior.with_mean import KernelMean, WithMean
from distill.records import Positive, Record
from distill.students.base import Cost, NeuralStudent, numbers_in
from distill.students.kernel import KernelStudent, read_kernel_mean
from distill.students.stored_layers import (
    LARGEST_WEIGHT,
    layer_arrays,
    read_layers,
    require_embedding,
)

MOST_TERMS = 3  # At most this many terms of a kernel's sum got radial features.


class RadialRecord(Record):
    """A radial student's entry in the model file's manifest."""

    embedding: Embedding
    parts: int = Field(ge=1, le=MOST_TERMS)
    depth: int = Field(ge=1, le=limits.HIDDEN_LAYERS)
    activation: Activation
    output: OutputScaling | None
    usual_std: Positive
    correlation_depth: int = Field(ge=1, le=limits.HIDDEN_LAYERS)
    smoothness: float
    single_mean: bool


@dataclass(frozen=True, eq=False)
class RadialStudent(NeuralStudent[Posterior[Any]]):
    """`network` gives the variance and corrects `mean`.

    `fallback` gives the variance outside the bounds.
    """

    network: RadialNetwork
    fallback: KernelPosterior
    mean: KernelMean

    @classmethod
    def of(
        cls, network: RadialNetwork, fallback: KernelPosterior, mean: KernelMean, domain: Domain
    ) -> Self:
        """Assemble a student. `mean` is better than `fallback`'s own, so it serves outside too."""
        fallback = replace(
            fallback, prior=fallback.prior.centred(), weights=np.zeros(fallback.size)
        )
        return cls(WithMean(Blend(network, fallback, domain), mean), network, fallback, mean)

    @property
    def cost(self) -> Cost:
        return Cost(numbers_in(self.posterior), self.fallback.size + len(self.mean.points))

    def to_stored(self) -> Stored:
        network, correlations, mean = self.network, self.network.correlations, self.mean
        record = RadialRecord(
            embedding=network.embedding,
            parts=len(network.radial),
            depth=len(network.layers) - 1,
            activation=network.activation,
            output=network.output,
            usual_std=network.std_scale,
            correlation_depth=len(correlations.layers) - 1,
            smoothness=correlations.smoothness,
            single_mean=mean.float32,
        )
        own = layer_arrays(network.layers) | {"closeness": correlations.closeness}
        own |= prefixed("correlations", layer_arrays(correlations.layers))
        for i, part in enumerate(network.radial):
            arrays = {"metric": part.metric, "centres": part.centres, "marks": part.log_variances}
            own |= prefixed(f"nearness/{i}", arrays)
        own |= prefixed("mean", {"points": mean.points, "weights": mean.weights})
        fallback = KernelStudent(self.fallback).to_stored().arrays
        return Stored({"anchored": record}, fallback | prefixed("anchored", own))

    @classmethod
    def from_stored(
        cls, record: RadialRecord, prior: Prior, domain: Domain, arrays: Arrays
    ) -> Self:
        fallback = KernelStudent.from_stored(None, prior, domain, arrays).posterior
        arrays, e = arrays.under("anchored"), record.embedding.width
        require_embedding(record.embedding, domain.inputs, arrays)
        arrays.require(record.smoothness in (0.5, 1.5, 2.5))
        radial = tuple(
            _read_radial_features(e, arrays.under(f"nearness/{i}")) for i in range(record.parts)
        )
        width = e + sum(part.width for part in radial)
        layers = read_layers(width, record.depth, arrays, head=2)
        shaping = read_layers(
            width, record.correlation_depth, arrays.under("correlations"), head=HEAD_WIDTH
        )
        arrays.require((len(layers[-1].bias), len(shaping[-1].bias)) == (2, HEAD_WIDTH))
        correlations = Correlations(shaping, arrays.take("closeness", BANDS, e), record.smoothness)
        network = RadialNetwork(
            record.embedding,
            radial,
            layers,
            record.activation,
            record.output,
            record.usual_std,
            correlations,
        )
        mean = read_kernel_mean(prior, domain, arrays.under("mean"), 1, float32=record.single_mean)
        return cls.of(network, fallback, mean, domain)


def _read_radial_features(e: int, arrays: Arrays) -> FixedRadialFeatures:
    centres = arrays.take("centres", None, e)
    arrays.require(len(centres) > 0, "centres")
    arrays.require_at_most(len(centres), limits.SPEC_ROWS, "rows", "centres")
    marks = arrays.take("marks", len(centres), LOG_VARIANCES, largest=LARGEST_WEIGHT)
    return FixedRadialFeatures(arrays.take("metric", e), centres, marks)
