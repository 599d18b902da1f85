"""The student of a comparison method: a plain network, with a noise variance of its own."""

from typing import Self

from pydantic import Field

from distill import limits
from distill.baselines.linear import LinearPosterior
from distill.data.stored import LARGEST_STORED, Arrays, Stored, prefixed
from distill.domain.domain import Domain
from distill.gp.prior import Prior
from distill.nn.embedding import Embedding
from distill.options import Activation
from distill.posterior.base import LastLayer
from distill.posterior.blend import Blend
from distill.records import NonNegative, Record
from distill.students.base import Cost, NeuralStudent, numbers_in
from distill.students.kernel import KernelStudent
from distill.students.stored_layers import layer_arrays, read_layers, require_embedding


class BaselineRecord(Record):
    embedding: Embedding
    depth: int = Field(ge=1, le=limits.HIDDEN_LAYERS)
    activation: Activation
    noise_variance: NonNegative = Field(le=LARGEST_STORED)


class BaselineStudent(NeuralStudent[Blend[LinearPosterior]]):
    @property
    def cost(self) -> Cost:
        return Cost(numbers_in(self.posterior), self.posterior.fallback.size)

    @property
    def noise_variance(self) -> float:
        return self.posterior.network.noise_variance

    def to_stored(self) -> Stored:
        network = self.posterior.network
        record = BaselineRecord(
            embedding=network.embedding,
            depth=len(network.hidden),
            activation=network.activation,
            noise_variance=network.noise_variance,
        )
        own = layer_arrays(network.hidden) | vars(network.weights)
        fallback = KernelStudent(self.posterior.fallback).to_stored().arrays
        return Stored({"comparison": record}, fallback | prefixed("network", own))

    @classmethod
    def from_stored(
        cls, record: BaselineRecord, prior: Prior, domain: Domain, arrays: Arrays
    ) -> Self:
        fallback = KernelStudent.from_stored(None, prior, domain, arrays).posterior
        arrays, embedding = arrays.under("network"), record.embedding
        require_embedding(embedding, domain.inputs, arrays)
        hidden = read_layers(embedding.width, record.depth, arrays)
        m = len(hidden[-1].bias) + 1
        weights = LastLayer(arrays.take("mean", m), arrays.take("factor", m, m))
        network = LinearPosterior(
            embedding, hidden, record.activation, weights, record.noise_variance
        )
        return cls(Blend(network, fallback, domain))
