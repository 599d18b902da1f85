"""The paper's Tables 1 and 2 again, beside the published figures. See docs/paper.md."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.problems import Problem, fitted_spec, load
from benchmarks.published import PUBLISHED, TABLES, Cell
from benchmarks.results import Results, arguments, print_table
from distill.baselines.training import FROM_GP, measurement_points, train_comparison
from distill.gp.rows import Rows
from distill.options import Options
from distill.pipeline.task import prepare
from distill.posterior.base import Posterior
from distill.run import Run
from distill.students.oracle import TeacherOracle
from distill.teachers.base import Teacher
from distill.teachers.leave_one_out import log_likelihood
from distill.teachers.spec import parse_spec

ROWS = tuple(PUBLISHED["training RMSE"])

_PATIENCE = 0.1  # Of the most steps.

Scores = dict[str, float]


@dataclass
class Split:
    """One split's scores. Its rows share one GP, and one set of points where that is scored."""

    table: str
    index: int
    data: Path
    results: Results

    def scores(self, row: str) -> Scores:
        name = f"paper/{self.table}-{self.index}-{row.replace(' ', '-')}"
        return dict(self.results.get(name, lambda: self._measure(row)))

    def _measure(self, row: str) -> Scores:
        oracle, noise = self._oracle, self._oracle.teacher.noise_variance
        if row == "GP":
            return self._scores(oracle.teacher, noise)
        method, activation, *variant = row.split()
        effort, patience = ("thorough", 1) if "+thorough" in variant else ("balanced", _PATIENCE)
        run = self._run(method=method, activation=activation, effort=effort)
        if method in FROM_GP:
            points = self._gp_points
        else:
            points = measurement_points(oracle, noise, self._rows, run)
        if "+rows" in variant:
            points = self._with_training_inputs(points, run)
        start = time.process_time()
        network, steps = train_comparison(
            self._rows, noise, points, oracle.sampler.domain, run, patience
        )
        cost = {"steps": steps, "seconds": time.process_time() - start}
        return self._scores(network, network.noise_variance) | cost

    @cached_property
    def _problem(self) -> Problem:
        return replace(load(self.table, self.data, self.index), name=f"{self.table}-{self.index}")

    @cached_property
    def _oracle(self) -> TeacherOracle:
        run = self._run()
        plain = fitted_spec(self._problem, "rbf", self.results, robust=False, noise="constant")
        spec = parse_spec(plain)
        domain = prepare(spec, options=run.options).domain
        prepared = spec.teachers[0].prepare(domain, run)
        return TeacherOracle.of(prepared.teacher, prepared.training_inputs, domain, run)

    @cached_property
    def _rows(self) -> Rows:
        return Rows(self._problem.x, self._problem.y, np.ones(len(self._problem.y)))

    @cached_property
    def _gp_points(self) -> Rows:
        oracle, run = self._oracle, self._run(method="paper_fkl")
        return measurement_points(oracle, oracle.teacher.noise_variance, self._rows, run)

    def _with_training_inputs(self, points: Rows, run: Run) -> Rows:
        """The GP at its own rows too, as often as if each step took all of them and 100 points."""
        x, teacher, rng = self._problem.x, self._oracle.teacher, run.rng("rows")
        mean, variance = teacher.moments(x)
        both = points.join(Rows(x, mean, variance + teacher.noise_variance))
        odds = np.repeat([100 / len(points.x), 1], [len(points.x), len(x)])
        picks = rng.choice(len(odds), len(points.x), p=odds / odds.sum())
        return Rows(both.x[picks], both.y[picks], both.noise[picks])

    def _run(self, **options: Any) -> Run:
        return Run(Options.parse({"seed": self.index, **options}, "options"))

    def _scores(self, posterior: Posterior[Any] | Teacher, noise: float) -> Scores:
        problem, scores = self._problem, {"noise std": math.sqrt(noise)}
        parts = {"test": (problem.test_x, problem.test_y), "training": (problem.x, problem.y)}
        for part, (x, y) in parts.items():
            mean, variance = posterior.moments(x)
            scores[f"{part} log-likelihood"] = log_likelihood(y, mean, variance + noise)
            scores[f"{part} RMSE"] = math.sqrt(np.mean((mean - y) ** 2))
        return scores


def summary(values: list[float]) -> Cell:
    return Cell(float(np.mean(values)), float(np.std(values, ddof=1)) / math.sqrt(len(values)))


def is_worse(ours: Cell, theirs: Cell, measure: str) -> bool:
    """By more than two standard errors of the difference."""
    loss = ours.mean - theirs.mean if measure.endswith("RMSE") else theirs.mean - ours.mean
    return loss > 2 * math.hypot(ours.error, theirs.error)


def lines(
    measure: str, scores: dict[tuple[str, str], list[Scores]], tables: list[str]
) -> Iterator[list[str]]:
    for row, published in PUBLISHED[measure].items():
        cells = []
        for table in tables:
            theirs = published[table]
            text = f"({theirs.mean:.3f} ± {theirs.error:.3f})"
            if row in ROWS:
                ours = summary([split[measure] for split in scores[table, row]])
                bold = "**" * is_worse(ours, theirs, measure)
                text = f"{bold}{ours.mean:.3f} ± {ours.error:.3f}{bold}<br>{text}"
            cells.append(text)
        yield [f"`{row}`" if " " in row else row, *cells]


def second_looks(splits: dict[str, list[Split]]) -> Iterator[list[str]]:
    """Each network that has a worse cell, trained again with its likeliest cause removed."""
    for row, (table, each) in product(ROWS[1:], splits.items()):
        theirs = {measure: cells[row][table] for measure, cells in PUBLISHED.items()}
        if any(_judged(row, each, theirs)[1]):
            variant = "+rows" if row.startswith("paper_fkl") else "+thorough"
            cells = zip(*_judged(f"{row} {variant}", each, theirs), strict=True)
            texts = (f"{'**' * worse}{cell.mean:.3f}{'**' * worse}" for cell, worse in cells)
            yield [f"`{row}`", table, variant, *texts]


def _judged(
    row: str, splits: list[Split], theirs: dict[str, Cell]
) -> tuple[list[Cell], list[bool]]:
    ours = {measure: summary([s.scores(row)[measure] for s in splits]) for measure in theirs}
    return list(ours.values()), [is_worse(ours[m], theirs[m], m) for m in theirs]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--splits", type=int, choices=range(2, 21), default=3, metavar="2..20")
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    given = parser.parse_args()
    splits = {
        table: [Split(table, index, given.data, given.results) for index in range(given.splits)]
        for table in given.only
    }
    scores = {(t, row): [s.scores(row) for s in splits[t]] for t in splits for row in ROWS}
    for measure in PUBLISHED:
        print(f"\n{measure}")
        print_table(["Model", *given.only], lines(measure, scores, given.only))
    print_table(["Model", "Table", "Change", *PUBLISHED], second_looks(splits))


if __name__ == "__main__":
    main()
