"""Measures a student as it will be served, at points that training never saw."""

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.backends.threads import limit_threads
from distill.domain.domain import Domain
from distill.errors import TrainingFailed
from distill.options import Options
from distill.report import sobol
from distill.report.figures import Latency, OutputFidelity, StdRatio, Worst
from distill.report.verdict import is_overconfident
from distill.run import Run
from distill.runtime.runner import Runtime
from distill.students.base import Student
from distill.students.criteria import LEAST_RATIO
from distill.students.descent import Curve
from distill.students.oracle import TeacherOracle
from distill.students.slopes import Sloped, answers_of
from distill.students.worst_case import THOROUGH, search
from distill.teachers.base import PreparedTeacher
from distill.teachers.diagnostics import Diagnostics

_POINTS = 4_096  # Each KL is a mean over this many points, and is then good to about a tenth.
_SLOPES = 512  # This many points settle the median error of the slopes.
# Timing stops after this many calls or seconds, either of which settles a median.
_CALLS_OF_TIMING, _SECONDS_OF_TIMING = 25, 0.01
_RELEVANCE_POINTS = 256  # This many points for each input are enough to rank the inputs.
# The KL near the data is usually the larger one. If that across the bounds is this many times
# larger, the bounds are blamed.
_LOPSIDED = 3
_NEARLY_EXACT = 1e-6  # A noise under this share of the prior's variance counts as almost none.


def measure(
    names: Sequence[str],
    student: Student[Any],
    curve: Curve,
    oracle: TeacherOracle,
    prepared: PreparedTeacher,
    run: Run,
) -> list[OutputFidelity]:
    """Measure each of the student's outputs against its teacher."""
    domain, shared = oracle.sampler.domain, prepared.shared
    runtime = Runtime.latent([student.posterior], domain)
    posterior = student.trained.posterior
    held_out = oracle.validation_set(_POINTS, "report", run)
    targets = held_out.points

    def answers(x: Floats) -> tuple[Floats, Floats]:
        """Return N x p means and N variances, each of which should equal the oracle's."""
        mean, variance = runtime.run(x)[:2]
        if not (np.isfinite(mean).all() and np.isfinite(variance).all()):
            raise TrainingFailed(f"output {names[0]!r}: the student's answers are not finite")
        if shared:  # The oracle is then standardised, and has a mean of 0.
            mean = shared.scales.standardise(mean) - shared.mean(NUMPY, x)
            variance = variance / shared.scales.scale**2
        return mean, variance[:, 0]

    means, variance = answers(targets.x)
    ratio = targets.std_ratio(variance)
    tried, tried_means, tried_variance, slope_error = targets, means, variance, 0.0
    if posterior is not oracle.teacher.kernel_posterior:  # The teacher has no errors to find.
        worst, own = student.trained.worst_points, answers_of(posterior, domain)
        if worst is None:
            worst = search(own, oracle, targets.x[:0], THOROUGH, run.rng("report's search"), run)[0]
        tried = targets.join(oracle.targets(worst, run))
        tried_means, tried_variance = answers(tried.x)
        near = run.rng("report's slopes").permutation(held_out.near_data.x)[:_SLOPES]
        slope_error = Sloped.at(near, oracle, run).slope_error(own)
    p01, median, p99, high = np.quantile(ratio, [0.01, 0.5, 0.99, 1]).tolist()
    low, share = float(tried.std_ratio(tried_variance).min()), float(np.mean(ratio < 0.5))
    stds = StdRatio(min=low, p01=p01, median=median, p99=p99, max=high, share_under_half=share)
    correlation_error = held_out.groups.correlation_error(posterior)
    relevance = _relevance(runtime, domain, run)

    def output(j: int, name: str) -> OutputFidelity:
        kl_data, kl_domain = held_out.mean_kls(means[:, j], variance)
        kls = tried.kl(tried_means[:, j], tried_variance)
        return OutputFidelity(
            name=name,
            kl_data=kl_data,
            kl_domain=kl_domain,
            target_met=max(kl_data, kl_domain) <= run.options.target_kl,
            features=student.features,
            size=posterior.size,
            mean_error=np.sqrt(np.mean((means[:, j] - targets.mean) ** 2 / targets.variance)),
            std_ratio=stds,
            slope_error=slope_error,
            correlation_error=correlation_error,
            relevance=relevance[j],
            curve=curve,
            teacher=prepared.diagnostics[j].report,
            worst=Worst(x=tuple(domain.inputs.decode(tried.x[[kls.argmax()]])[0]), kl=kls.max()),
        )

    return [output(j, name) for j, name in enumerate(names)]


