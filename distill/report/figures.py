"""The figures of the fidelity report. See docs/fidelity.md."""

from typing import Literal

from pydantic import Field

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

    @property
    def kl(self) -> float:
        return max(self.kl_data, self.kl_domain)


class Latency(Record):
    """Microseconds for the mean and variance of all outputs, on the machine that trained."""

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
    warnings: tuple[str, ...]
