"""One student for outputs that share a kernel. Each has weights of its own on the kernel units."""

from dataclasses import dataclass
from typing import Any, Self

from pydantic import Field

from distill import limits
from distill.data.stored import Arrays, Stored, prefixed
from distill.gp.prior import Prior
from distill.gp.rows import Rows
from distill.posterior.box import Box
from distill.posterior.mean_units import MeanUnits
from distill.posterior.several import Scales, Several
from distill.records import Record
from distill.students.base import Cost, FeatureKind, Student
from distill.students.kernel import restored_mean


class SharedRecord(Record):
    outputs: int = Field(ge=2, le=limits.OUTPUTS)
    single_mean: bool


@dataclass(frozen=True, eq=False)
class SharedStudent(Student[Several]):
    """`unit` follows the teacher whose y is 0, so only its covariance is used."""

    unit: Student[Any]

    @classmethod
    def of(cls, unit: Student[Any], mean: MeanUnits, scales: Scales) -> Self:
        return cls(Several(unit.posterior, mean, scales), unit)

    @property
    def features(self) -> FeatureKind:
        return self.unit.features

    @property
    def stale_after(self) -> int:
        return self.unit.stale_after

    @property
    def trained(self) -> Student[Any]:
        return self.unit

    @property
    def cost(self) -> Cost:
        (numbers, units), mean = self.unit.cost, self.posterior.mean
        return Cost(numbers + mean.points.size + mean.weights.size, units + len(mean.points))

    def conditioned(self, rows: Rows) -> Several:
        return self.posterior.conditioned(self.posterior.scales.rows(rows).merged())

    def stored(self) -> Stored:
        (fields, arrays), mean = self.unit.stored(), self.posterior.mean
        record = SharedRecord(outputs=mean.weights.shape[1], single_mean=mean.single)
        own = {"points": mean.points, "weights": mean.weights}
        return Stored(fields | {"shared": record}, arrays | prefixed("means", own))

    @classmethod
    def restored(
        cls,
        record: tuple[SharedRecord, Student[Any], Scales],
        prior: Prior,
        box: Box,
        arrays: Arrays,
    ) -> Self:
        """`record` comes with the restored `unit`, and the teacher's scales."""
        own, unit, scales = record
        mean = restored_mean(prior, box, arrays.under("means"), own.outputs, single=own.single_mean)
        return cls.of(unit, mean, scales)
