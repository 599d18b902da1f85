"""The student of a comparison method: a plain network, with a noise variance of its own."""

from typing import Self

from pydantic import Field

from distill import limits
from distill.data.stored import LARGEST_STORED, Arrays, Stored, prefixed
from distill.gp.prior import Prior
from distill.options import Activation
from distill.posterior.base import LastLayer
from distill.posterior.blend import Blend
from distill.posterior.box import Box
from distill.posterior.embedding import Embedding
from distill.posterior.linear import LinearPosterior
from distill.records import NonNegative, Record
from distill.students.base import Cost, Student, numbers_in
from distill.students.compact.student import CompactStudent
from distill.students.kernel import KernelStudent
from distill.students.layers import require_embedding, restored_layers, stored_layers


class BaselineRecord(Record):
    embedding: Embedding
    depth: int = Field(ge=1, le=limits.HIDDEN_LAYERS)
    activation: Activation
    noise_variance: NonNegative = Field(le=LARGEST_STORED)


class BaselineStudent(Student[Blend[LinearPosterior]]):
    features = "neural"
    stale_after = CompactStudent.stale_after

    @property
    def cost(self) -> Cost:
        return Cost(numbers_in(self.posterior), self.posterior.outer.size)

    def noise_variance(self, teachers: float) -> float:
        return self.posterior.inner.noise_variance

    def stored(self) -> Stored:
        inner = self.posterior.inner
        record = BaselineRecord(
            embedding=inner.embedding,
            depth=len(inner.hidden),
            activation=inner.activation,
            noise_variance=inner.noise_variance,
        )
        own = stored_layers(inner.hidden) | vars(inner.weights)
        outer = KernelStudent(self.posterior.outer).stored().arrays
        return Stored({"comparison": record}, outer | prefixed("network", own))

    @classmethod
    def restored(cls, record: BaselineRecord, prior: Prior, box: Box, arrays: Arrays) -> Self:
        outer = KernelStudent.restored(None, prior, box, arrays).posterior
        arrays, embedding = arrays.under("network"), record.embedding
        require_embedding(embedding, box.inputs, arrays)
        hidden = restored_layers(embedding.width, record.depth, arrays)
        m = len(hidden[-1].bias) + 1
        weights = LastLayer(arrays.take("mean", m), arrays.take("factor", m, m))
        inner = LinearPosterior(
            embedding, hidden, record.activation, weights, record.noise_variance
        )
        return cls(Blend(inner, outer, box))
