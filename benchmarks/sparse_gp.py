"""Neural students against Titsias's sparse GP and the exact GP: fidelity for a given latency."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy import linalg
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from benchmarks.probing import domain_of
from benchmarks.problems import KERNELS, Problem, fitted_spec, load, posterior
from benchmarks.results import Results, arguments, nats, print_table
from benchmarks.students import Case, scores, student, student_of, truth
from benchmarks.timing import microseconds
from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.backends.torch_ops import TorchOps
from distill.gp.pivots import pivots
from distill.posterior.kernel import KernelPosterior
from distill.posterior.whitening import whiten_prior
from distill.runtime.runner import Runtime

_PROBLEMS = ("kin8nm", "airfoil", "hartmann", "concrete", "energy", "yacht")
_SIZES = (64, 128, 192, 256, 384)
_ITERATIONS = 100
_LEAST_PLOTTED = 1e-4


@dataclass(frozen=True)
class _Point:
    label: str
    kl: float
    latency: tuple[float, float]  # Microseconds for 1 point and for 1,000.


def inducing_points(teacher: KernelPosterior, problem: Problem, size: int) -> list[Any]:
    """Maximise the collapsed bound from pivoted rows, with the teacher's hyperparameters."""
    prior, noise, xp = (
        teacher.prior,
        teacher.noise.max(),
        TorchOps(torch.device("cpu"), torch.float64),
    )
    *_, (chosen, _) = pivots(
        prior, problem.x, np.ones(len(problem.x)), size, np.random.default_rng(0)
    )
    z, spread = prior.scale_inputs(xp, xp.constant(problem.x)), problem.x.std(axis=0)
    residual = xp.constant(problem.y[:, None]) - prior.mean_at(xp, z)
    identity = torch.eye(len(chosen), dtype=torch.float64)

    def loss(flat: Floats) -> tuple[float, Floats]:
        points = torch.tensor(flat.reshape(len(chosen), -1), requires_grad=True)
        u = prior.scale_inputs(xp, points * xp.constant(spread))
        gram = prior.covariance(xp, u, u)
        root = torch.linalg.cholesky(gram + 1e-9 * gram.detach().max() * identity)
        units = torch.linalg.solve_triangular(root, prior.covariance(xp, u, z), upper=False)
        outer = units @ units.T / noise
        factor = torch.linalg.cholesky(identity + outer)
        fit = torch.linalg.solve_triangular(factor, units @ residual / noise, upper=False)
        value = factor.diagonal().log().sum() - (fit.square().sum() + outer.trace()) / 2
        return value.item(), torch.autograd.grad(value, points)[0].numpy().ravel()

    start = (problem.x[chosen] / spread).ravel()
    found = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": _ITERATIONS}).x
    return list((found.reshape(len(chosen), -1) * spread).tolist())


def titsias(teacher: KernelPosterior, problem: Problem, points: Floats) -> KernelPosterior:
    """In its quickest form: one m x m product a point, as for an exact GP on m rows."""
    prior, noise, identity = teacher.prior, teacher.noise.max(), np.eye(len(points))
    whitener, jitter = whiten_prior(prior, points, np.zeros(len(points)))
    z = prior.scale_inputs(NUMPY, problem.x)
    units = prior.covariance(NUMPY, z, prior.scale_inputs(NUMPY, points)) @ whitener
    covariance = linalg.inv(identity + units.T @ units / noise)
    mean = covariance @ units.T @ (problem.y - prior.mean_at(NUMPY, z)[:, 0]) / noise
    upper = linalg.cholesky((identity - covariance)[::-1, ::-1], lower=True)[::-1, ::-1]
    weights = linalg.solve_triangular(upper, mean)
    return KernelPosterior(prior, points, jitter, whitener @ upper, weights, identity[:, :0])


def compare(name: str, seeds: int, data: Path, results: Results) -> list[_Point]:
    """The student, each sparse GP and the exact GP. A GP gets NumPy where that is quicker."""
    case, problem = Case(name, KERNELS[name], "neural"), load(name, data)
    spec = fitted_spec(problem, case.kernel, results)
    model, teacher = student(case, 0, problem, results), posterior(spec)
    box = domain_of(model)
    test, uniform = truth(spec, problem, box)
    gps = {}
    for size in (size for size in _SIZES if size < teacher.size):
        optimise = partial(inducing_points, teacher, problem, size)
        points = np.array(results.get(f"inducing/{name}-{size}", optimise))
        gps[f"m = {size}"] = titsias(teacher, problem, points)
    gps["exact"] = teacher
    kls = {label: test.kl(*gp.moments(test.x)).mean() for label, gp in gps.items()}
    kls["student"] = np.median([scores(case, s, problem, results)["kl_data"] for s in range(seeds)])
    ways: dict[str, list[Any]] = {
        "student": [Runtime.latent([student_of(model).posterior], box).run]
    }
    ways |= {label: [gp.moments, Runtime.latent([gp], box).run] for label, gp in gps.items()}

    def quickest(x: Floats) -> dict[str, float]:
        calls = {f"{k}{i}": partial(f, x) for k, each in ways.items() for i, f in enumerate(each)}
        with threadpool_limits(1):
            times = microseconds(calls, seconds=0.1)
        return {k: min(times[f"{k}{i}"] for i in range(len(each))) for k, each in ways.items()}

    one, thousand = quickest(uniform.x[:1]), quickest(uniform.x[:1000])
    return [_Point(label, kls[label], (one[label], thousand[label])) for label in ways]


def rows(compared: dict[str, list[_Point]]) -> Iterator[list[str]]:
    for name, (ours, *gps) in compared.items():
        row = [name, nats(ours.kl)]
        for i in range(2):  # The smallest GP that is no quicker than the student.
            rival = next((gp for gp in gps if gp.latency[i] >= ours.latency[i]), gps[-1])
            row += [f"{ours.latency[i]:,.0f}", f"{rival.label}: {nats(rival.kl)}"]
            row += [f"{gps[-1].latency[i]:,.0f}"]
        yield row


def plot(compared: dict[str, list[_Point]], path: Path) -> None:
    figure = Figure(figsize=(2.1 * len(compared), 4.4), layout="constrained")
    grid = figure.subplots(2, len(compared), sharey=True)
    for column, (name, (ours, *sparse, exact)) in zip(grid.T, compared.items(), strict=True):
        column[0].set_title(name)
        for i, axes in enumerate(column):
            for label, points, style in (
                ("sparse GP, m = 64 to 384", sparse, "C0o-"),
                ("exact GP (KL 0)", [exact], "ks"),
                ("neural student", [ours], "C3*"),
            ):
                kls = [max(point.kl, _LEAST_PLOTTED) for point in points]
                size = 11 if points == [ours] else 4
                axes.loglog([p.latency[i] for p in points], kls, style, ms=size, label=label)
            axes.set_xlabel(f"µs for {('1 point', '1,000 points')[i]}")
            axes.tick_params(which="minor", labelbottom=False)
            low, high = np.log10(axes.get_xlim())
            axes.set_xlim(10 ** np.floor(low), 10 ** np.ceil(high))
    for axes in grid[:, 0]:
        axes.set_ylabel("KL on the test rows")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--plot", type=Path, default="benchmarks/results/fidelity-latency.png")
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    compared = {name: compare(name, given.seeds, given.data, given.results) for name in _PROBLEMS}
    headings = ["Problem", "Student's `kl_data`"]
    for points in ("1 point", "1,000 points"):
        headings += [f"{points}, us", "GP of that latency", "Exact GP, us"]
    print_table(headings, rows(compared))
    plot(compared, given.plot)


if __name__ == "__main__":
    main()
