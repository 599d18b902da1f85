"""Reads release 2's deep kernel student: a GP on learned coordinates, with a fallback."""

from dataclasses import dataclass
from typing import Any, Self

from distill.backends.ops import Ops, Tensor
from distill.data.stored import Arrays, Stored, prefixed
from distill.domain.domain import Domain
from distill.gp.draws import Draw
from distill.gp.prior import Prior
from distill.nn.embedding import Embedding
from distill.posterior.base import LastLayer, Marginals, Posterior, RandomStream
from distill.posterior.blend import Blend
from distill.posterior.kernel import KernelPosterior
from distill.posterior.learned_kernel import LearnedKernel
from distill.students.base import Cost, NeuralStudent, numbers_in
from distill.students.kernel import KernelStudent, read_kernel_posterior
from distill.students.stored_layers import LearnedKernelRecord, require_embedding


class DeepKernelRecord(LearnedKernelRecord):
    embedding: Embedding


@dataclass(frozen=True, eq=False)
class DeepKernelPosterior(Posterior[Any]):
    """The posterior `gp`, evaluated at the coordinates that `kernel` gives an embedded point."""

    embedding: Embedding
    kernel: LearnedKernel
    gp: KernelPosterior

    @property
    def size(self) -> int:
        return self.gp.size

    @property
    def output_scale(self) -> float:
        return self.kernel.output.scale

    @property
    def footprint(self) -> int:
        return max(self.size, *(len(layer.weight) for layer in self.kernel.layers))

    def marginals(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Marginals[Any]:
        return self.gp.marginals(xp, self._coordinates(xp, x))

    def covariance(self, xp: Ops, a: Marginals[Any], b: Marginals[Any]) -> Tensor:
        return self.gp.covariance(xp, a, b)

    def variance_scale(self, xp: Ops, at: Marginals[Any]) -> Tensor:
        return self.gp.variance_scale(xp, at)

    def mean_only(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Tensor:
        return self.gp.mean_only(xp, self._coordinates(xp, x))

    def draw_basis(self, xp: Ops, at: Marginals[Any]) -> Tensor:
        return self.gp.draw_basis(xp, at)

    def draw(self, stream: RandomStream) -> Draw:
        return self.gp.draw(stream)

    def features(self, xp: Ops, x: Tensor) -> Tensor:
        return self.gp.features(xp, self._coordinates(xp, x))

    def last_layer(self) -> LastLayer:
        return self.gp.last_layer()

    def _coordinates(self, xp: Ops, x: Tensor) -> Tensor:
        return self.kernel.coordinates(xp, self.embedding(xp, x))


class DeepKernelStudent(NeuralStudent[Blend[DeepKernelPosterior]]):
    @property
    def cost(self) -> Cost:
        return Cost(numbers_in(self.posterior), self.posterior.size + self.posterior.fallback.size)

    def to_stored(self) -> Stored:
        network = self.posterior.network
        fields, own = LearnedKernelRecord.stored(network.kernel)
        own |= KernelStudent(network.gp).to_stored().arrays
        fallback = KernelStudent(self.posterior.fallback).to_stored().arrays
        record = DeepKernelRecord(embedding=network.embedding, **fields)
        return Stored({"warped": record}, fallback | prefixed("warped", own))

    @classmethod
    def from_stored(
        cls, record: DeepKernelRecord, prior: Prior, domain: Domain, arrays: Arrays
    ) -> Self:
        fallback = KernelStudent.from_stored(None, prior, domain, arrays).posterior
        arrays, e = arrays.under("warped"), record.embedding.width
        require_embedding(record.embedding, domain.inputs, arrays)
        kernel, points = record.read(e, arrays), arrays.under("kernel")
        gp = read_kernel_posterior(kernel.prior, points.take("points", None, e), points)
        return cls(Blend(DeepKernelPosterior(record.embedding, kernel, gp), fallback, domain))
