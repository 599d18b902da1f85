"""What is known of how good a teacher is, before any student follows it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from distill.records import Record

Kind: TypeAlias = Literal["exact", "sparse", "grouped", "variational", "posterior", "mixture"]

FEWEST_ROWS_TO_FIT = 5  # One more than a kernel of one input has parameters, with the mean.
POOR_R2 = 0.5  # Below it, most of what varies in y is not explained.
_POOR_COVERAGE = 0.85  # Three times as many misses as a 95% interval should have.
_FEWEST_INPUTS_TO_JUDGE_COVERAGE = 30  # With fewer, that many misses are often chance.
_OUTLIERS_SHOWN = 20  # They fill a line.


class LeaveOneOut(Record):
    """The teacher's score on each row when that row, and any with its input, is left out."""

    rmse: float
    log_likelihood: float
    r2: float | None = Field(description="The share of y's variance explained; null if it is 0.")
    coverage: float = Field(description="The share of rows inside the 95% interval.")


class Outliers(Record):
    """What `robust` left out."""

    count: int = Field(description="Rows of the dataset.")
    unit: str = Field(description="What `rows` counts: `index` from 0, or a file's own from 1.")
    rows: tuple[int, ...] = Field(description="The first 10,000 of them.")
    observations: tuple[int, ...] = Field((), description="Later ones, by their index from 0.")

    def __str__(self) -> str:
        parts = [_listed(self.count, "row", self.unit, self.rows)] * bool(self.count)
        if late := self.observations:
            parts.append(_listed(len(late), "observation", "index", late))
        return " and ".join(parts) or "none"


class TeacherReport(Record):
    kind: Kind
    kernel: str
    rows: int | None = Field(description="Training rows; null if they are not known.")
    size: int = Field(ge=1, lt=2**31, description="Distinct training inputs, or inducing points.")
    noise_variance: float
    held_out: LeaveOneOut | None
    outliers: Outliers | None = Field(None, description="Null unless the teacher is robust.")
    cautions: tuple[str, ...] = Field((), description="Ways in which it does not suit its rows.")
    fitted: bool | None = Field(
        None, description="False while its kernel has its starting values; null if it was given."
    )

    @property
    def is_function(self) -> bool:
        return self.kind in ("posterior", "mixture")


class Unevenness(NamedTuple):
    """How much the size of the errors changes along an input, or with the prediction."""

    ratio: float
    position: int | None


@dataclass(frozen=True)
class Review:
    """`shows_outliers` says that a few rows make much of the held-out error.

    `misfits` marks those of an exact teacher's rows that its others do not explain.
    """

    report: TeacherReport
    warnings: tuple[str, ...] = ()
    shows_outliers: bool = False
    unevenness: Unevenness | None = None
    misfits: NDArray[np.bool_] | None = None

    def warned(self, warnings: Iterable[str]) -> Self:
        return replace(self, warnings=(*self.warnings, *warnings))

    def cautioned(self, cautions: Iterable[str]) -> Self:
        """Add warnings that the verdict repeats, and that last until the next refit."""
        every = tuple(dict.fromkeys([*self.report.cautions, *cautions]))
        warnings = tuple(dict.fromkeys([*self.warnings, *every]))
        report = self.report.model_copy(update={"cautions": every})
        return replace(self, report=report, warnings=warnings)


def doubts(score: LeaveOneOut | None, inputs: int) -> Iterator[str]:
    """Warnings about a teacher with this score on that many distinct inputs."""
    if score is None:
        return
    if score.r2 is not None and score.r2 < POOR_R2:
        yield (
            f"the teacher itself is poor: it explains {max(score.r2, 0):.0%} of the variance of "
            "held-out rows. The data may be mostly noise, or lack an input that matters"
        )
    if score.coverage < _POOR_COVERAGE and inputs >= _FEWEST_INPUTS_TO_JUDGE_COVERAGE:
        yield (
            f"the teacher itself is overconfident: its 95% interval holds {score.coverage:.0%} of "
            "held-out rows. Check the noise variance and the kernel"
        )


def _listed(count: int, noun: str, unit: str, numbers: tuple[int, ...]) -> str:
    """Such as "2 rows (lines 3, 8)"."""
    plural = "s" * (count != 1)
    shown = ", ".join(map(str, numbers[:_OUTLIERS_SHOWN])) + ", ..." * (count > _OUTLIERS_SHOWN)
    places = f"{shown}, counted from 0" if unit == "index" else f"{unit}{plural} {shown}"
    return f"{count:,} {noun}{plural} ({places})"
