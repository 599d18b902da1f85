"""The default teacher on rows that are not clean and Gaussian, beside a plain GP and its peers."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special, stats

from benchmarks import few_rows
from benchmarks.problems import load
from benchmarks.results import Results, arguments, print_table
from benchmarks.teachers import Fitted, covered, rmse
from distill.backends.ops import Floats

TABLES = ("boston", "concrete", "energy", "yacht", "mcycle")
PLAIN: dict[str, Any] = {"robust": False, "noise": "constant", "log": []}


def on_a_table(name: str, split: int, data: Path) -> list[float]:
    """Return the log-likelihood, squared error and seconds of the default, then of the plain GP."""
    problem, figures = load(name, data, split), []
    for given in ({}, PLAIN):
        fitted = Fitted(problem.x, problem.y, **given)
        answer = fitted.predict(problem.test_x)
        density = answer.log_likelihood(problem.test_y).mean()
        figures += [density, rmse(answer, problem.test_y) ** 2, fitted.seconds]
    return figures


def with_a_slip(rows: int, kind: str, seed: int) -> list[float]:
    """Return the RMSE and the std over those without the row, and whether it alone was named."""
    rng, grid = np.random.default_rng([seed, rows]), np.linspace(0, 6, 200)
    x = rng.uniform(0, 6, rows)
    y = 2 + np.sin(x) + rng.normal(0, 0.05, rows)
    y[0] = 10 * y[0] if kind == "times 10" else y[0] + 20 * 0.05
    fitted = Fitted(x, y)
    ours, clean = fitted.predict(grid), Fitted(x[1:], y[1:]).predict(grid)
    named = fitted.report.outliers.rows if fitted.report.outliers else ()
    errors = [rmse(answer, 2 + np.sin(grid)) for answer in (ours, clean)]
    return [errors[0] / errors[1], ours.std.mean() / clean.std.mean(), named == (0,)]


def _recipes(count: int, replicates: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return rows of two inputs, whose noise std rises from 0.5 to 5.5 along the first."""
    x = rng.random((count, 2)).repeat(replicates, axis=0)
    return x, 20 * np.sin(3 * x[:, 0]) * x[:, 1] + (0.5 + 5 * x[:, 0]) * rng.normal(size=len(x))


def with_varying_noise(name: str, seed: int, data: Path) -> list[float]:
    """Return our log-likelihood and hetGPy's, and our coverage where it is quiet and noisy."""
    from hetgpy import hetGP

    rng = np.random.default_rng(seed)
    if name == "mcycle":
        problem = load(name, data, seed)
        x, y, test_x, test_y = problem.x, problem.y, problem.test_x, problem.test_y
    else:
        (x, y), (test_x, test_y) = _recipes(*_DESIGNS[name], rng), _recipes(2_000, 1, rng)
    answer, peer = Fitted(x, y).predict(test_x), hetGP()
    peer.mleHetGP(x, y, covtype="Matern5_2", settings={"trace": -1})
    theirs = peer.predict(test_x)
    std = np.sqrt(theirs["sd2"] + theirs["nugs"])
    inside, order = covered(answer, test_y), np.argsort(test_x[:, 0])
    quarters = np.array_split(inside[order], 4)
    densities = answer.log_likelihood(test_y), stats.norm.logpdf(test_y, theirs["mean"], std)
    return [*(one.mean() for one in densities), quarters[0].mean(), quarters[-1].mean()]


_DESIGNS = {"40 recipes x 3": (40, 3), "200 recipes": (200, 1)}
_CLASSES: dict[str, tuple[int, int, Callable[[Floats], Floats]]] = {
    "A wave, 60 rows": (60, 1, lambda x: 2 * np.sin(7 * x[:, 0])),
    "A disc, 150 rows": (150, 2, lambda x: 30 * (0.12 - ((x - 0.5) ** 2).sum(axis=1))),
    "A sharp edge, 80 rows": (80, 2, lambda x: 1e3 * (x[:, 0] + x[:, 1] ** 2 - 0.8)),
    "2 of 6 inputs, 200 rows": (200, 6, lambda x: 3 * np.sin(4 * x[:, 0]) * x[:, 1] - 0.3),
}


