"""The fidelity report: how closely a student follows its teacher. See docs/fidelity.md."""

from typing import Literal

from pydantic import Field

from distill.records import Positive, Record
from distill.report.html import card
from distill.report.verdict import judge

_INPUTS_SHOWN = 8
_OUTLIERS_SHOWN = 20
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
    kind: Literal["exact", "sparse", "variational"]
    kernel: str
    rows: int | None = Field(description="Training rows; null if they are not known.")
    size: int = Field(ge=1, lt=2**31, description="Distinct training inputs, or inducing points.")
    noise_variance: float
    held_out: LeaveOneOut | None
    outliers: Outliers | None = Field(None, description="Null unless the teacher is robust.")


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
    speedup: Positive = Field(
        description="The teacher's latency over the student's, for one point."
    )
    seconds: float
    warnings: tuple[str, ...]

    def __str__(self) -> str:
        verdict = "met" if self.target_met else "MISSED"
        lines = [f"Target KL of {self.target_kl:g} {verdict}, in {self.seconds:.1f} s."]
        for title, rows in tables(self).items():
            lines += ["", title, *(f"  {label:<13} {text}" for label, text in rows)]
        if self.warnings:
            lines += ["", *(f"Warning: {warning}" for warning in self.warnings)]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"{judge(self)}\n\n{self}"

    def _repr_html_(self) -> str:
        return card(judge(self), tables(self), self.warnings)


def tables(report: Fidelity) -> dict[str, list[tuple[str, str]]]:
    """The figures in words, as labelled rows under titles: each output's, then the speed."""
    student, teacher = report.student_latency_us, report.teacher_latency_us
    speed = [
        (label, f"{ours:,.0f} us against {theirs:,.0f} us: a speed-up of {theirs / ours:,.1f}")
        for label, ours, theirs in (
            ("1 point", student.one_point, teacher.one_point),
            ("1,000 points", student.thousand_points, teacher.thousand_points),
        )
    ]
    outputs = {f"Output {output.name!r}": _rows(output) for output in report.outputs}
    return outputs | {"Speed, student against teacher": speed}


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
    if teacher.outliers is not None:
        rows.append(("outliers", str(teacher.outliers)))
    return [*rows, ("inputs", ", ".join(relevant) or "none changes the mean")]


def _listed(count: int, noun: str, unit: str, numbers: tuple[int, ...]) -> str:
    """Such as "2 rows (lines 3, 8)"."""
    plural = "s" * (count != 1)
    shown = ", ".join(map(str, numbers[:_OUTLIERS_SHOWN])) + ", ..." * (count > _OUTLIERS_SHOWN)
    places = f"{shown}, counted from 0" if unit == "index" else f"{unit}{plural} {shown}"
    return f"{count:,} {noun}{plural} ({places})"
