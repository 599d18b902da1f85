"""protein's test error as its rows grow."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import distill
from benchmarks.problems import Problem, load
from benchmarks.results import arguments, print_table
from benchmarks.teachers import Fitted, covered, rmse
from distill.options import Effort

_CURVE: list[tuple[int | None, Effort]] = [
    *((rows, "balanced") for rows in (5_000, 10_000, 10_500, 20_000)),
    (None, "thorough"),
]


def _scores(problem: Problem, answer: distill.Prediction) -> list[str]:
    return [f"{rmse(answer, problem.test_y):.3f}", f"{covered(answer, problem.test_y).mean():.1%}"]


def teacher_alone(data: Path, rows: int | None, effort: Effort) -> list[Any]:
    """Each set of rows holds the smaller ones."""
    problem = load("protein", data)
    some = np.random.default_rng(0).permutation(len(problem.y))[:rows]
    fitted = Fitted(problem.x[some], problem.y[some], effort=effort)
    scores = _scores(problem, fitted.predict(problem.test_x))
    return [f"{len(some):,}", effort, fitted.report.kind, *scores, f"{fitted.seconds:.0f}"]


def main() -> None:
    given = arguments(__doc__).parse_args()
    warnings.simplefilter("ignore", distill.DistillWarning)
    runs = {f"{n}-{effort}": partial(teacher_alone, given.data, n, effort) for n, effort in _CURVE}
    headings = ["Rows", "Effort", "Teacher", "Test RMSE", "In the 95% interval"]
    print_table(
        [*headings, "Seconds"],
        (given.results.get(f"many_rows/{name}", run) for name, run in runs.items()),
    )


if __name__ == "__main__":
    main()