def pass_or_fail(name: str, seed: int) -> list[float]:
    """Return our log-likelihood, and that of scikit-learn's GP classifier with ARD."""
    from sklearn.gaussian_process import GaussianProcessClassifier, kernels

    (n, d, latent), rng = _CLASSES[name], np.random.default_rng(seed)
    x = rng.random((n + 2_000, d))
    y = rng.random(len(x)) < special.ndtr(latent(x))
    peer = GaussianProcessClassifier(1.0 * kernels.RBF([0.3] * d)).fit(x[:n], y[:n])
    theirs = np.log(peer.predict_proba(x[n:])[range(len(x) - n), y[n:].astype(int)])
    return [Fitted(x[:n], y[:n]).predict(x[n:]).log_likelihood(y[n:]).mean(), theirs.mean()]


def _forrester(u: Floats, fine: bool) -> Floats:
    value = (6 * u[:, 0] - 2) ** 2 * np.sin(12 * u[:, 0] - 4)
    return np.asarray(value if fine else 0.5 * value + 10 * (u[:, 0] - 0.5) - 5)


def two_fidelities(name: str, seed: int) -> list[float]:
    """Return our RMSE at the fine level and that of SMT's MFK, as shares of its std."""
    from smt.applications import MFK

    rng = np.random.default_rng(seed)
    function: Callable[[Floats, bool], Floats] = _forrester
    coarse = np.linspace(0, 1, 11)[:, None]
    fine = coarse[[0, 4, 6, 10]]
    if name == "Borehole":
        function, coarse = few_rows.borehole, stats.qmc.LatinHypercube(8, seed=seed).random(60)
        fine = coarse[:10]
    test = rng.random((500, coarse.shape[1]))
    truth, values = function(test, True), (function(coarse, False), function(fine, True))
    x = [[*row, "coarse"] for row in coarse] + [[*row, "fine"] for row in fine]
    ours = Fitted(x, np.concatenate(values)).predict([[*row, "fine"] for row in test])
    peer = MFK(theta0=[1.0] * coarse.shape[1], print_global=False)
    peer.set_training_values(coarse, values[0], name=0)
    peer.set_training_values(fine, values[1])
    peer.train()
    theirs = np.sqrt(np.mean((peer.predict_values(test)[:, 0] - truth) ** 2))
    return [rmse(ours, truth) / truth.std(), theirs / truth.std()]


def on_clean_rows(name: str, seed: int) -> list[float]:
    """Return the default's log-likelihood less the plain GP's, and whether it named a row."""
    x, y, fresh_x, fresh_y = few_rows.rows_of(name, seed)
    ours, plain = (Fitted(x, y, [[0, 1]] * x.shape[1], **given) for given in ({}, PLAIN))
    densities = [one.predict(fresh_x).log_likelihood(fresh_y).mean() for one in (ours, plain)]
    return [densities[0] - densities[1], ours.report.outliers is not None]


def on_protein(data: Path, seed: int) -> list[float]:
    """Return the coverage at 10,000 rows: of all test rows, and of the two extremes by noise."""
    problem = load("protein", data, seed % 5)  # It has five splits.
    some = np.random.default_rng(seed).permutation(len(problem.y))[:10_000]
    fitted = Fitted(problem.x[some], problem.y[some])
    answer = fitted.predict(problem.test_x)
    inside = covered(answer, problem.test_y)
    quarters = np.array_split(inside[np.argsort(answer.noise_variance[:, 0], kind="stable")], 4)
    return [inside.mean(), quarters[0].mean(), quarters[-1].mean(), fitted.seconds]


