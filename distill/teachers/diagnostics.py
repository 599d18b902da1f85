"""How well a teacher fits its data, which is known before any student is trained."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from distill.records import Record, counted
from distill.teachers.leave_one_out import HeldOutPredictions, LeaveOneOut

Kind: TypeAlias = Literal["exact", "sparse", "grouped", "variational", "posterior", "mixture"]

FEWEST_ROWS_TO_FIT = 5  # A GP of one input has four hyperparameters, counting its mean.
POOR_R2 = 0.5  # Below this, most of the variance of y is not explained.
_POOR_COVERAGE = 0.85  # This is three times as many misses as a 95% interval should have.
_FEWEST_INPUTS_TO_JUDGE_COVERAGE = 30  # With fewer, that many misses are often chance.
_OUTLIERS_SHOWN = 20  # This many row numbers fill a line.


class Outliers(Record):
    """The rows that were set aside as outliers."""

    count: int = Field(description="How many of the dataset's rows were left out.")
    unit: str = Field(description="What `rows` counts: `index` from 0, or a file's own from 1.")
    rows: tuple[int, ...] = Field(description="The first 10,000 of those rows.")
    ids: tuple[int, ...] = Field((), description="Their ids, for `forget` and `confirm`.")
    observations: tuple[int, ...] = Field(
        (), description="The observations that were left out, by their index from 0."
    )

    def __str__(self) -> str:
        parts = []
        if self.count:
            parts.append(_listed(self.count, "row", self.unit, self.rows))
        if self.observations:
            parts.append(_listed(len(self.observations), "observation", "index", self.observations))
        return " and ".join(parts) or "none"


class TeacherReport(Record):
    """What the fidelity report says of one output's teacher."""

    kind: Kind
    kernel: str
    rows: int | None = Field(description="Training rows; null if they are not known.")
    size: int = Field(ge=1, lt=2**31, description="Distinct training inputs, or inducing points.")
    noise_variance: float
    held_out: LeaveOneOut | None
    outliers: Outliers | None = Field(None, description="Null if none was found or sought.")
    choices: tuple[str, ...] = Field((), description="How it departs from a plain GP, in words.")
    replicate_share: float | None = Field(
        None, description="The share of y's variance that is scatter among replicates, if any."
    )
    cautions: tuple[str, ...] = Field((), description="Ways in which it does not suit its rows.")
    fitted: bool | None = Field(
        None, description="False while its kernel has its starting values; null if it was given."
    )

    @property
    def is_black_box(self) -> bool:
        return self.kind in ("posterior", "mixture")


@dataclass(frozen=True)
class Diagnostics:
    """One output's report, with the findings that the pipeline acts on.

    Attributes:
        has_outliers: whether a few rows make much of the held-out error.
        held_out: for an exact teacher, its prediction of each row from the others.
    """

    report: TeacherReport
    warnings: tuple[str, ...] = ()
    has_outliers: bool = False
    held_out: HeldOutPredictions | None = None

    def with_report(self, **changes: Any) -> Self:
        return replace(self, report=self.report.model_copy(update=changes))

    def with_warnings(self, warnings: Iterable[str]) -> Self:
        return replace(self, warnings=(*self.warnings, *warnings))

    def with_cautions(self, cautions: Iterable[str]) -> Self:
        """Add warnings that the verdict repeats, and that last until the next refit."""
        every = tuple(dict.fromkeys([*self.report.cautions, *cautions]))
        warnings = tuple(dict.fromkeys([*self.warnings, *every]))
        return replace(self.with_report(cautions=every), warnings=warnings)


def held_out_warnings(
    score: LeaveOneOut | None, inputs: int, replicate_share: float | None = None
) -> Iterator[str]:
    """Yield the warnings that a held-out score on this many distinct inputs calls for."""
    if score is None:
        return
    if score.r2 is not None and score.r2 < POOR_R2:
        cause = "The data may be mostly noise, or lack an input that matters"
        if replicate_share is not None and replicate_share < POOR_R2 / 2:
            cause = "Its replicates agree, so the settings are too few or too far apart for it"
        yield (
            f"the teacher itself is poor: it explains {max(score.r2, 0):.0%} of the variance of "
            f"held-out rows. {cause}"
        )
    if score.coverage < _POOR_COVERAGE and inputs >= _FEWEST_INPUTS_TO_JUDGE_COVERAGE:
        yield (
            f"the teacher itself is overconfident: its 95% interval holds {score.coverage:.0%} of "
            "held-out rows. Check the noise variance and the kernel"
        )


def can_be_fitted(y: NDArray[np.float64]) -> bool:
    """Return whether there are enough values, and enough variation, to fit hyperparameters to."""
    return len(y) >= FEWEST_ROWS_TO_FIT and bool(np.ptp(y, axis=0).any())


def _listed(count: int, noun: str, unit: str, numbers: tuple[int, ...]) -> str:
    """Return a phrase such as "2 rows (lines 3, 8)"."""
    shown = ", ".join(map(str, numbers[:_OUTLIERS_SHOWN]))
    if count > _OUTLIERS_SHOWN:
        shown += ", ..."
    if unit == "index":
        return f"{counted(count, noun)} ({shown}, counted from 0)"
    return f"{counted(count, noun)} ({unit if count == 1 else unit + 's'} {shown})"
