"""Measure a student on its ONNX graph, at points that training never saw, and judge it."""

import time
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from distill.backends.ops import Floats
from distill.errors import TrainingFailed
from distill.options import Options
from distill.report.figures import Latency, OutputFidelity, StdRatio, Worst
from distill.run import Run
from distill.runtime.runner import Runtime
from distill.students.base import Student
from distill.students.descent import Curve
from distill.students.scorer import Scorer
from distill.students.targets import MOST_UNDER_HALF
from distill.students.worst import worst_points
from distill.teachers.review import Review, TeacherReport

_POINTS = 4_096  # For each KL, whose average is then good to about a tenth.
_SECONDS_OF_TIMING = 0.02  # Hundreds of calls for one point.
_RELEVANCE_POINTS = 256  # For each input; enough to rank them.
_LOPSIDED = 3  # Times the KL near the data, which is usually the larger of the two.
_NEARLY_EXACT = 1e-6  # Noise, as a share of the prior's variance: a thousandth of its std.


def measure(
    name: str, student: Student[Any], curve: Curve, scorer: Scorer, about: TeacherReport, run: Run
) -> OutputFidelity:
    runtime = Runtime([student.posterior], scorer.sampler.box)
    held_out = scorer.held_out(_POINTS, "report", run)
    targets = held_out.points

    def answers(x: Floats) -> tuple[Floats, Floats]:
        mean, variance = (values[:, 0] for values in runtime.run(x)[:2])
        if not (np.isfinite(mean).all() and np.isfinite(variance).all()):
            raise TrainingFailed(f"output {name!r}: the student's answers are not finite")
        return mean, variance

    mean, variance = answers(targets.x)
    kl_data, kl_domain = held_out.kls(mean, variance)
    tried, kls = worst_points(answers, scorer, targets, run.rng("report's search"), run)
    ratio = targets.std_ratio(variance)
    low, p01, median, p99, high = np.quantile(ratio, [0, 0.01, 0.5, 0.99, 1]).tolist()
    return OutputFidelity(
        name=name,
        kl_data=kl_data,
        kl_domain=kl_domain,
        target_met=max(kl_data, kl_domain) <= run.options.target_kl,
        features=student.features,
        size=student.posterior.size,
        mean_error=float(np.sqrt(np.mean((mean - targets.mean) ** 2 / targets.variance))),
        std_ratio=StdRatio(
            min=low,
            p01=p01,
            median=median,
            p99=p99,
            max=high,
            share_under_half=float(np.mean(ratio < 0.5)),
        ),
        correlation_error=held_out.groups.correlation_error(student.posterior),
        relevance=_relevance(runtime, scorer, held_out.data.x, run),
        curve=curve,
        teacher=about,
        worst=Worst(x=tuple(scorer.sampler.box.inputs.decode(tried.x[:1])[0]), kl=kls[0]),
    )


def require_faithful(output: OutputFidelity, causes: Iterator[str], options: Options) -> None:
    """The gate. It names the first of the likely `causes`. A comparison method is left as it is."""
    if options.max_kl is None or options.method != "fkl":
        return
    if output.kl > options.max_kl:
        cause = f"{_kls(output)}, above max_kl = {options.max_kl:g}"
    elif output.std_ratio.share_under_half > MOST_UNDER_HALF:
        share = output.std_ratio.share_under_half
        cause = f"its std is under half the teacher's at {share:.1%} of points"
    else:
        return
    raise TrainingFailed(
        f"output {output.name!r}: the student is not faithful enough to publish: {cause}. "
        f"{''.join(f'The likely cause: {likely}. ' for likely in islice(causes, 1))}"
        f"{_advice(options)}; max_kl = null publishes it anyway",
        code="fidelity_gate",
    )


def likely_causes(
    output: OutputFidelity, review: Review, scorer: Scorer, run: Run
) -> Iterator[str]:
    """Why a student may be far from this teacher, the likeliest first."""
    options, teacher = run.options, scorer.teacher
    if options.max_seconds is not None and run.seconds > options.max_seconds / 2:
        yield "max_seconds cut its training short"
    if review.shows_outliers and not options.robust:
        yield (
            "a few rows lie far from all others, and the teacher bends sharply to meet them. If "
            "they may be mistakes, a dataset's option `robust` leaves them out"
        )
    if options.width or options.depth:
        yield "the network's width or depth is too small; leave them out"
    if options.features == "kernel":
        yield "the teacher has more detail than kernel features can hold"
    if output.kl_domain > _LOPSIDED * output.kl_data:
        yield "the bounds reach far beyond the data"
    if teacher.noise_variance < _NEARLY_EXACT * np.median(scorer.prior.variances(teacher.support)):
        yield "the teacher has almost no noise, so its variance falls to nothing at every row"


def misses(output: OutputFidelity, options: Options) -> list[str]:
    """The warning for a student that is published above the target."""
    if output.target_met:
        return []
    return [f"{_kls(output)}, above target_kl = {options.target_kl:g}. {_advice(options)}"]


def latency(predict: Callable[[Floats], object], x: Floats) -> Latency:
    """The median CPU time of `predict` for one row of `x`, and for its thousand, on one thread."""

    def microseconds(points: Floats) -> float:
        times: list[float] = []
        while sum(times) < _SECONDS_OF_TIMING:
            start = time.thread_time()
            predict(points)
            times.append(time.thread_time() - start)
        return 1e6 * float(np.median(times))

    predict(x[:1])
    with threadpool_limits(1):
        return Latency(one_point=microseconds(x[:1]), thousand_points=microseconds(x))


def _relevance(runtime: Runtime, scorer: Scorer, x: Floats, run: Run) -> dict[str, float]:
    """Total effects: how much the mean changes when one input is drawn again, as shares."""
    pairs: Floats = run.rng("relevance").choice(x, (2, _RELEVANCE_POINTS))
    base, other = pairs[0], pairs[1]
    names = scorer.sampler.box.inputs.names
    mean = runtime.run(base)[0]
    changed = (np.where(one, other, base) for one in np.eye(len(names), dtype=bool))
    effects = np.array([np.mean((runtime.run(points)[0] - mean) ** 2) for points in changed])
    return dict(zip(names, (effects / (effects.sum() or 1.0)).tolist(), strict=True))


def _kls(output: OutputFidelity) -> str:
    return f"its KL is {output.kl_data:.2g} near the data and {output.kl_domain:.2g} in the bounds"


def _advice(options: Options) -> str:
    if options.method != "fkl":
        return f"The method {options.method!r} is for comparison, and has no gate; use 'fkl'"
    steps = ["narrower bounds"]
    steps += ["a larger max_seconds"] * (options.max_seconds is not None)
    steps += ["features 'auto'"] * (options.features != "auto")
    steps += ["more effort" if options.effort != "thorough" else "a wider network"]
    return f"Try {', '.join(steps[:-1])} or {steps[-1]}"
