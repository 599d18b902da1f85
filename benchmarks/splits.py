"""The default teacher's test log-likelihood on 20 splits, against the best published figures."""

import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

import distill
from benchmarks.problems import load
from benchmarks.published import PUBLISHED, TABLES
from benchmarks.results import arguments, print_table
from benchmarks.teachers import Fitted, covered, rmse


def measure(table: str, split: int, data: Path, served: bool) -> dict[str, Any]:
    problem = load(table, data, split)
    x, y, seen = problem.test_x, problem.test_y, {row.tobytes() for row in problem.x}
    fresh = [row.tobytes() not in seen for row in x]
    with warnings.catch_warnings(action="ignore", category=distill.DistillWarning):
        model = distill.train(problem.dataset) if served else Fitted(problem.x, problem.y)
    answer = model.predict(x)
    density = answer.log_likelihood(y)[:, 0]
    return {
        "log-likelihood": density.mean(),
        "fresh": density[fresh].mean(),
        "rmse": rmse(answer, y),
        "coverage": covered(answer, y).mean(),
    }


def scores(runs: dict[str, list[dict[str, Any]]]) -> Iterator[list[str]]:
    for table, splits in runs.items():
        best = max(row[table].mean for row in PUBLISHED["test log-likelihood"].values())
        figures = (_summary(splits, key) for key in ("log-likelihood", "fresh", "rmse"))
        coverage = np.mean([split["coverage"] for split in splits])
        yield [table, f"{best:.3f}", *figures, f"{coverage:.1%}"]


def _summary(splits: list[dict[str, Any]], key: str) -> str:
    values = [split[key] for split in splits]
    return f"{np.mean(values):.3f} ± {stats.sem(values):.3f}"


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--splits", type=int, choices=range(2, 21), default=20, metavar="2..20")
    parser.add_argument("--served", action="store_true", help="score the distilled models")
    given = parser.parse_args()
    folder = "splits/served" if given.served else "splits/teachers"
    runs = {
        table: [
            given.results.get(
                f"{folder}/{table}-{split}",
                partial(measure, table, split, given.data, given.served),
            )
            for split in range(given.splits)
        ]
        for table in given.only
    }
    headings = ["Table", "Best published", "Test log-likelihood", "Without repeated inputs"]
    print_table([*headings, "RMSE", "In the 95% interval"], scores(runs))


if __name__ == "__main__":
    main()