def require_faithful(output: OutputFidelity, causes: Iterator[str], options: Options) -> None:
    """Apply the fidelity gate, naming the first of `causes`. Comparison methods have no gate."""
    if options.max_kl is None or options.method != "fkl":
        return
    if output.kl > options.max_kl:
        cause = f"{_kls(output)}, above max_kl = {options.max_kl:g}"
    elif is_overconfident(output):
        least = output.std_ratio.min
        cause = f"its std falls to {least:.2f} of the teacher's, under the limit of {LEAST_RATIO}"
    else:
        return
    raise TrainingFailed(
        f"output {output.name!r}: the student is not faithful enough to publish: {cause}. "
        f"{''.join(f'The likely cause: {likely}. ' for likely in islice(causes, 1))}"
        f"{_advice(options)}; max_kl = null publishes it anyway",
        code="fidelity_gate",
    )


def likely_causes(
    output: OutputFidelity, diagnostics: Diagnostics, oracle: TeacherOracle, run: Run
) -> Iterator[str]:
    """Yield the reasons why a student may be far from this teacher, the likeliest first."""
    options, teacher = run.options, oracle.teacher
    if options.max_seconds is not None and run.seconds > options.max_seconds / 2:
        yield "max_seconds cut its training short"
    if diagnostics.has_outliers and options.robust is False:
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
    if teacher.noise_variance < _NEARLY_EXACT * np.median(oracle.prior.variances(teacher.support)):
        yield "the teacher has almost no noise, so its variance falls to nothing at every row"


def target_warnings(output: OutputFidelity, options: Options) -> list[str]:
    """Return the warning for a student that is published although it missed the target."""
    if output.target_met:
        return []
    return [f"{_kls(output)}, above target_kl = {options.target_kl:g}. {_advice(options)}"]


def latency(predict: Callable[[Floats], object], x: Floats) -> Latency:
    """Measure the median CPU time of `predict` on one thread, for one row of `x` and for all."""

    def microseconds(points: Floats) -> float:
        times: list[float] = []
        while len(times) < _CALLS_OF_TIMING and sum(times) < _SECONDS_OF_TIMING:
            start = time.thread_time()
            predict(points)
            times.append(time.thread_time() - start)
        return 1e6 * float(np.median(times))

    predict(x[:1])
    with limit_threads(1):
        return Latency(one_point=microseconds(x[:1]), thousand_points=microseconds(x))


def _relevance(runtime: Runtime, domain: Domain, run: Run) -> list[dict[str, float]]:
    """Return each input's share of the total Sobol indices of each latent mean.

    Inputs that constraints tie have no such indices. The same estimator then measures what moving
    an input does, with the others moved as little as keeps the point in the domain.
    """
    rng, users = run.rng("relevance"), domain.untransformed or domain
    if domain.input_constraints:
        a, b = (domain.uniform(_RELEVANCE_POINTS, rng) for _ in range(2))
    else:
        unit = sobol.unit_pairs(_RELEVANCE_POINTS, len(domain.inputs), rng)
        a, b = users.inputs.transform(sobol.uniform_in_bounds(users, unit))
    parts = sobol.variances_of(lambda x: runtime.run(domain.project(x), variance=False)[0], a, b)
    shares = (total / (total.sum() or 1.0) for total in sobol.indices(parts)[1])
    return [dict(zip(domain.inputs.names, one.tolist(), strict=True)) for one in shares]


def _kls(output: OutputFidelity) -> str:
    return f"its KL is {output.kl_data:.2g} near the data and {output.kl_domain:.2g} in the bounds"


def _advice(options: Options) -> str:
    if options.method != "fkl":
        return f"The method {options.method!r} is for comparison, and has no gate; use 'fkl'"
    steps = ["narrower bounds"]
    if options.max_seconds is not None:
        steps.append("a larger max_seconds")
    if options.features != "auto":
        steps.append("features 'auto'")
    steps.append("more effort" if options.effort != "thorough" else "a wider network")
    return f"Try {', '.join(steps[:-1])} or {steps[-1]}"
