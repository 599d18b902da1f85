"""Distil one problem's teacher, and score the student at points that are not its own choice."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

import distill
from benchmarks import probing
from benchmarks.problems import Problem, fitted_spec, posterior
from benchmarks.results import Results
from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.domain.domain import Domain
from distill.options import Effort, Features
from distill.posterior.base import RESOLUTION
from distill.runtime.graphs import operations_of
from distill.students.base import Student
from distill.students.corrected import CorrectedStudent
from distill.students.targets import Targets

_UNIFORM_POINTS = 4_000
_PROBED_ROWS = 1_000  # This many test rows settle the errors of the gradient.


@dataclass(frozen=True)
class Case:
    problem: str
    kernel: str
    features: Features
    effort: Effort = "balanced"
    target_kl: float = 0.01

    def name(self, seed: int) -> str:
        return "-".join(map(str, [*vars(self).values(), seed]))


def student(case: Case, seed: int, problem: Problem, results: Results) -> distill.Model:
    def train() -> bytes:
        spec = fitted_spec(problem, case.kernel, results)
        with warnings.catch_warnings(action="ignore", category=distill.DistillWarning):
            return distill.train(
                spec,
                features=case.features,
                effort=case.effort,
                target_kl=case.target_kl,
                max_kl=None,
                seed=seed,
            ).to_bytes()

    return distill.Model.from_bytes(results.file(f"students/{case.name(seed)}.distill", train))


def student_of(model: distill.Model) -> Student[Any]:
    return model._state.distillation.groups[0].student


def described(model: distill.Model) -> str:
    one, report = student_of(model), model.fidelity.outputs[0]
    if isinstance(one, CorrectedStudent):
        hidden = one.corrected.layers[:-1]
        return f"m = {report.size}, {len(hidden)} x {len(hidden[0].bias)}"
    return "the whole teacher" if report.size >= report.teacher.size else f"kernel {report.size}"


def truth(spec: dict[str, Any], problem: Problem, domain: Domain) -> tuple[Targets, Targets]:
    """The teacher at the test rows, and at uniform points in the domain."""
    teacher = posterior(spec)

    def at(x: Floats) -> Targets:
        mean, variance = teacher.moments(x)
        floor = (
            RESOLUTION
            * teacher.prior.variance_at(NUMPY, teacher.prior.scale_inputs(NUMPY, x))[:, 0]
        )
        return Targets(x, mean, variance + floor, floor)

    uniform = domain.uniform(_UNIFORM_POINTS, np.random.default_rng(1))
    return at(problem.fresh_x), at(uniform)


def scores(case: Case, seed: int, problem: Problem, results: Results) -> dict[str, Any]:
    def measure() -> dict[str, Any]:
        model = student(case, seed, problem, results)
        spec = fitted_spec(problem, case.kernel, results)
        (test, uniform), teacher = truth(spec, problem, probing.domain_of(model)), posterior(spec)
        both, report = test.join(uniform), model.fidelity.outputs[0]
        answer = model.predict(both.x)
        kl = both.kl(answer.mean[:, 0], answer.variance[:, 0])
        inside = test.x[answer.in_domain[: len(test)]][:_PROBED_ROWS]
        slope, wrong_way = probing.slope_errors(model, teacher, inside)
        noise = float(np.median(teacher.noise))
        return {
            "teacher": f"{report.teacher.kernel}, {report.teacher.size:,}",
            "student": described(model),
            "kl_data": kl[: len(test)].mean(),
            "kl_domain": kl[len(test) :].mean(),
            "slope": slope,
            "wrong_way": wrong_way,
            "least_ratio": probing.least_ratio(model, teacher),
            "reported_ratio": report.std_ratio.min,
            "conditioned": probing.conditioned_kl(model, teacher, inside, noise),
            "correlation": report.correlation_error,
            "seconds": model.fidelity.seconds,
            "operations": operations_of(
                student_of(model).posterior, model._state.distillation.domain.transformed
            ),
            "reported": report.kl_data,
            "target_met": report.target_met,
        }

    return dict(results.get(f"scores/{case.name(seed)}", measure))