class _Report:
    """Each method prints one table, from `count` seeds or splits that start at `first`."""

    def __init__(self, data: Path, results: Results, first: int, count: int) -> None:
        self._data, self._results, self._seeds = data, results, range(first, first + count)

    def tables(self) -> None:
        def rows() -> Iterator[list[str]]:
            for name in TABLES:
                runs = self._runs(f"table-{name}", partial(on_a_table, name, data=self._data))
                ours, squared, seconds, plain, plain_squared, plain_seconds = runs.mean(axis=0)
                gain = f"{ours - plain:+.2f} ± {stats.sem(runs[:, 0] - runs[:, 3]):.2f}"
                ratios = (squared / plain_squared) ** 0.5, seconds / plain_seconds
                yield [name, f"{ours:.2f}", gain, *(f"{ratio:.2f}" for ratio in ratios)]

        print_table(["Table", "Log-likelihood", "Gain", "RMSE ratio", "Time ratio"], rows())

    def slips(self) -> None:
        def rows() -> Iterator[list[object]]:
            for n in (20, 40, 200):
                for kind in ("times 10", "off by 20 stds"):
                    runs = self._runs(f"slip-{n}-{kind}", partial(with_a_slip, n, kind))
                    ratios = (f"{np.median(r):.2f}, {r.max():.2f}" for r in runs.T[:2])
                    yield [n, kind, *ratios, f"{runs[:, 2].sum():.0f} of {len(runs)}"]

        print_table(["Rows", "One row", "RMSE ratio", "Std ratio", "Named"], rows())

    def noise(self) -> None:
        def rows() -> Iterator[list[str]]:
            for name in (*_DESIGNS, "mcycle"):
                runs = self._runs(
                    f"noise-{name}", partial(with_varying_noise, name, data=self._data)
                )
                ours, theirs, quiet, noisy = runs.mean(axis=0)
                ends = ["", ""] if name == "mcycle" else [f"{quiet:.0%}", f"{noisy:.0%}"]
                yield [name, f"{ours:.2f}", f"{theirs:.2f}", *ends]

        print_table(
            ["Rows", "Log-likelihood", "hetGPy's", "Quiet quarter", "Noisy quarter"], rows()
        )

    def classes(self) -> None:
        runs = ((n, self._runs(f"class-{n}", partial(pass_or_fail, n))) for n in _CLASSES)
        rows = ([name, *(f"{one:.3f}" for one in own.mean(axis=0))] for name, own in runs)
        print_table(["Pass/fail rows", "Log-likelihood", "scikit-learn's"], rows)

    def fidelities(self) -> None:
        names = ("Forrester", "Borehole")
        runs = ((n, self._runs(f"levels-{n}", partial(two_fidelities, n))) for n in names)
        rows = ([name, *(f"{one:.2%}" for one in np.median(own, axis=0))] for name, own in runs)
        print_table(["Two fidelities", "RMSE", "SMT's MFK"], rows)

    def clean(self) -> None:
        runs = np.vstack(
            [self._runs(f"clean-{n}", partial(on_clean_rows, n)) for n in few_rows.PROBLEMS]
        )
        figures = [len(runs), f"{runs[:, 0].mean():+.3f}", f"{runs[:, 1].mean():.0%}"]
        print_table(["Fits to clean rows", "Mean gain", "A row named"], [figures])

    def protein(self) -> None:
        seed = self._seeds[0]
        run = self._results.get(f"real_rows/protein-{seed}", partial(on_protein, self._data, seed))
        shares = [f"{share:.0%}" for share in run[:3]]
        print_table(["protein, all", "Quiet quarter", "Noisy quarter"], [shares])

    def _runs(self, name: str, measure: Callable[[int], list[float]]) -> Floats:
        def plain(seed: int) -> list[float]:
            return list(map(float, measure(seed)))

        get = self._results.get
        return np.array([get(f"real_rows/{name}-{s}", partial(plain, s)) for s in self._seeds])


def main() -> None:
    parts = [name for name in vars(_Report) if not name.startswith("_")]
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--first", type=int, default=3, help="the first seed or split")
    parser.add_argument("--count", type=int, default=17)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    report = _Report(given.data, given.results, given.first, given.count)
    for part in given.only:
        getattr(report, part)()


if __name__ == "__main__":
    main()
