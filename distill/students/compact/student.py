"""A compact network, with a few kernel units that answer outside the bounds."""

from typing import Self

from pydantic import Field

from distill import limits
from distill.data.stored import Arrays, Stored, prefixed
from distill.gp.prior import OutputScaling, Prior
from distill.options import Activation
from distill.posterior.blend import Blend
from distill.posterior.box import Box
from distill.posterior.compact import FIRST_LOADING, CompactNetwork
from distill.posterior.embedding import Embedding
from distill.posterior.proximity import Proximity
from distill.records import Record
from distill.students.base import Cost, Student, numbers_in
from distill.students.kernel import KernelStudent
from distill.students.layers import (
    LARGEST_WEIGHT,
    require_embedding,
    restored_layers,
    stored_layers,
)

RANK = 40  # Of the last layer's covariance, at most. The remainder holds the rest.
MIXES = 8  # Sums of the radial units that the layers see. Each adds to a point's cost.
RADIAL_UNITS_PER_WIDTH = 4  # They then cost about what the layers do.


class CompactRecord(Record):
    embedding: Embedding
    depth: int = Field(ge=1, le=limits.HIDDEN_LAYERS)
    activation: Activation
    smoothness: float
    output: OutputScaling


class CompactStudent(Student[Blend[CompactNetwork]]):
    features = "neural"
    stale_after = 10  # Its correlations are rough, so each observation adds to its error.

    @property
    def cost(self) -> Cost:
        return Cost(numbers_in(self.posterior), self.posterior.outer.size)

    def stored(self) -> Stored:
        inner = self.posterior.inner
        record = CompactRecord(
            embedding=inner.embedding,
            depth=len(inner.hidden),
            activation=inner.activation,
            smoothness=inner.smoothness,
            output=inner.output,
        )
        own = stored_layers((*inner.hidden, inner.head)) | inner.proximity._asdict()
        own["closeness"] = inner.closeness
        outer = KernelStudent(self.posterior.outer).stored().arrays
        return Stored({"network": record}, outer | prefixed("network", own))

    @classmethod
    def restored(cls, record: CompactRecord, prior: Prior, box: Box, arrays: Arrays) -> Self:
        outer = KernelStudent.restored(None, prior, box, arrays).posterior
        arrays, e = arrays.under("network"), record.embedding.width
        require_embedding(record.embedding, box.inputs, arrays)
        arrays.require(record.smoothness in (0.5, 1.5, 2.5))
        proximity = _restored_proximity(e, arrays)
        *hidden, head = restored_layers(
            e + proximity.width, record.depth, arrays, head=FIRST_LOADING + RANK
        )
        arrays.require(len(head.bias) > FIRST_LOADING, f"{record.depth}/weight")
        inner = CompactNetwork(
            record.embedding,
            proximity,
            tuple(hidden),
            record.activation,
            head,
            arrays.take("closeness", e),
            record.smoothness,
            record.output,
        )
        return cls(Blend(inner, outer, box))


def _restored_proximity(e: int, arrays: Arrays) -> Proximity:
    centres = arrays.take("centres", None, e)
    most = RADIAL_UNITS_PER_WIDTH * limits.LAYER_WIDTH
    arrays.require_at_most(len(centres), most, "rows", "centres")
    proximity = Proximity(
        arrays.take("metric", e),
        centres,
        arrays.take("log_stretch", len(centres), e, largest=LARGEST_WEIGHT),
        arrays.take("log_softness", len(centres), 1, largest=LARGEST_WEIGHT),
        arrays.take("log_mix", len(centres), None, largest=LARGEST_WEIGHT),
    )
    arrays.require(proximity.log_mix.size > 0, "log_mix")
    arrays.require_at_most(proximity.log_mix.shape[1], MIXES, "columns", "log_mix")
    return proximity
