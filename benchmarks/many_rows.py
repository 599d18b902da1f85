"""protein's test error as its rows grow, and the whole of it distilled."""

import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import distill
from benchmarks.problems import Problem, load
from benchmarks.results import arguments, nats, print_table
from benchmarks.students import described
from distill.backends.ops import Floats
from distill.options import Effort, Options
from distill.pipeline import teaching
from distill.pipeline.task import prepare
from distill.run import Run

_CURVE: list[tuple[int | None, Effort]] = [
    *((rows, "balanced") for rows in (5_000, 10_000, 10_500, 20_000)),
    (None, "thorough"),
]


def _scores(problem: Problem, mean: Floats, variance: Floats) -> list[str]:
    squares = (problem.test_y - mean) ** 2
    return [f"{np.sqrt(squares.mean()):.3f}", f"{np.mean(squares <= 1.96**2 * variance):.1%}"]


def teacher_alone(data: Path, rows: int | None, effort: Effort) -> list[Any]:
    """Each set of rows holds the smaller ones."""
    problem, options = load("protein", data), Options(effort=effort)
    some = np.random.default_rng(0).permutation(len(problem.y))[:rows]
    dataset, start = distill.Dataset(problem.x[some], problem.y[some]), time.perf_counter()
    task = prepare(dataset, options=options)
    taught = teaching.fit_teacher(task, dataset, range(1), Run(options)).prepared
    (mean, variance), report = taught.teacher.moments(problem.test_x), taught.diagnostics[0].report
    scores = _scores(problem, mean, variance + taught.teacher.noise_variance)
    return [
        f"{len(some):,}",
        effort,
        report.kind,
        *scores,
        "",
        "",
        f"{time.perf_counter() - start:.0f}",
    ]


def distilled(data: Path) -> list[Any]:
    problem = load("protein", data)
    model = distill.train(problem.dataset)
    answer, report = model.predict(problem.test_x), model.fidelity
    scores = _scores(problem, answer.mean[:, 0], (answer.variance + answer.noise_variance)[:, 0])
    student = [described(model), nats(report.outputs[0].kl), f"{report.seconds:.0f}"]
    return [f"{len(problem.y):,}", "balanced", report.outputs[0].teacher.kind, *scores, *student]


def main() -> None:
    given = arguments(__doc__).parse_args()
    warnings.simplefilter("ignore", distill.DistillWarning)
    runs = {f"{n}-{effort}": partial(teacher_alone, given.data, n, effort) for n, effort in _CURVE}
    runs["distilled"] = partial(distilled, given.data)
    headings = ["Rows", "Effort", "Teacher", "Test RMSE", "In the 95% interval"]
    print_table(
        [*headings, "Student", "Its larger KL", "Seconds"],
        (given.results.get(f"many_rows/{name}", run) for name, run in runs.items()),
    )


if __name__ == "__main__":
    main()
