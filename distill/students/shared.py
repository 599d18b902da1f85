"""One student for outputs that share a kernel: one covariance, and a kernel mean for each."""

from dataclasses import dataclass
from typing import Any, Self

from pydantic import Field

from distill import limits
from distill.data.stored import Arrays, Stored, prefixed
from distill.domain.domain import Domain
from distill.gp.prior import Prior
from distill.gp.rows import Rows
from distill.posterior.base import Posterior
from distill.posterior.scaled import Scaled, Scales
from distill.posterior.with_mean import KernelMean, WithMean
from distill.records import Record
from distill.students.base import Cost, FeatureKind, Student
from distill.students.kernel import read_kernel_mean


class SharedRecord(Record):
    outputs: int = Field(ge=2, le=limits.OUTPUTS)
    single_mean: bool


@dataclass(frozen=True, eq=False)
class SharedStudent(Student[Scaled]):
    """`base` was fitted to the teacher whose y is 0, so only its covariance is used."""

    base: Student[Any]
    mean: KernelMean

    @classmethod
    def of(cls, base: Student[Any], mean: KernelMean, scales: Scales) -> Self:
        return cls(Scaled(WithMean(base.posterior, mean, adds_base_mean=False), scales), base, mean)

    @property
    def features(self) -> FeatureKind:
        return self.base.features

    @property
    def stale_after(self) -> int:
        return self.base.stale_after

    @property
    def trained(self) -> Student[Any]:
        return self.base

    @property
    def cost(self) -> Cost:
        cost, mean = self.base.cost, self.mean
        return Cost(
            numbers=cost.numbers + mean.points.size + mean.weights.size,
            kernel_evaluations=cost.kernel_evaluations + len(mean.points),
        )

    @property
    def standardised(self) -> Posterior[Any]:
        return self.posterior.base

    def standardise(self, rows: Rows) -> Rows:
        return self.posterior.scales.standardise_rows(rows)

    def unstandardise(self, conditioned: Posterior[Any]) -> Scaled:
        return Scaled(conditioned, self.posterior.scales)

    def to_stored(self) -> Stored:
        fields, arrays = self.base.to_stored()
        mean = self.mean
        record = SharedRecord(outputs=mean.weights.shape[1], single_mean=mean.float32)
        own = {"points": mean.points, "weights": mean.weights}
        return Stored(fields | {"shared": record}, arrays | prefixed("means", own))

    @classmethod
    def from_stored(
        cls,
        record: tuple[SharedRecord, Student[Any], Scales],
        prior: Prior,
        domain: Domain,
        arrays: Arrays,
    ) -> Self:
        """Read the means. `record` also holds the `base` student and the teacher's scales."""
        own, base, scales = record
        mean = read_kernel_mean(
            prior, domain, arrays.under("means"), own.outputs, float32=own.single_mean
        )
        return cls.of(base, mean, scales)
