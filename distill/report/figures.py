"""The figures of the fidelity report. See docs/fidelity.md."""

import math
from typing import Any, Literal

from pydantic import Field, model_validator

from distill.records import Positive, Record
from distill.teachers.review import TeacherReport


class StdRatio(Record):
    """The student's standard deviation over the teacher's, across the measured points."""

    min: float
    p01: float
    median: float
    p99: float
    max: float
    share_under_half: float


class Worst(Record):
    """The point inside the bounds with the highest KL that a search found."""

    x: tuple[Any, ...] = Field(description="In the order of the inputs, as `predict` takes it.")
    kl: float


class OutputFidelity(Record):
    name: str
    kl_data: float
    kl_domain: float
    target_met: bool
    features: Literal["neural", "kernel"]
    size: int
    mean_error: float = Field(description="Root mean square, in the teacher's standard deviations.")
    std_ratio: StdRatio
    correlation_error: float = Field(description="Mean absolute, within groups of nearby points.")
    relevance: dict[str, float] = Field(description="Each input's share of the mean's variation.")
    curve: tuple[tuple[int, float], ...] = Field(description="(step, KL) while training a network.")
    teacher: TeacherReport
    worst: Worst | None = Field(None, description="Null in a model from before it was sought.")
    log: bool = Field(False, description="Whether all these figures are of its logarithm.")

    @property
    def kl(self) -> float:
        return max(self.kl_data, self.kl_domain)


def is_whole(output: OutputFidelity) -> bool:
    """Whether the student is its teacher."""
    teacher = output.teacher
    return output.features == "kernel" and output.size >= teacher.size and not teacher.is_function


class Latency(Record):
    """Microseconds of CPU time for the mean and variance of all outputs, where it was trained."""

    one_point: Positive
    thousand_points: Positive


class Figures(Record):
    kl_data: float
    kl_domain: float
    target_kl: float
    target_met: bool
    features: Literal["neural", "kernel"]
    size: int
    outputs: tuple[OutputFidelity, ...]
    student_latency_us: Latency
    teacher_latency_us: Latency
    speedup: Positive = Field(
        description="The teacher's latency over the student's, for one point."
    )
    seconds: float
    break_even: int | None = Field(
        None, description="The one-point predictions that repay `seconds`; null if none do."
    )
    warnings: tuple[str, ...]
    doubts: tuple[str, ...] = Field(
        (), description="The warnings about the data that keep the verdict from being green."
    )

    @model_validator(mode="before")
    @classmethod
    def _with_break_even(cls, value: Any) -> Any:
        """It follows from the other figures, so a model from before it was stored has it too."""
        if not isinstance(value, dict) or "break_even" in value:
            return value
        try:
            ours, theirs = (dict(value[f"{who}_latency_us"]) for who in ("student", "teacher"))
            saved = theirs["one_point"] - ours["one_point"]
            count = math.ceil(1e6 * value["seconds"] / saved) if saved > 0 else None
        except (KeyError, TypeError, ValueError, OverflowError):
            count = None  # The field at fault is then refused by name.
        return value | {"break_even": count}
