"""The student of a teacher without a kernel, if a GP on learned coordinates needs no correction."""

from typing import Self

from pydantic import Field

from distill import limits
from distill.backends.ops import Floats
from distill.data.stored import Arrays, Stored, prefixed
from distill.domain.domain import Domain
from distill.gp.kernels import RationalQuadratic
from distill.gp.prior import OutputScaling, Prior
from distill.nn.embedding import Embedding
from distill.options import Activation
from distill.posterior.blend import Blend
from distill.posterior.deep_kernel import DeepKernelPosterior, FeatureMap, deep_kernel_prior
from distill.records import Positive, Record
from distill.students.base import Cost, NeuralStudent, numbers_in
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

    @classmethod
    def of(cls, embedding: Embedding, feature_map: FeatureMap, prior: Prior) -> Self:
        assert isinstance(prior.kernel, RationalQuadratic)
        return cls(
            embedding=embedding,
            depth=len(feature_map.layers) - 1,
            activation=feature_map.activation,
            alpha=prior.kernel.alpha,
            output=prior.output_scaling,
        )


class DeepKernelStudent(NeuralStudent[Blend[DeepKernelPosterior]]):
    @property
    def cost(self) -> Cost:
        return Cost(numbers_in(self.posterior), self.posterior.size + self.posterior.fallback.size)

    def to_stored(self) -> Stored:
        network = self.posterior.network
        record = DeepKernelRecord.of(network.embedding, network.feature_map, network.gp.prior)
        own = feature_map_arrays(network.feature_map) | KernelStudent(network.gp).to_stored().arrays
        fallback = KernelStudent(self.posterior.fallback).to_stored().arrays
        return Stored({"warped": record}, fallback | prefixed("warped", own))

    @classmethod
    def from_stored(
        cls, record: DeepKernelRecord, prior: Prior, domain: Domain, arrays: Arrays
    ) -> Self:
        fallback = KernelStudent.from_stored(None, prior, domain, arrays).posterior
        arrays, e = arrays.under("warped"), record.embedding.width
        require_embedding(record.embedding, domain.inputs, arrays)
        feature_map, points = read_feature_map(record, arrays), arrays.under("kernel")
        own = deep_kernel_prior(e, record.alpha, record.output)
        gp = read_kernel_posterior(own, points.take("points", None, e), points)
        return cls(Blend(DeepKernelPosterior(record.embedding, feature_map, gp), fallback, domain))


def feature_map_arrays(feature_map: FeatureMap) -> dict[str, Floats]:
    return layer_arrays(feature_map.layers) | {"linear": feature_map.linear}


def read_feature_map(record: DeepKernelRecord, arrays: Arrays) -> FeatureMap:
    e = record.embedding.width
    layers = read_layers(e, record.depth, arrays, head=e)
    arrays.require(len(layers[-1].bias) == e)
    return FeatureMap(
        arrays.take("linear", e, e, largest=LARGEST_WEIGHT), layers, record.activation
    )
