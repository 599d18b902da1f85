"""Whole optimisation loops, on `suggest` and on BoTorch's defaults, from the same first rows."""

import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from botorch.acquisition import qLogNoisyExpectedImprovement
from botorch.acquisition.multi_objective.logei import qLogNoisyExpectedHypervolumeImprovement
from botorch.acquisition.objective import GenericMCObjective
from botorch.fit import fit_gpytorch_mll
from botorch.models import MixedSingleTaskGP, SingleTaskGP
from botorch.optim import optimize_acqf, optimize_acqf_discrete, optimize_acqf_mixed
from gpytorch.mlls import ExactMarginalLogLikelihood
from threadpoolctl import threadpool_limits

import distill
from benchmarks.loop_problems import Loop, loops
from benchmarks.results import arguments, print_table
from distill.backends.ops import Floats

_SEARCH = {"q": 1, "num_restarts": 10, "raw_samples": 512}


class _Clock(Counter[str]):
    @contextmanager
    def on(self, part: str) -> Iterator[None]:
        start = time.process_time()
        yield
        self[part] += round(1e6 * (time.process_time() - start))


def ours(loop: Loop, x: Floats, y: Floats, rng: np.random.Generator, clock: _Clock) -> Floats:
    """It refits when the service would."""
    names, numeric = [f"y{i}" for i in range(y.shape[1])], loop.inputs - bool(loop.levels)
    levels = {f"x{numeric}": list(range(loop.levels))} if loop.levels else None
    limits = {name: [None, 0.0] for name in names[loop.objectives :]}
    limits |= {name: [None, end] for name, end in zip(names, loop.reference, strict=False)}
    data = distill.Dataset(x, y, output_names=names, categories=levels)
    model = distill.train(data, {f"x{i}": [0, 1] for i in range(numeric)})
    for _ in range(loop.steps):
        model = model.redistill(refit=True) if model.refit_due else model
        pool = None if loop.pool is None else loop.left(x)
        with clock.on("suggest"):
            asked = model.suggest(
                minimize=names[: loop.objectives], constraints=limits, candidates=pool
            )
        x = np.vstack([x, list(asked.x[0].values())])
        model = model.observe(asked.x, loop.measured(x[-1:], rng))
    return x


def theirs(loop: Loop, x: Floats, y: Floats, rng: np.random.Generator, clock: _Clock) -> Floats:
    """It refits at every step."""
    bounds = torch.tensor([[0.0], [1.0]]).double().repeat(1, loop.inputs)
    for _ in range(loop.steps):
        rows = torch.tensor(x), torch.tensor(-y)
        model = MixedSingleTaskGP(*rows, [-1]) if loop.levels else SingleTaskGP(*rows)
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        acquisition = _acquisition(loop, model, rows[0])
        with clock.on("suggest"):
            if loop.pool is not None:
                point = optimize_acqf_discrete(acquisition, 1, torch.tensor(loop.left(x)))[0]
            elif loop.levels:
                bounds[1, -1] = loop.levels - 1
                each = [{loop.inputs - 1: float(level)} for level in range(loop.levels)]
                point = optimize_acqf_mixed(
                    acquisition, bounds, fixed_features_list=each, **_SEARCH
                )[0]
            else:
                point = optimize_acqf(acquisition, bounds, **_SEARCH)[0]
        x, y = np.vstack([x, point]), np.vstack([y, loop.measured(point.numpy(), rng)])
    return x


def _acquisition(loop: Loop, model: Any, x: torch.Tensor) -> Any:
    if loop.reference:
        reference = [-end for end in loop.reference]
        return qLogNoisyExpectedHypervolumeImprovement(model, reference, x, prune_baseline=True)
    if model.num_outputs == 1:
        return qLogNoisyExpectedImprovement(model, x)
    return qLogNoisyExpectedImprovement(
        model,
        x,
        objective=GenericMCObjective(lambda y, X=None: y[..., 0]),
        constraints=[lambda y, i=i: -y[..., i] for i in range(1, model.num_outputs)],
    )


def measure(run: Callable[..., Floats], loop: Loop, seed: int) -> dict[str, float]:
    torch.manual_seed(seed)
    rng, clock = np.random.default_rng(seed), _Clock()
    x = loop.start(rng)
    with threadpool_limits(1), clock.on("loop"):
        x = run(loop, x, loop.measured(x, rng), rng, clock)
    return {"regret": loop.regret(x), **clock}


def _median(values: list[float]) -> str:
    """With its standard error, by the bootstrap."""
    again = np.median(np.random.default_rng(0).choice(values, (2_000, len(values))), axis=1)
    return f"{np.median(values):.3g} ± {again.std():.2g}"


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    given = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")

    def row(name: str, loop: Loop) -> list[str]:
        both = [
            [
                given.results.get(f"loop/{run.__name__}/{name}-{i}", partial(measure, run, loop, i))
                for i in range(given.seeds)
            ]
            for run in (ours, theirs)
        ]
        mine, its = (
            np.array([sum(one[part] for one in runs) for part in ("suggest", "loop")])
            for runs in both
        )
        return [
            name,
            f"{loop.first} + {loop.steps}",
            *(_median([one["regret"] for one in runs]) for runs in both),
            f"{mine[0] / loop.steps / given.seeds / 1e3:.0f}",
            *(f"{ratio:.1f}" for ratio in its / mine),
        ]

    headings = ["Problem", "Rows", "Regret", "BoTorch's", "A suggestion, ms"]
    print_table(
        [*headings, "Times quicker", "The whole loop, times quicker"],
        (row(*named) for named in loops(given.data).items()),
    )


if __name__ == "__main__":
    main()
