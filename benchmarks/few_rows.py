"""Teachers of 15 to 40 rows in 6 to 20 inputs, beside BoTorch's default, on 500 fresh points."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from botorch import test_functions
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.models.transforms.input import Normalize
from gpytorch.mlls import ExactMarginalLogLikelihood
from scipy import stats

import distill
from benchmarks.results import arguments, print_table
from benchmarks.teachers import covered
from distill.backends.ops import Floats

_FRESH, _NOISE = 500, 0.05  # Of the function's std.


def _from_botorch(function: test_functions.SyntheticTestFunction) -> Callable[[Floats], Floats]:
    low, high = function.bounds.numpy()
    return lambda u: function.evaluate_true(
        torch.tensor(low + u[:, : len(low)] * (high - low))
    ).numpy()


def _friedman(u: Floats) -> Floats:
    a, b, c, d, e = u.T[:5]
    return np.asarray(10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e)


def borehole(u: Floats, fine: bool = True) -> Floats:
    """Return the flow, or with `fine` false, Xiong, Qian and Wu's coarse version of it."""
    low = np.array([0.05, 100, 63_070, 990, 63.1, 700, 1_120, 9_855])
    high = np.array([0.15, 50_000, 115_600, 1_110, 116, 820, 1_680, 12_045])
    rw, r, tu, hu, tl, hl, length, kw = (low + u * (high - low)).T
    log = np.log(r / rw)
    resistance = log * ((1 if fine else 1.5) + 2 * length * tu / (log * rw**2 * kw) + tu / tl)
    return np.asarray((2 * np.pi if fine else 5) * tu * (hu - hl) / resistance)


# Each has its function on the unit cube, its inputs and its rows.
PROBLEMS: dict[str, tuple[Callable[[Floats], Floats], int, int]] = {
    "Hartmann, 15 rows": (_from_botorch(test_functions.Hartmann(6)), 6, 15),
    "Hartmann, 40 rows": (_from_botorch(test_functions.Hartmann(6)), 6, 40),
    "Ackley": (_from_botorch(test_functions.Ackley(10)), 10, 30),
    "Levy": (_from_botorch(test_functions.Levy(20)), 20, 40),
    "Rosenbrock": (_from_botorch(test_functions.Rosenbrock(8)), 8, 25),
    "Styblinski-Tang": (_from_botorch(test_functions.StyblinskiTang(6)), 6, 30),
    "Branin among idle inputs": (_from_botorch(test_functions.Branin()), 12, 30),
    "Friedman": (_friedman, 10, 30),
    "Borehole": (borehole, 8, 20),
    "Pure noise": (
        lambda u: np.random.default_rng(u.view(np.uint64)[0]).normal(size=len(u)),
        12,
        20,
    ),
}


def rows_of(name: str, seed: int) -> tuple[Floats, Floats, Floats, Floats]:
    """Training and fresh rows, in the std of all of them."""
    (function, d, n), rng = PROBLEMS[name], np.random.default_rng(seed)
    x = rng.random((n + _FRESH, d))
    y = function(x)
    y = (y - y.mean()) / y.std() + _NOISE * rng.standard_normal(len(y))
    return x[:n], y[:n], x[n:], y[n:]


def scores(y: Floats, mean: Floats, variance: Floats) -> list[float]:
    """The log-likelihood, the share in the 95% interval, and R^2."""
    squares = (y - mean) ** 2
    likelihood = stats.norm.logpdf(y, mean, np.sqrt(variance)).mean()
    return [likelihood, float(np.mean(squares <= 1.96**2 * variance)), 1 - squares.mean() / y.var()]


def ours(name: str, seed: int) -> list[float]:
    x, y, fresh_x, fresh_y = rows_of(name, seed)
    model = distill.train(distill.Dataset(x, y), [[0, 1]] * x.shape[1])
    answer, held_out = model.predict(fresh_x), model.fidelity.outputs[0].teacher.held_out
    assert held_out is not None and held_out.r2 is not None
    r2 = 1 - np.mean((fresh_y - answer.mean[:, 0]) ** 2) / fresh_y.var()
    return [answer.log_likelihood(fresh_y).mean(), covered(answer, fresh_y).mean(), r2, held_out.r2]


def botorch(name: str, seed: int) -> list[float]:
    x, y, fresh_x, fresh_y = rows_of(name, seed)
    torch.manual_seed(seed)
    unit = Normalize(x.shape[1], bounds=torch.tensor([[0.0], [1.0]]).double().expand(2, x.shape[1]))
    model = SingleTaskGP(torch.tensor(x), torch.tensor(y[:, None]), input_transform=unit)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    with torch.no_grad():
        posterior = model.posterior(torch.tensor(fresh_x), observation_noise=True)
        return scores(fresh_y, posterior.mean.numpy()[:, 0], posterior.variance.numpy()[:, 0])


def table(medians: dict[str, Floats]) -> Iterator[list[str]]:
    functions = [row for name, row in medians.items() if name != "Pure noise"]
    for name, row in [*medians.items(), ("**The median function**", np.median(functions, axis=0))]:
        size = "{} x {}".format(*PROBLEMS[name][:0:-1]) if name in PROBLEMS else ""
        likelihood, coverage, r2, reported, theirs, their_coverage, _, lead, excess = row
        both = f"{likelihood:.2f}, {coverage:.0%}", f"{theirs:.2f}, {their_coverage:.0%}"
        yield [name, size, *both, f"{lead:+.2f}", f"{reported:.2f}", f"{r2:.2f}", f"{excess:+.2f}"]


def main() -> None:
    results, medians = arguments(__doc__, data=False).parse_args().results, {}
    warnings.simplefilter("ignore")
    for name in PROBLEMS:
        runs = [
            [
                score
                for fit in (ours, botorch)
                for score in results.get(
                    f"few_rows/{name}-{seed}-{fit.__name__}", partial(fit, name, seed)
                )
            ]
            for seed in range(5)
        ]
        row = np.median(runs, axis=0)
        medians[name] = np.append(row, [row[0] - row[4], row[3] - row[2]])
    headings = ["Function", "Rows x inputs", "Log-likelihood, coverage", "BoTorch's", "Our lead"]
    print_table([*headings, "The report's R²", "True R²", "Report minus true"], table(medians))


if __name__ == "__main__":
    main()
