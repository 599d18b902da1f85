"""Puts the report's figures into words."""

from typing import Any

from distill.data.dates import as_date
from distill.data.inputs import Input, Inputs
from distill.records import brief, counted
from distill.report.figures import Figures, OutputFidelity, is_whole
from distill.teachers.diagnostics import TeacherReport

_OUTPUTS_SHOWN = 8  # This many outputs fill two screens.
_INPUTS_SHOWN = 8  # This many inputs fill a line.
_LEAST_RELEVANCE_SHOWN = 0.005  # A smaller share would be printed as 0%.


def tables(
    report: Figures, most: int = _OUTPUTS_SHOWN, inputs: Inputs | None = None
) -> dict[str, list[tuple[str, str]]]:
    """Return titled tables of labelled rows: one for each of `most` outputs, and one for speed.

    Given the `inputs`, a point has their names, and its dates and whole numbers are shown as such.
    """
    student, teacher = report.student_latency_us, report.teacher_latency_us
    speed = [
        (label, f"{ours:,.0f} us against {theirs:,.0f} us: a speed-up of {theirs / ours:,.1f}")
        for label, ours, theirs in (
            ("1 point", student.one_point, teacher.one_point),
            ("1,000 points", student.thousand_points, teacher.thousand_points),
        )
    ]
    repaid = "never" if report.break_even is None else f"after {report.break_even:,} single points"
    speed.append(("break-even", repaid))
    shown, among = report.outputs, ""
    if len(shown) > most:
        shown = tuple(sorted(shown, key=lambda output: -output.kl)[:most])
        among = f", among the {most} of {len(report.outputs):,} with the highest KL"
    outputs = {}
    for output in shown:
        scale = ", as its logarithm" if output.log else ""
        outputs[f"Output {output.name!r}{scale}{among}"] = _rows(output, inputs)
    return outputs | {"Speed, student against teacher": speed}


def _rows(output: OutputFidelity, inputs: Inputs | None) -> list[tuple[str, str]]:
    teacher, ratio = output.teacher, output.std_ratio
    student = f"{output.size} {output.features} features"
    if output.features == "kernel":
        student += " (the whole teacher)" if is_whole(output) else " (in effect a sparse GP)"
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
        ("teacher", _source(teacher)),
    ]
    if worst := output.worst:
        items = inputs.items if inputs else [None] * len(worst.x)
        at = ", ".join(map(_setting, worst.x[:_INPUTS_SHOWN], items))
        more = ", ..." if len(worst.x) > _INPUTS_SHOWN else ""
        rows.insert(2, ("worst", f"a KL of {worst.kl:.2g} at ({at}{more})"))
    if output.slope_error is not None:
        rows.insert(-2, ("std's slope", f"off by {output.slope_error:.0%} near the data"))
    if (score := teacher.held_out) is not None:
        text = f"RMSE {score.rmse:.4g}, log-likelihood {score.log_likelihood:.3f}"
        explained = "" if score.r2 is None else f", R^2 {score.r2:.3f}"
        rows.append(("held out", f"{text}{explained}, {score.coverage:.0%} in the 95% interval"))
    rows += [("the fit", choice) for choice in teacher.choices]
    if teacher.outliers is not None:
        rows.append(("outliers", str(teacher.outliers)))
    return [*rows, ("inputs", ", ".join(relevant) or "none changes the mean")]


def _setting(value: Any, item: Input | None) -> str:
    text = f"{value:.4g}" if isinstance(value, float) else brief(value)
    if item is None:
        return text
    if item.date and isinstance(value, float):
        text = as_date(value, "minutes")
    elif item.integer and isinstance(value, float):
        text = f"{'about ' if value % 1 else ''}{value:.0f}"
    return f"{item.name} = {text}"


def _source(teacher: TeacherReport) -> str:
    if teacher.is_black_box:
        mixture = teacher.kind == "mixture"
        return (
            "a mixture, matched by its moments" if mixture else "a posterior, known by its answers"
        )
    source = f"{teacher.kind} GP"
    if teacher.rows is not None:
        source += f" on {counted(teacher.rows, 'row')}"
    if teacher.kind != "exact":
        source += (
            f" with {teacher.size:,} {'groups' if teacher.kind == 'grouped' else 'inducing points'}"
        )
    return f"{source}, kernel {teacher.kernel}"
