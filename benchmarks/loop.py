"""Whole optimisation loops, on `suggest` and on other libraries' defaults, from the same rows."""

import time
import warnings
from collections import defaultdict
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import distill
from benchmarks.loop_peers import Ax, BoTorch, Optimizer, Optuna
from benchmarks.loop_problems import Loop, loops
from benchmarks.results import arguments, print_table
from distill.backends.ops import Floats

Runs: TypeAlias = list[dict[str, float]]


class Ours(Optimizer):
    """It refits when the service would."""

    def start(self, seed: int) -> None:
        loop, names = self.loop, self.outputs
        stated: dict[str, Any] = {"failed": np.isnan(self.y[:, 0])}
        if loop.levels:
            stated["categories"] = {self.inputs[-1]: list(range(loop.levels))}
        if loop.parts:
            stated["steps"] = dict.fromkeys(self.inputs, 1 / loop.parts)
            stated["input_constraints"] = [{"sum": self.inputs, "min": 1, "max": 1}]
        data = distill.Dataset(self.x, self.y, output_names=names, **stated)
        self.model = distill.train(data, {name: [0, 1] for name in self.numeric})
        limits = {name: [None, 0.0] for name in names[loop.objectives :]}
        if loop.states_reference:
            limits = {name: [None, end] for name, end in zip(names, loop.reference, strict=True)}
        self.goal: dict[str, Any] = {"minimize": names[: loop.objectives], "constraints": limits}
        if loop.target is not None:
            self.goal = {"target": {names[0]: loop.target}}
        if loop.earlier:
            self.goal["fixed"] = {self.inputs[-1]: 1}

    def prepare(self) -> None:
        if self.model.refit_due:
            self.model = self.model.redistill(refit=True)
        if self.loop.pool is not None and not self.loop.parts:
            self.goal["candidates"] = self.loop.left(self.x)

    def ask(self) -> Floats:
        return np.array(list(self.model.suggest(**self.goal).x[0].values()), float)

    def tell(self, x: Floats, y: Floats) -> None:
        super().tell(x, y)
        self.model = self.model.observe(x[None], y[None], failed=np.isnan(y[:1]))


_METHODS: dict[str, type[Optimizer]] = {
    "Ours": Ours,
    "BoTorch": BoTorch,
    "Ax": Ax,
    "Optuna": Optuna,
}


def measure(method: type[Optimizer], loop: Loop, seed: int) -> dict[str, float]:
    """Return the regret, and the CPU seconds of one suggestion and of the whole loop."""
    torch.manual_seed(seed)
    rng, asking = np.random.default_rng(seed), 0.0
    x = loop.start(rng)
    with threadpool_limits(1):
        start = time.process_time()
        optimizer = method(loop, x, loop.measured(x, rng), seed)
        for _ in range(loop.steps):
            optimizer.prepare()
            asked = time.process_time()
            x = np.vstack([x, optimizer.ask()])
            asking += time.process_time() - asked
            optimizer.tell(x[-1], loop.measured(x[-1:], rng)[0])
        whole = time.process_time() - start
    failed = np.isnan(loop.function(x[-loop.steps :])).mean()
    return {
        "regret": loop.regret(x),
        "failed": failed,
        "suggest": asking / loop.steps,
        "loop": whole,
    }


def _median(runs: Runs, key: str) -> float:
    return float(np.median([run[key] for run in runs]))


def _regret(runs: Runs) -> str:
    """Format the median regret with its standard error, by the bootstrap."""
    if not runs:
        return "-"
    values = [run["regret"] for run in runs]
    again = np.median(np.random.default_rng(0).choice(values, (2_000, len(values))), axis=1)
    return f"{np.median(values):.3g} ± {again.std():.2g}"


def _times(ours: Runs, *peers: Runs) -> list[str]:
    """Format the time of our suggestion, and each peer's times as multiples of ours."""
    ratios = [
        " / ".join(f"{_median(its, key) / _median(ours, key):.1f}" for key in ("suggest", "loop"))
        if its
        else "-"
        for its in peers
    ]
    return [f"{1e3 * _median(ours, 'suggest'):.0f}", *ratios]


def main() -> None:
    parser = arguments(__doc__)
    counts = f"how many seeds for each of {', '.join(_METHODS)}"
    parser.add_argument("--seeds", type=int, nargs=len(_METHODS), default=[10] * 4, help=counts)
    parser.add_argument("--first-seed", type=int, default=1_000, help="tune on other seeds")
    given = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    problems, runs = loops(given.data), defaultdict[tuple[str, str], Runs](list)
    # The seeds are the outer loop, so a run that is stopped has covered the problems evenly.
    for i in range(max(given.seeds)):
        seed = given.first_seed + i
        for (label, method), count in zip(_METHODS.items(), given.seeds, strict=True):
            for name, loop in problems.items():
                if i < count and method.can_state(loop):
                    run = partial(measure, method, loop, seed)
                    runs[name, label].append(given.results.get(f"loop/{label}/{name}-{seed}", run))
    table = {name: [runs[name, label] for label in _METHODS] for name in problems}
    print_table(
        ["Problem", "Rows", *_METHODS],
        (
            [name, f"{loop.earlier + loop.first} + {loop.steps}", *map(_regret, table[name])]
            for name, loop in problems.items()
        ),
    )
    print_table(
        ["Problem", "Our suggestion, ms", *list(_METHODS)[1:]],
        ([name, *_times(*row)] for name, row in table.items() if row[0]),
    )


if __name__ == "__main__":
    main()
