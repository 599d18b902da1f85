"""The fidelity report: how closely a student follows its teacher. See docs/fidelity.md."""

from typing import Literal

from pydantic import Field

from distill.records import Record

_INPUTS_SHOWN = 8
_LEAST_RELEVANCE_SHOWN = 0.005


class StdRatio(Record):
    """The student's standard deviation over the teacher's, across the measured points."""

    min: float
    p01: float
    median: float
    p99: float
    max: float
    share_under_half: float


class LeaveOneOut(Record):
    """The teacher's score on each row when that row, and any with its input, is left out."""

    rmse: float
    log_likelihood: float
    r2: float | None = Field(description="The share of y's variance explained; null if it is 0.")
    coverage: float = Field(description="The share of rows inside the 95% interval.")


class TeacherReport(Record):
    kind: Literal["exact", "sparse", "variational"]
    kernel: str
    rows: int | None = Field(description="Training rows; null if they are not known.")
    size: int = Field(description="Distinct training inputs, or inducing points.")
    noise_variance: float
    held_out: LeaveOneOut | None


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

    one_point: float
    thousand_points: float


class Fidelity(Record):
    """KL(student || teacher) in nats a point, of the worst output; `outputs` has each one's."""

    kl_data: float
    kl_domain: float
    target_kl: float
    target_met: bool
    features: Literal["neural", "kernel"]
    size: int
    outputs: tuple[OutputFidelity, ...]
    student_latency_us: Latency
    teacher_latency_us: Latency
    speedup: float = Field(description="The teacher's latency over the student's, for one point.")
    seconds: float
    warnings: tuple[str, ...]

    def __str__(self) -> str:
        student, teacher = self.student_latency_us, self.teacher_latency_us
        verdict = "met" if self.target_met else "MISSED"
        lines = [f"Target KL of {self.target_kl:g} {verdict}, in {self.seconds:.1f} s."]
        for output in self.outputs:
            lines += ["", f"Output {output.name!r}"]
            lines += [f"  {label:<13} {text}" for label, text in _rows(output)]
        lines += ["", "Speed, student against teacher"]
        for label, ours, theirs in (
            ("1 point", student.one_point, teacher.one_point),
            ("1,000 points", student.thousand_points, teacher.thousand_points),
        ):
            times = f"{ours:,.0f} us against {theirs:,.0f} us"
            lines.append(f"  {label:<13} {times}: a speed-up of {theirs / ours:,.1f}")
        if self.warnings:
            lines += ["", *(f"Warning: {warning}" for warning in self.warnings)]
        return "\n".join(lines)


def _rows(output: OutputFidelity) -> list[tuple[str, str]]:
    teacher, ratio = output.teacher, output.std_ratio
    student = f"{output.size} {output.features} features"
    if output.features == "kernel":
        whole = output.size >= teacher.size
        student += " (the whole teacher)" if whole else " (in effect a sparse GP)"
    source = f"{teacher.kind} GP"
    if teacher.rows is not None:
        source += f" on {teacher.rows:,} row{'s' * (teacher.rows != 1)}"
    if teacher.kind != "exact":
        source += f" with {teacher.size:,} inducing points"
    ranked = sorted(output.relevance.items(), key=lambda pair: -pair[1])[:_INPUTS_SHOWN]
    relevant = [f"{name} {share:.0%}" for name, share in ranked if share >= _LEAST_RELEVANCE_SHOWN]
    rows = [
        ("student", student),
        ("KL", f"{output.kl_data:.2g} near the data, {output.kl_domain:.2g} across the bounds"),
        ("mean", f"off by {output.mean_error:.2g} of the teacher's std"),
        (
            "std",
            f"{ratio.p01:.2f} to {ratio.p99:.2f} of the teacher's at 98% of points, "
            f"{ratio.min:.2f} at worst",
        ),
        ("correlations", f"off by {output.correlation_error:.2g} between nearby points"),
        ("teacher", f"{source}, kernel {teacher.kernel}"),
    ]
    if (score := teacher.held_out) is not None:
        text = f"RMSE {score.rmse:.4g}, log-likelihood {score.log_likelihood:.3f}"
        explained = "" if score.r2 is None else f", R^2 {score.r2:.3f}"
        rows.append(("held out", f"{text}{explained}, {score.coverage:.0%} in the 95% interval"))
    return [*rows, ("inputs", ", ".join(relevant) or "none changes the mean")]
