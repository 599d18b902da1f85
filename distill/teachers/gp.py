"""What the exact GP and the inducing-point GP have in common."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field, field_validator

from distill.backends.numpy_ops import NUMPY, blocks
from distill.backends.ops import Floats, Ops
from distill.data.stored import LARGEST_STORED, Stored
from distill.domain.domain import Domain
from distill.gp.kernels import require_small
from distill.gp.prior import InputScaling, OutputScaling, Prior
from distill.posterior.base import Posterior
from distill.records import NonNegative, Record
from distill.run import Run
from distill.teachers.base import PreparedTeacher, Teacher, UpdatableTeacher
from distill.teachers.check import Check
from distill.teachers.diagnostics import Diagnostics, Kind, TeacherReport
from distill.teachers.leave_one_out import HeldOutPredictions

# Multiplying by this changes every rounding error and, in exact arithmetic, next to nothing.
NUDGE = 1 + 2.0**-50
_ROWS_FOR_A_SPREAD = 256  # The variance of the teacher's mean is estimated at this many rows.


class TeacherRecord(Record):
    """A teacher's entry in the model file's manifest. `teacher` names its kind."""

    prior: Prior
    noise_variance: NonNegative = Field(le=LARGEST_STORED)
    fitted_noise: NonNegative = Field(0.0, le=LARGEST_STORED)
    teacher: str
    jitter: NonNegative = Field(le=LARGEST_STORED)

    @field_validator("prior", mode="before")
    @classmethod
    def _require_small_kernel(cls, prior: Any) -> Any:
        if isinstance(prior, dict):
            require_small(prior.get("kernel"), fitted=True)
        return prior


@dataclass(frozen=True, eq=False, kw_only=True)
class GPTeacher(Teacher, UpdatableTeacher):
    """A GP with a known kernel. It is factorised when first queried, so keeping one costs little.

    Attributes:
        fitted_noise: the part of `noise_variance`, and of each row's noise, that was fitted. The
            rest was stated, and a refit leaves it alone.
        check: the answers of the model that it was converted from.
    """

    stored_as: ClassVar[str]

    prior: Prior
    noise_variance: float
    fitted_noise: float
    check: Check | None = None

    @property
    @abstractmethod
    def posterior(self) -> Posterior[Any]: ...

    @abstractmethod
    def diagnose(self, domain: Domain) -> Diagnostics:
        """Score the teacher on held-out rows, if it has rows."""

    def prepare(self, domain: Domain, run: Run) -> PreparedTeacher:
        # The copy is the one that gets factorised, so its factor is freed after this output.
        teacher = replace(self)
        teacher.require_check()
        return PreparedTeacher(teacher, self, teacher.support, [teacher.diagnose(domain)])

    def moments(self, x: Floats, xp: Ops = NUMPY) -> tuple[Floats, Floats]:
        return self.posterior.moments(x, xp)

    def joint(self, x: Floats, xp: Ops = NUMPY) -> tuple[Floats, Floats]:
        count, g = x.shape[:2]
        mean, covariance = np.empty((count, g)), np.empty((count, g, g))
        for groups in blocks(count, g * self.size):
            at = self.posterior.marginals(xp, xp.constant(x[groups]))
            mean[groups] = xp.numpy(at.mean)[..., 0]
            covariance[groups] = xp.numpy(self.posterior.covariance(xp, at, at))
        return mean, covariance

    def means(self, x: Floats, xp: Ops = NUMPY) -> Floats:
        posterior = self.kernel_posterior
        if posterior is None:
            return super().means(x, xp)
        parts = (posterior.mean_only(xp, xp.constant(x[rows])) for rows in posterior.blocks(len(x)))
        return np.concatenate([xp.numpy(part)[:, 0] for part in parts])

    def require_check(self) -> None:
        if self.check is not None:
            self.checked_by(self.check)

    def checked_by(self, check: Check) -> None:
        """Raise unless this teacher reproduces the answers in `check`."""
        spread = float(self.moments(self.support[:: 1 + self.size // _ROWS_FOR_A_SPREAD])[0].var())
        rounded = cache(lambda: self.nudged().moments(check.x))
        check.require(self.prior, self.moments(check.x), spread, rounded)

    def nudged(self) -> Self:
        """Return the same GP with other rounding errors, so that their size can be measured."""
        inputs, output = self.prior.input_scaling, self.prior.output_scaling
        scales = tuple(scale * NUDGE for scale in inputs.scale)
        update = {
            "input_scaling": InputScaling(shift=inputs.shift, scale=scales),
            "output_scaling": OutputScaling(shift=output.shift, scale=output.scale * NUDGE),
        }
        return replace(self, prior=self.prior.model_copy(update=update))

    def diagnostics_from(
        self, kind: Kind, rows: int | None, held_out: HeldOutPredictions | None
    ) -> Diagnostics:
        """Summarise this teacher, given its predictions of rows that it did not see."""
        report = TeacherReport(
            kind=kind,
            kernel=self.prior.kernel.formula,
            rows=rows,
            size=self.size,
            noise_variance=self.noise_variance,
            held_out=held_out.score() if held_out else None,
        )
        return Diagnostics(report, held_out=held_out if kind == "exact" else None)

    def _stored(self, jitter: float, arrays: dict[str, Floats]) -> Stored:
        record = TeacherRecord(
            prior=self.prior,
            noise_variance=self.noise_variance,
            fitted_noise=self.fitted_noise,
            teacher=self.stored_as,
            jitter=jitter,
        )
        return Stored(dict(record), arrays)
