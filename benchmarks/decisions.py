"""How good a network's decisions are, when the exact GP scores them against its own."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.stats import norm

import distill
from benchmarks.problems import fitted_spec, load, posterior
from benchmarks.results import Results, arguments, print_table
from benchmarks.students import Case, described, student
from distill.backends.ops import Floats
from distill.posterior.kernel import KernelPosterior

_PROBLEMS = ("wine", "airfoil", "kin8nm-3000", "power-5000")
_TRIALS, _CANDIDATES = 20, 500
_STDS = 2.0  # A cautious minimum is that of the mean plus this many stds.
_STARTS, _ITERATIONS, _STEP = 3, 30, 1e-6


def improvement(teacher: KernelPosterior, x: Floats, best: float) -> Floats:
    """The exact GP's expected improvement on `best`, for a minimum."""
    mean, variance = teacher.moments(x)
    z = (best - mean) / np.sqrt(variance)
    return np.asarray(np.sqrt(variance) * (z * norm.cdf(z) + norm.pdf(z)))


def climb(value: Callable[[Floats], Floats], x: Floats, bounds: Floats) -> Floats:
    """Minimise `value` by L-BFGS from the best few of the points `x`, with forward differences."""
    low, width = bounds[:, 0], np.ptp(bounds, axis=1)
    moves = _STEP * np.eye(len(low) + 1, len(low), -1)

    def with_gradient(unit: Floats) -> tuple[float, Floats]:
        values = value(low + width * (unit + moves))
        return values[0], (values[1:] - values[0]) / _STEP

    settings: dict[str, Any] = {"bounds": [(0, 1)] * len(low), "options": {"maxiter": _ITERATIONS}}
    starts = (x[np.argsort(value(x))[:_STARTS]] - low) / width
    ends = [minimize(with_gradient, start, jac=True, **settings) for start in starts]
    return np.asarray(low + width * min(ends, key=lambda end: end.fun).x)


def trial(
    model: distill.Model, teacher: KernelPosterior, best: float, seed: int
) -> tuple[float, float, float]:
    """Fix one input at a row's value, as a process does, and let both models choose the others."""
    rng, bounds = np.random.default_rng(seed), model.bounds.copy()
    fixed, value = seed % len(bounds), rng.choice(teacher.points[:, seed % len(bounds)])
    free = np.arange(len(bounds)) != fixed

    def full(x: Floats) -> Floats:
        return np.insert(np.atleast_2d(x), fixed, value, axis=1)

    def suggested(**given: Any) -> float:
        name = model.input_names[fixed]
        (point,) = model.suggest(minimize=model.output_names[0], fixed={name: value}, **given).x
        return float(improvement(teacher, np.array([[*point.values()]]), best)[0])

    def cautious(moments: Callable[[Floats], Any], x: Floats) -> Floats:
        mean, variance = moments(full(x))
        return np.ravel(mean + _STDS * np.sqrt(variance))

    def students(x: Floats) -> tuple[Floats, Floats]:
        answer = model.predict(x, precision="float64")
        return answer.mean, answer.variance

    rows = rng.choice(teacher.points, _CANDIDATES)[:, free]
    x = np.vstack([rng.uniform(bounds[free, 0], bounds[free, 1], rows.shape), rows])
    exact = climb(lambda x: -np.log(improvement(teacher, full(x), best) + 1e-300), x, bounds[free])
    pool = full(x[:_CANDIDATES])
    ours, theirs = (
        climb(partial(cautious, one), x, bounds[free]) for one in (students, teacher.moments)
    )
    regret = cautious(teacher.moments, ours) - cautious(teacher.moments, theirs)
    return (
        suggested(seed=seed) / improvement(teacher, full(exact), best)[0],
        suggested(candidates=pool) / improvement(teacher, pool, best).max(),
        regret[0] / np.sqrt(teacher.moments(full(theirs))[1][0]),
    )


def measure(name: str, split: int, data: Path, results: Results) -> list[str]:
    problem = replace(load(name, data, split), name=f"{name}-{split}")
    model = student(Case(name, "auto", "auto"), split, problem, results)
    teacher = posterior(fitted_spec(problem, "auto", results))
    best = float(teacher.moments(teacher.points)[0].min())
    searched, pooled, regret = np.transpose(
        [trial(model, teacher, best, i) for i in range(_TRIALS)]
    )
    shares = (f"{np.median(one):.3f} ({np.quantile(one, 0.1):.2f})" for one in (searched, pooled))
    cautious = f"{np.median(regret):.3f} ({np.quantile(regret, 0.9):.2f})"
    return [f"{teacher.size:,}", described(model), *shares, cautious]


def rows(split: int, data: Path, results: Results) -> Iterator[list[str]]:
    for name in _PROBLEMS:
        measured = partial(measure, name, split, data, results)
        yield [name, *results.get(f"decisions/{name}-{split}", measured)]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--split", type=int, default=2, help="splits 0 and 1 are for tuning")
    given = parser.parse_args()
    headings = ["Problem", "Rows", "Student", "EI, searched", "EI, among candidates"]
    print_table([*headings, "Cautious minimum"], rows(given.split, given.data, given.results))


if __name__ == "__main__":
    main()
