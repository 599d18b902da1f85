"""The compact student: a compact network, and a fallback outside the bounds."""

from typing import Self

from pydantic import Field

from distill import limits
from distill.data.stored import Arrays, Stored, prefixed
from distill.domain.domain import Domain
from distill.gp.prior import OutputScaling, Prior
from distill.nn.embedding import Embedding
from distill.nn.learned_radial import LearnedRadialFeatures
from distill.options import Activation
from distill.posterior.blend import Blend
from distill.posterior.compact_network import FIRST_LOADING, CompactNetwork
from distill.records import Record
from distill.students.base import Cost, Student, numbers_in
from distill.students.kernel import KernelStudent
from distill.students.stored_layers import (
    LARGEST_WEIGHT,
    layer_arrays,
    read_layers,
    require_embedding,
)

RANK = 40  # The last layer's covariance has at most this rank. The remainder holds the rest.
# The layers see this many mixtures of the radial basis functions. Each adds to a point's cost.
MIXES = 8
# With this many centres for each unit of width, they cost about what the layers do.
CENTRES_PER_WIDTH = 4


class CompactRecord(Record):
    """A compact student's entry in the model file's manifest."""

    embedding: Embedding
    depth: int = Field(ge=1, le=limits.HIDDEN_LAYERS)
    activation: Activation
    smoothness: float
    output: OutputScaling


class CompactStudent(Student[Blend[CompactNetwork]]):
    features = "neural"
    stale_after = 10  # Its correlations are approximate, so each observation adds to its error.

    @property
    def cost(self) -> Cost:
        return Cost(numbers_in(self.posterior), self.posterior.fallback.size)

    def to_stored(self) -> Stored:
        network = self.posterior.network
        record = CompactRecord(
            embedding=network.embedding,
            depth=len(network.hidden),
            activation=network.activation,
            smoothness=network.smoothness,
            output=network.output,
        )
        own = layer_arrays((*network.hidden, network.head)) | network.radial._asdict()
        own["closeness"] = network.closeness
        fallback = KernelStudent(self.posterior.fallback).to_stored().arrays
        return Stored({"network": record}, fallback | prefixed("network", own))

    @classmethod
    def from_stored(
        cls, record: CompactRecord, prior: Prior, domain: Domain, arrays: Arrays
    ) -> Self:
        fallback = KernelStudent.from_stored(None, prior, domain, arrays).posterior
        arrays, e = arrays.under("network"), record.embedding.width
        require_embedding(record.embedding, domain.inputs, arrays)
        arrays.require(record.smoothness in (0.5, 1.5, 2.5))
        radial = _read_radial_features(e, arrays)
        *hidden, head = read_layers(
            e + radial.width, record.depth, arrays, head=FIRST_LOADING + RANK
        )
        arrays.require(len(head.bias) > FIRST_LOADING, f"{record.depth}/weight")
        network = CompactNetwork(
            record.embedding,
            radial,
            tuple(hidden),
            record.activation,
            head,
            arrays.take("closeness", e),
            record.smoothness,
            record.output,
        )
        return cls(Blend(network, fallback, domain))


def _read_radial_features(e: int, arrays: Arrays) -> LearnedRadialFeatures:
    centres = arrays.take("centres", None, e)
    most = CENTRES_PER_WIDTH * limits.LAYER_WIDTH
    arrays.require_at_most(len(centres), most, "rows", "centres")
    radial = LearnedRadialFeatures(
        arrays.take("metric", e),
        centres,
        arrays.take("log_stretch", len(centres), e, largest=LARGEST_WEIGHT),
        arrays.take("log_softness", len(centres), 1, largest=LARGEST_WEIGHT),
        arrays.take("log_mix", len(centres), None, largest=LARGEST_WEIGHT),
    )
    arrays.require(radial.log_mix.size > 0, "log_mix")
    arrays.require_at_most(radial.log_mix.shape[1], MIXES, "columns", "log_mix")
    return radial
