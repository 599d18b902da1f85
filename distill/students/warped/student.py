"""A warped network, and a cautious answer outside the bounds."""

from typing import Self

from pydantic import Field

from distill import limits
from distill.data.stored import Arrays, Stored, prefixed
from distill.gp.kernels import RationalQuadratic
from distill.gp.prior import OutputScaling, Prior
from distill.options import Activation
from distill.posterior.blend import Blend
from distill.posterior.box import Box
from distill.posterior.embedding import Embedding
from distill.posterior.warped import Warp, WarpedNetwork, warped_prior
from distill.records import Positive, Record
from distill.students.base import Cost, Student, numbers_in
from distill.students.kernel import KernelStudent, restored_units
from distill.students.layers import (
    LARGEST_WEIGHT,
    require_embedding,
    restored_layers,
    stored_layers,
)


class WarpedRecord(Record):
    embedding: Embedding
    depth: int = Field(ge=1, le=limits.HIDDEN_LAYERS)
    activation: Activation
    alpha: Positive
    output: OutputScaling


class WarpedStudent(Student[Blend[WarpedNetwork]]):
    features = "neural"
    stale_after = 10  # Its correlations are learned, so each observation adds to its error.

    @property
    def cost(self) -> Cost:
        return Cost(numbers_in(self.posterior), self.posterior.size + self.posterior.outer.size)

    def stored(self) -> Stored:
        inner = self.posterior.inner
        warp, prior = inner.warp, inner.units.prior
        assert isinstance(prior.kernel, RationalQuadratic)
        record = WarpedRecord(
            embedding=inner.embedding,
            depth=len(warp.layers) - 1,
            activation=warp.activation,
            alpha=prior.kernel.alpha,
            output=prior.output_scaling,
        )
        own = stored_layers(warp.layers) | {"linear": warp.linear}
        own |= KernelStudent(inner.units).stored().arrays
        outer = KernelStudent(self.posterior.outer).stored().arrays
        return Stored({"warped": record}, outer | prefixed("warped", own))

    @classmethod
    def restored(cls, record: WarpedRecord, prior: Prior, box: Box, arrays: Arrays) -> Self:
        outer = KernelStudent.restored(None, prior, box, arrays).posterior
        arrays, e = arrays.under("warped"), record.embedding.width
        layers, points = restored_layers(e, record.depth, arrays, head=e), arrays.under("kernel")
        require_embedding(record.embedding, box.inputs, arrays)
        arrays.require(len(layers[-1].bias) == e)
        warp = Warp(arrays.take("linear", e, e, largest=LARGEST_WEIGHT), layers, record.activation)
        own = warped_prior(e, record.alpha, record.output)
        units = restored_units(own, points.take("points", None, e), points)
        return cls(Blend(WarpedNetwork(record.embedding, warp, units), outer, box))
