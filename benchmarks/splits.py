"""The default pipeline's test log-likelihood on 20 splits, against the best published figures."""

import math
import warnings
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

import distill
from benchmarks.problems import kernel_posterior_of, load
from benchmarks.published import PUBLISHED, TABLES
from benchmarks.results import arguments, print_table
from distill.formats import model_file


def measure(table: str, split: int, data: Path) -> dict[str, Any]:
    problem = load(table, data, split)
    with warnings.catch_warnings(action="ignore", category=distill.DistillWarning):
        model = distill.train(problem.dataset)
    x, y, seen = problem.test_x, problem.test_y, {row.tobytes() for row in problem.x}
    fresh = [row.tobytes() not in seen for row in x]
    ours, gp = model.predict(x), model_file.loads(model.to_bytes())[0].output_teachers[0]
    mean, variance = kernel_posterior_of(gp).moments(x)
    error, std = y - ours.mean[:, 0], np.sqrt(ours.variance + ours.noise_variance)[:, 0]
    student = stats.norm.logpdf(error, scale=std)
    teacher = stats.norm.logpdf(y, mean, np.sqrt(variance + gp.noise_variance))
    return {
        "student": student.mean(),
        "teacher": teacher.mean(),
        "fresh": student[fresh].mean(),
        "rmse": math.sqrt(np.mean(error**2)),
        "coverage": np.mean(np.abs(error) <= 1.96 * std),
        "kernel": model.fidelity.outputs[0].teacher.kernel,
        "features": model.fidelity.features,
        "size": model.fidelity.size,
        "warnings": model.fidelity.warnings,
    }


def scores(runs: dict[str, list[dict[str, Any]]]) -> Iterator[list[str]]:
    for table, splits in runs.items():
        best = max(row[table].mean for row in PUBLISHED["test log-likelihood"].values())
        beaten = np.mean([split["student"] for split in splits]) > best
        figures = (_summary(splits, key) for key in ("student", "teacher", "fresh", "rmse"))
        yield [table, f"{best:.3f}", "yes" if beaten else "**no**", *figures]


def models(runs: dict[str, list[dict[str, Any]]]) -> Iterator[list[str]]:
    for table, splits in runs.items():
        gap = max(abs(split["student"] - split["teacher"]) for split in splits)
        coverage = np.mean([split["coverage"] for split in splits])
        kinds = (_counts(splits, key) for key in ("kernel", "features"))
        size = np.median([split["size"] for split in splits])
        yield [table, *kinds, f"{size:.0f}", f"{gap:.3f}", f"{coverage:.1%}"]


def _summary(splits: list[dict[str, Any]], key: str) -> str:
    values = [split[key] for split in splits]
    return f"{np.mean(values):.3f} ± {stats.sem(values):.3f}"


def _counts(splits: list[dict[str, Any]], key: str) -> str:
    counts = Counter(split[key] for split in splits).most_common()
    return ", ".join(f"{name} ({count})" for name, count in counts)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--splits", type=int, choices=range(2, 21), default=20, metavar="2..20")
    given = parser.parse_args()
    runs = {
        table: [
            given.results.get(f"splits/{table}-{split}", partial(measure, table, split, given.data))
            for split in range(given.splits)
        ]
        for table in given.only
    }
    headings = ["Table", "Best published", "Beaten", "Student", "Teacher"]
    print_table([*headings, "Student, without repeats", "RMSE"], scores(runs))
    headings = ["Table", "Teachers", "Students", "Median size", "Largest gap on a split"]
    print_table([*headings, "In the 95% interval"], models(runs))


if __name__ == "__main__":
    main()
