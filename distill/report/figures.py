"""The figures of the fidelity report. docs/fidelity.md explains each."""

import math
from typing import Any, Literal

from pydantic import Field

from distill.records import Positive, Record
from distill.teachers.diagnostics import TeacherReport


class StdRatio(Record):
    """The student's standard deviation over the teacher's, across the measured points.

    `min` is the least that a gradient search found.
    """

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
    """The figures of one output, on the latent scale."""

    name: str
    kl_data: float
    kl_domain: float
    target_met: bool
    features: Literal["neural", "kernel"]
    size: int
    mean_error: float = Field(description="Root mean square, in the teacher's standard deviations.")
    std_ratio: StdRatio
    slope_error: float | None = Field(
        None, description="The median relative error of the std's gradient, near the data."
    )
    correlation_error: float = Field(description="Mean absolute, within groups of nearby points.")
    relevance: dict[str, float] = Field(description="Each input's share of the mean's variation.")
    curve: tuple[tuple[int, float], ...] = Field(description="(step, KL) while training a network.")
    teacher: TeacherReport
    worst: Worst | None = Field(None, description="Null if no search was made.")
    log: bool = Field(False, description="Whether all these figures are of its logarithm.")

    @property
    def kl(self) -> float:
        return max(self.kl_data, self.kl_domain)


def is_whole(output: OutputFidelity) -> bool:
    """Return whether the student is its teacher, kept whole."""
    teacher = output.teacher
    return output.features == "kernel" and output.size >= teacher.size and not teacher.is_black_box


class Latency(Record):
    """Microseconds of CPU time for the mean and variance of all outputs, where it was trained."""

    one_point: Positive
    thousand_points: Positive


class Figures(Record):
    """The figures of a model. Each KL is that of its worst output."""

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


def break_even(student: Latency, teacher: Latency, seconds: float) -> int | None:
    """Return how many one-point predictions repay `seconds` of training, or None if none do."""
    saved = teacher.one_point - student.one_point
    return math.ceil(1e6 * seconds / saved) if saved > 0 else None
