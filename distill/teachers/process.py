"""The teachers that are Gaussian processes with a known kernel."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field, field_validator

from distill.backends.numpy_ops import NUMPY, blocks
from distill.backends.ops import Floats, Ops
from distill.data.inputs import Inputs
from distill.data.stored import LARGEST_STORED, Arrays, Stored
from distill.gp.kernels import require_small
from distill.gp.prior import InputScaling, OutputScaling, Prior
from distill.posterior.base import Posterior
from distill.records import NonNegative, Record
from distill.teachers.base import Teacher
from distill.teachers.check import Check
from distill.teachers.held_out import LeftOut
from distill.teachers.review import Kind, Review, TeacherReport

# A factor that changes every rounding error and, in exact arithmetic, next to nothing.
NUDGE = 1 + 2.0**-50
_ROWS_FOR_A_SPREAD = 256


class ProcessRecord(Record):
    """What the model file says of a teacher, besides its arrays."""

    prior: Prior
    noise_variance: NonNegative = Field(le=LARGEST_STORED)
    fitted_noise: NonNegative | None = Field(None, le=LARGEST_STORED)  # Version 1 does not say.
    teacher: str
    jitter: NonNegative = Field(le=LARGEST_STORED)

    @field_validator("prior", mode="before")
    @classmethod
    def _with_a_small_kernel(cls, prior: Any) -> Any:
        if isinstance(prior, dict):
            require_small(prior.get("kernel"), fitted=True)
        return prior


@dataclass(frozen=True, eq=False, kw_only=True)
class ProcessTeacher(Teacher):
    """Its factorisation is made when it is first asked, so one that is only kept costs little.

    Attributes:
        fitted_noise: the part of `noise_variance`, and of each row's, that was fitted; the rest
            was stated. It is None if that was not recorded.
        check: the answers of the model that it was converted from.
    """

    stored_as: ClassVar[str]

    prior: Prior = field()  # No default, though a teacher in general may have none.
    noise_variance: float
    fitted_noise: float | None
    check: Check | None = None

    @property
    @abstractmethod
    def posterior(self) -> Posterior[Any]: ...

    @classmethod
    @abstractmethod
    def restored(cls, record: ProcessRecord, inputs: Inputs, arrays: Arrays) -> Self:
        """From what `stored` gave."""

    def moments(self, x: Floats, xp: Ops = NUMPY) -> tuple[Floats, Floats]:
        return self.posterior.moments(x, xp)

    def joint(self, x: Floats, xp: Ops = NUMPY) -> tuple[Floats, Floats]:
        count, g = x.shape[:2]
        mean, covariance = np.empty((count, g)), np.empty((count, g, g))
        for groups in blocks(count, g * self.size):
            at = self.posterior.at(xp, xp.constant(x[groups]))
            mean[groups] = xp.numpy(at.mean)[..., 0]
            covariance[groups] = xp.numpy(self.posterior.covariance(xp, at, at))
        return mean, covariance

    def means(self, x: Floats, xp: Ops = NUMPY) -> Floats:
        if (units := self.units) is None:
            return super().means(x, xp)
        parts = (units.mean_alone(xp, xp.constant(x[rows])) for rows in units.blocks(len(x)))
        return np.concatenate([xp.numpy(part)[:, 0] for part in parts])

    def lean(self) -> "ProcessTeacher":
        return replace(self)

    def require_check(self) -> None:
        if self.check is not None:
            self.checked_by(self.check)

    def checked_by(self, check: Check) -> None:
        spread = float(self.moments(self.support[:: 1 + self.size // _ROWS_FOR_A_SPREAD])[0].var())
        rounded = cache(lambda: self.nudged().moments(check.x))
        check.require(self.prior, self.moments(check.x), spread, rounded)

    def nudged(self) -> Self:
        """With other rounding errors."""
        inputs, output = self.prior.input_scaling, self.prior.output_scaling
        scales = tuple(scale * NUDGE for scale in inputs.scale)
        update = {
            "input_scaling": InputScaling(shift=inputs.shift, scale=scales),
            "output_scaling": OutputScaling(shift=output.shift, scale=output.scale * NUDGE),
        }
        return replace(self, prior=self.prior.model_copy(update=update))

    def _stored(self, jitter: float, **arrays: Floats) -> Stored:
        record = ProcessRecord(
            prior=self.prior,
            noise_variance=self.noise_variance,
            fitted_noise=self.fitted_noise,
            teacher=self.stored_as,
            jitter=jitter,
        )
        return Stored(dict(record), arrays)

    def _review(
        self, kind: Kind, rows: int | None, left_out: LeftOut | None, *warnings: str
    ) -> Review:
        report = TeacherReport(
            kind=kind,
            kernel=self.prior.kernel.formula,
            rows=rows,
            size=self.size,
            noise_variance=self.noise_variance,
            held_out=left_out.score() if left_out else None,
        )
        if left_out is None:
            return Review(report, warnings)
        misfits = left_out.misfits() if kind == "exact" else None
        return Review(report, warnings, left_out.shows_outliers(), left_out.unevenness(), misfits)
