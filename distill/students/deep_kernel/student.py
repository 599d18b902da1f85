"""The deep kernel student, with a fallback outside the bounds."""

from typing import Self

from pydantic import Field

from distill import limits
from distill.data.stored import Arrays, Stored, prefixed
from distill.domain.domain import Domain
from distill.gp.kernels import RationalQuadratic
from distill.gp.prior import OutputScaling, Prior
from distill.nn.embedding import Embedding
from distill.options import Activation
from distill.posterior.blend import Blend
from distill.posterior.deep_kernel import DeepKernelPosterior, FeatureMap, deep_kernel_prior
from distill.records import Positive, Record
from distill.students.base import Cost, Student, numbers_in
from distill.students.kernel import KernelStudent, read_kernel_posterior
from distill.students.stored_layers import (
    LARGEST_WEIGHT,
    layer_arrays,
    read_layers,
    require_embedding,
)


class DeepKernelRecord(Record):
    """A deep kernel student's entry in the model file's manifest."""

    embedding: Embedding
    depth: int = Field(ge=1, le=limits.HIDDEN_LAYERS)
    activation: Activation
    alpha: Positive
    output: OutputScaling


class DeepKernelStudent(Student[Blend[DeepKernelPosterior]]):
    features = "neural"
    stale_after = 10  # Its correlations are learned, so each observation adds to its error.

    @property
    def cost(self) -> Cost:
        return Cost(numbers_in(self.posterior), self.posterior.size + self.posterior.fallback.size)

    def to_stored(self) -> Stored:
        network = self.posterior.network
        feature_map, prior = network.feature_map, network.gp.prior
        assert isinstance(prior.kernel, RationalQuadratic)
        record = DeepKernelRecord(
            embedding=network.embedding,
            depth=len(feature_map.layers) - 1,
            activation=feature_map.activation,
            alpha=prior.kernel.alpha,
            output=prior.output_scaling,
        )
        own = layer_arrays(feature_map.layers) | {"linear": feature_map.linear}
        own |= KernelStudent(network.gp).to_stored().arrays
        fallback = KernelStudent(self.posterior.fallback).to_stored().arrays
        return Stored({"warped": record}, fallback | prefixed("warped", own))

    @classmethod
    def from_stored(
        cls, record: DeepKernelRecord, prior: Prior, domain: Domain, arrays: Arrays
    ) -> Self:
        fallback = KernelStudent.from_stored(None, prior, domain, arrays).posterior
        arrays, e = arrays.under("warped"), record.embedding.width
        layers, points = read_layers(e, record.depth, arrays, head=e), arrays.under("kernel")
        require_embedding(record.embedding, domain.inputs, arrays)
        arrays.require(len(layers[-1].bias) == e)
        feature_map = FeatureMap(
            arrays.take("linear", e, e, largest=LARGEST_WEIGHT), layers, record.activation
        )
        own = deep_kernel_prior(e, record.alpha, record.output)
        gp = read_kernel_posterior(own, points.take("points", None, e), points)
        return cls(Blend(DeepKernelPosterior(record.embedding, feature_map, gp), fallback, domain))
