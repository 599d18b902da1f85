"""Judges a fidelity report: whether to trust the model, and whether distilling paid."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from distill.errors import printable
from distill.options import Options
from distill.report.figures import Figures, OutputFidelity, is_whole
from distill.report.notes import gathered
from distill.students.criteria import LEAST_RATIO, MOST_SLOPE_ERROR
from distill.teachers.diagnostics import FEWEST_ROWS_TO_FIT, POOR_R2, held_out_warnings

Trust: TypeAlias = Literal["yes", "caution", "no"]

# A model is judged by the default target and gate too, however generous its own were.
_CLOSE_KL: float = Options.model_fields["target_kl"].default
_WRONG_KL: float = Options.model_fields["max_kl"].default
_WRONG_RATIO = 0.5  # A std that is anywhere under this share of the teacher's is not to be trusted.
_POOR_CORRELATION_ERROR = 0.1  # This is well over the error at which training stops.
_IDS_SHOWN = 10
_CLEAR_GAIN = 1.25  # A smaller ratio of two timings may be chance.

_HEADLINES: dict[Trust, str] = {
    "yes": "You can trust this model as far as you trust its GP",
    "caution": "Use this model with care",
    "no": "Do not trust this model",
}


@dataclass(frozen=True)
class Memory:
    """The bytes of the arrays that the student and the teacher predict from, in float64."""

    student: int
    teacher: int


@dataclass(frozen=True)
class Verdict:
    trust: Trust
    headline: str
    reasons: tuple[str, ...]
    payoff: str
    memory: Memory | None

    def __str__(self) -> str:
        lines = [f"{self.headline}.", *(f"- {reason}" for reason in self.reasons), self.payoff]
        return "\n".join(map(printable, lines))


def judge(
    report: Figures,
    memory: Memory | None = None,
    *,
    observed: int = 0,
    stale: bool = False,
    surprising: Sequence[int] = (),
) -> Verdict:
    """Return the verdict on a model.

    Args:
        observed: the number of observations since the report was measured.
        stale: whether they are enough that the model should be distilled again.
        surprising: the ids of the observations that are still flagged as possible mistakes.
    """
    findings: list[tuple[Trust, str]] = [("caution", _sentence(doubt)) for doubt in report.doubts]
    if surprising:
        findings.append(("caution", _surprise(surprising)))
    concerns = [(one.name, *c) for one in report.outputs for c in _concerns(one, report.target_kl)]
    for level in _HEADLINES:
        notes = [(name, text) for name, trust, text in concerns if trust == level]
        texts = gathered(notes) if len(report.outputs) > 1 else (text for _, text in notes)
        findings += [(level, _sentence(text)) for text in texts]
    if all(output.kl <= _CLOSE_KL and not is_overconfident(output) for output in report.outputs):
        findings.append(("yes", _summary_of_a_close_fit(report)))
    if observed:
        added = f"{observed:,} observation{'s were' if observed > 1 else ' was'} added"
        advice = "; distil it again" if stale else ""
        findings.append(("caution" if stale else "yes", f"{added} since it was measured{advice}."))
    worst_first = list(_HEADLINES)[::-1]
    findings.sort(key=lambda finding: worst_first.index(finding[0]))
    trust = findings[0][0]
    # What is wrong with the answers comes before speed, and speed before what is well.
    wrong = [text for level, text in findings if level != "yes"]
    reasons = (*wrong, *slowness(report), *(text for level, text in findings if level == "yes"))
    return Verdict(trust, _HEADLINES[trust], reasons, _payoff(report, trust, memory), memory)


def slowness(report: Figures) -> Iterator[str]:
    """Yield a sentence if the student is not quicker than its teacher."""
    ours, theirs = report.student_latency_us, report.teacher_latency_us
    # For a teacher that was kept whole, a difference in time only compares two runtimes.
    if all(is_whole(output) for output in report.outputs):
        return
    slow = [
        f"{label} takes {mine:,.0f} us against {other:,.0f}"
        for label, mine, other in (
            ("one point", ours.one_point, theirs.one_point),
            ("a batch of 1,000", ours.thousand_points, theirs.thousand_points),
        )
        if mine >= other
    ]
    if slow:
        yield f"The student is not quicker than its teacher: {', and '.join(slow)}."


def _concerns(output: OutputFidelity, target_kl: float) -> Iterator[tuple[Trust, str]]:
    ratio, teacher = output.std_ratio, output.teacher
    if output.kl > _CLOSE_KL:
        wrong = output.kl > _WRONG_KL
        yield (
            "no" if wrong else "caution",
            f"the student {'does not follow' if wrong else 'only roughly follows'} its teacher: "
            f"its KL is {output.kl:.2g}, where {_CLOSE_KL:g} is close. Its mean is off by "
            f"{output.mean_error:.2g} of the teacher's standard deviation, and its std is "
            f"{ratio.p01:.2f} to {ratio.p99:.2f} of the teacher's",
        )
    elif not output.target_met:
        yield "caution", f"its KL of {output.kl:.2g} missed your target of {target_kl:g}"
    if is_overconfident(output):
        yield (
            "no" if ratio.min < _WRONG_RATIO else "caution",
            "the student is overconfident: in places its standard deviation is only "
            f"{ratio.min:.2f} of the teacher's",
        )
    if (output.slope_error or 0) > MOST_SLOPE_ERROR:
        yield (
            "caution",
            f"the gradient of its standard deviation is off by {output.slope_error:.0%} near the "
            "data, which can mislead an optimizer or a controller",
        )
    if output.correlation_error > _POOR_CORRELATION_ERROR:
        yield (
            "caution",
            f"correlations between nearby points are off by {output.correlation_error:.2g}, "
            "which affects draws, covariances and observing",
        )
    if teacher.rows == 0:
        yield "no", "the model was distilled without rows, so its kernel and its std are guesses"
    elif teacher.rows is not None and teacher.rows < FEWEST_ROWS_TO_FIT:
        yield "caution", f"the teacher has too few rows ({teacher.rows}) to be checked against them"
    elif teacher.held_out is None:
        yield "caution", "the teacher was not checked against held-out rows, so check it yourself"
    else:
        if teacher.fitted is False:
            yield "caution", "the teacher's kernel has not been fitted, so its std is a guess"
        for warning in held_out_warnings(teacher.held_out, teacher.size, teacher.replicate_share):
            yield "caution", warning
    yield from (("caution", caution) for caution in teacher.cautions)


def _surprise(ids: Sequence[int]) -> str:
    listed = ", ".join(map(str, ids[:_IDS_SHOWN]))
    if len(ids) > _IDS_SHOWN:
        listed += ", ..."
    if len(ids) == 1:
        return (
            f"The row with the id {listed} is surprising: it lay far from its prediction or far "
            "outside the bounds. Forget it if it is a mistake, and confirm it if it is right."
        )
    return (
        f"The rows with the ids {listed} are surprising: they lay far from their predictions or "
        "far outside the bounds. Forget those that are mistakes, and confirm those that are right."
    )


def is_overconfident(output: OutputFidelity) -> bool:
    """Return whether a search found the std too low.

    A sparse GP with its teacher's kernel provably never is, so for one, that would be rounding.
    """
    is_safe = output.features == "kernel" and not output.teacher.is_black_box
    return output.std_ratio.min < LEAST_RATIO and not is_safe


def _summary_of_a_close_fit(report: Figures) -> str:
    if all(is_whole(output) for output in report.outputs):
        text = "The student is its teacher, kept whole, so it gives the same answers."
    else:
        error = max(output.mean_error for output in report.outputs)
        low = min(output.std_ratio.p01 for output in report.outputs)
        high = max(output.std_ratio.p99 for output in report.outputs)
        text = (
            f"Inside the bounds the student follows its teacher closely: its mean is off by "
            f"{error:.2f} of the teacher's standard deviation, and its std is {low:.2f} to "
            f"{high:.2f} of the teacher's at 98% of points."
        )
    scores = [output.teacher.held_out for output in report.outputs]
    explained = [score.r2 for score in scores if score and score.r2 is not None]
    if len(explained) < len(scores) or min(explained) < POOR_R2:
        return text
    share = f"{min(min(explained), 0.999):.1%}"
    if len(scores) > 1:
        share = f"at least {share}"
    return f"{text} The teacher explains {share} of the variance of held-out rows."


def _payoff(report: Figures, trust: Trust, memory: Memory | None) -> str:
    student, teacher = report.student_latency_us, report.teacher_latency_us
    one, many = report.speedup, teacher.thousand_points / student.thousand_points
    speed = (
        f"{_times(one, 'fast', 'faster', 'slower')} for one point and "
        f"{_times(many, 'fast', 'faster', 'slower')} for 1,000"
    )
    if all(is_whole(output) for output in report.outputs):
        return (
            "Distilling compressed nothing: the teacher was kept whole. Compared with the same GP "
            f"in NumPy, it is {speed}."
        )
    if memory:
        speed += f", and {_times(memory.teacher / memory.student, 'large', 'smaller', 'larger')}"
    # For one point, even the teacher itself would be faster as a graph than it is in NumPy.
    paid = many >= _CLEAR_GAIN and one > 1 / _CLEAR_GAIN
    if paid and trust == "no":
        return f"Distilling did not pay: the student is {speed}, but its answers are wrong."
    repaid = (
        f" {report.break_even:,} single predictions repay its training."
        if paid and report.break_even
        else ""
    )
    return f"Distilling {'paid' if paid else 'did not pay'}: the student is {speed}.{repaid}"


def _times(ratio: float, same: str, more: str, less: str) -> str:
    factor = max(ratio, 1 / ratio)
    if factor < _CLEAR_GAIN:
        return f"about as {same}"
    return f"{factor:,.{1 if factor < 10 else 0}f} times {more if ratio > 1 else less}"


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."
