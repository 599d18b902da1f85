"""Bayesian optimisation of Hartmann-6 on a neural student, and on its exact GP."""

import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from botorch.acquisition import LogExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf
from gpytorch.mlls import ExactMarginalLogLikelihood

import distill
from benchmarks.problems import HARTMANN_MINIMUM, hartmann
from benchmarks.results import arguments, print_table

_START, _STEPS = 500, 50
_CUBE = [[0.0, 1.0]] * 6


def optimise(seed: int, distilled: bool) -> dict[str, float]:
    """Both loops start from the same rows and the same fitted GP, whose hyperparameters stay."""
    torch.manual_seed(seed)
    x = np.random.default_rng(seed).random((_START, 6))
    y = -hartmann(x)
    model: Any = SingleTaskGP(torch.tensor(x), torch.tensor(y[:, None]))
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    if distilled:
        model = distill.train(distill.from_botorch(model), _CUBE, features="neural", seed=seed)
    best, proposing, updating = y.max(), 0.0, 0.0
    for _ in range(_STEPS):
        start = time.process_time()
        acquisition = LogExpectedImprovement(model.as_botorch() if distilled else model, best)
        bounds = torch.tensor(_CUBE, dtype=torch.float64).T
        point = optimize_acqf(acquisition, bounds, q=1, num_restarts=10, raw_samples=512)[0]
        proposed = time.process_time()
        value = -hartmann(point.numpy())
        if distilled:
            model = model.observe(point.numpy(), value)
            model = model.redistill() if model.stale else model
        else:
            model = model.condition_on_observations(point, torch.tensor(value[:, None]))
        best = max(best, value[0])
        proposing += proposed - start
        updating += time.process_time() - proposed
    return {
        "start": -HARTMANN_MINIMUM - y.max(),
        "regret": -HARTMANN_MINIMUM - best,
        "proposal": proposing / _STEPS,
        "update": updating / _STEPS,
    }


def main() -> None:
    parser = arguments(__doc__, data=False)
    parser.add_argument("--seeds", type=int, default=5)
    given = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    loops: dict[str, list[dict[str, float]]] = {"exact GP": [], "neural student": []}
    for seed in range(given.seeds):
        for distilled, runs in enumerate(loops.values()):
            measure: Callable[[], Any] = partial(optimise, seed, bool(distilled))
            runs.append(given.results.get(f"optimisation/{distilled}-{seed}", measure))

    def summary(runs: list[dict[str, float]], key: str) -> str:
        values = np.array([run[key] for run in runs])
        return f"{values.mean():.3g} ± {values.std(ddof=1) / np.sqrt(len(values)):.2g}"

    keys = ("start", "regret", "proposal", "update")
    print_table(
        ["Surrogate", "Regret at the start", "At the end", "Proposal, CPU s", "Update, CPU s"],
        ([name, *(summary(runs, key) for key in keys)] for name, runs in loops.items()),
    )


if __name__ == "__main__":
    main()
