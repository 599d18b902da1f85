"""How long distilling takes, against the paper's recipe and BoTorch's fit."""

import math
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.models.transforms import Normalize
from gpytorch.mlls import ExactMarginalLogLikelihood

import distill
from benchmarks.problems import KERNELS, Problem, fitted_spec, load, posterior
from benchmarks.results import Results, arguments, print_table
from benchmarks.service import running_service
from distill.backends.threads import limit_threads
from distill.backends.torch_ops import TorchOps
from distill.students.targets import gaussian_kl

_PAPER_STEPS, _PAPER_UNITS, _PAPER_POINTS = 15_000, 50, 100
_BOTORCH_PATIENCE = 5.5  # Times our own time. Stopped there, its time is a lower bound.


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@limit_threads(1)  # With two, torch's pool and SciPy's spin against each other.
def paper_recipe(spec: dict[str, Any]) -> None:
    """Watson et al.'s fKL training: the last layer from the data, fresh uniform points a step."""
    teacher, xp = posterior(spec), TorchOps(torch.device("cpu"))
    prior, rng, (low, high) = teacher.prior, np.random.default_rng(0), np.transpose(spec["bounds"])
    shift, scale = prior.output_scaling.shift, prior.output_scaling.scale
    x, y = prior.scale_inputs(xp, xp.constant(spec["x"])), (xp.constant(spec["y"]) - shift) / scale
    layer = torch.nn.Linear(x.shape[1], _PAPER_UNITS, dtype=torch.float64)
    log_precision = x.new_zeros(_PAPER_UNITS, requires_grad=True)
    log_noise = x.new_tensor(math.log(0.1), requires_grad=True)
    optimizer = torch.optim.Adam([*layer.parameters(), log_precision, log_noise], 1e-3)
    for _ in range(_PAPER_STEPS):
        points = rng.uniform(low, high, (_PAPER_POINTS, len(low)))
        mean, variance = map(xp.constant, teacher.moments(points))
        seen, asked = layer(x).tanh(), layer(prior.scale_inputs(xp, xp.constant(points))).tanh()
        noise = log_noise.exp()
        root = torch.linalg.cholesky(seen.T @ seen / noise + log_precision.exp().diag())
        solved = torch.cholesky_solve(asked.T, root).T
        error = solved @ (y @ seen) / noise - (mean - shift) / scale
        theirs = (variance + spec["noise_variance"]) / scale**2
        optimizer.zero_grad()
        gaussian_kl(xp, error, (solved * asked).sum(1) + noise, theirs).mean().backward()
        optimizer.step()


def to_served_model(problem: Problem) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder, running_service() as service:
        path = Path(folder, "rows.csv")
        np.savetxt(path, np.column_stack([problem.x, problem.y]), "%.10g", ",")
        start = time.perf_counter()
        service.client.distill(path, name="m").wait()
        service.client.predict("m", problem.test_x[:1])
        return time.perf_counter() - start, service.peak_bytes / 1e9


def botorch_fit(problem: Problem, limit: float) -> None:
    x, y = torch.tensor(problem.x), torch.tensor(problem.y[:, None])
    model = SingleTaskGP(x, y, input_transform=Normalize(x.shape[1]))
    likelihood = ExactMarginalLogLikelihood(model.likelihood, model)
    fit_gpytorch_mll(likelihood, optimizer_kwargs={"timeout_sec": limit})


def rows(data: Path, results: Results) -> Iterator[list[str]]:
    def row(name: str, ours: float, theirs: float) -> list[str]:
        return [name, f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}"]

    def measured(name: str, measure: Callable[..., Any], *given: Any) -> Any:
        return results.get(f"distilling/{name}", partial(measure, *given))

    problem = load("concrete", data)
    spec = fitted_spec(problem, KERNELS["concrete"], results)
    jobs = [partial(distill.train, spec, features="neural", seed=seed) for seed in range(3)]
    cold = np.median([measured(f"cold-{i}", seconds, job) for i, job in enumerate(jobs)])
    paper = measured("paper", seconds, partial(paper_recipe, spec))
    yield row("concrete, against the paper's steps", cold, paper)
    problem = load("kin8nm", data)
    ours, peak = measured("served", to_served_model, problem)
    limit = _BOTORCH_PATIENCE * ours
    theirs = measured("botorch", seconds, partial(botorch_fit, problem, limit))
    rival = "BoTorch's fit" + ", stopped early" * (theirs >= limit)
    yield row(f"kin8nm to a served model ({peak:.1f} GB), against {rival}", ours, theirs)


def main() -> None:
    given = arguments(__doc__).parse_args()
    print_table(["Task", "Seconds", "Against", "Ratio"], rows(given.data, given.results))


if __name__ == "__main__":
    main()
