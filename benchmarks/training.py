"""The time from a fitted teacher to a student: against an earlier commit, warm, and for curves."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import distill
from benchmarks.problems import Problem, fitted_spec, load
from benchmarks.results import Results, arguments, print_table
from benchmarks.timing import microseconds

_SEEDS, _OBSERVED = {"concrete": 3, "kin8nm": 1}, 10
_CURVE_ROWS, _CURVE_OUTPUTS = 500, 200

# Any release can run it. The clock starts once a first, tiny job has imported everything.
_JOB = """
import json, sys, time, warnings, distill
warnings.simplefilter("ignore")
spec, seed, x, y = json.load(sys.stdin)
few = spec | {"x": spec["x"][:9], "y": spec["y"][:9]}
distill.train(few, features="neural", effort="fast", target_kl=9, max_kl=None)
start = time.perf_counter()
cold = distill.train(spec, features="neural", seed=seed)
middle = time.perf_counter()
cold.observe(x, y).redistill()
print(json.dumps([middle - start, time.perf_counter() - middle, cold.fidelity.kl_data]))
"""


def cold_and_warm(commit: str | None, problem: Problem, spec: dict[str, Any], seed: int) -> Any:
    """Seconds for each, and the first's KL. The warm start follows ten test rows."""
    rows = np.random.default_rng(seed).permutation(len(problem.test_y))[:_OBSERVED]
    given = json.dumps([spec, seed, problem.test_x[rows].tolist(), problem.test_y[rows].tolist()])
    with tempfile.TemporaryDirectory() as folder:
        if commit:
            files = subprocess.check_output(["git", "archive", commit, "distill"])
            subprocess.run(["tar", "-x", "-C", folder], input=files, check=True)
        job, where = [sys.executable, "-c", _JOB], folder if commit else None
        return json.loads(subprocess.check_output(job, input=given, text=True, cwd=where))


def against(commit: str, data: Path, results: Results) -> Iterator[list[str]]:
    for name, seeds in _SEEDS.items():
        problem = load(name, data)
        spec = fitted_spec(problem, "rbf", results)
        runs = [
            [
                results.get(
                    f"training/{name}-{code}-{seed}",
                    partial(cold_and_warm, code, problem, spec, seed),
                )
                for code in (None, commit)
            ]
            for seed in range(seeds)
        ]
        (cold, warm, kl), (theirs, _, their_kl) = np.median(runs, axis=0)
        times = [f"{cold:.1f}", f"{theirs:.1f}", f"**{cold / theirs:.2f}**"]
        yield [name, *times, f"{kl:.2g} ({their_kl:.2g})", f"{warm:.1f}", f"**{warm / cold:.2f}**"]


def curves() -> list[list[str]]:
    """A damped oscillation, whose shape depends on four inputs, measured at many times."""
    rng = np.random.default_rng(0)
    x, t = rng.random((_CURVE_ROWS, 4)), np.linspace(0.2, 1, _CURVE_OUTPUTS)
    height, decay, frequency, phase = x.T[..., None]
    y = (1 + height) * np.exp(-2 * decay * t) * np.sin((4 + 4 * frequency) * t + 2 * phase)
    y += 0.02 * y.std(axis=0) * rng.standard_normal(y.shape)
    distill.train(distill.Dataset(x[:9], y[:9, 0]))  # Imports are no part of either time.
    models = {
        "1": distill.train(distill.Dataset(x, y[:, _CURVE_OUTPUTS // 2])),
        f"{_CURVE_OUTPUTS}": distill.train(distill.Dataset(x, y), shared_kernel=True),
    }
    times = microseconds({name: partial(model.predict, x[:1]) for name, model in models.items()})
    return [
        [name, f"{one.fidelity.kl_data:.2g}", f"{one.fidelity.seconds:.1f}", f"{times[name]:.1f}"]
        for name, one in models.items()
    ]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument(
        "--against", default="a403cc1", help="a commit; by default the latest release"
    )
    given = parser.parse_args()
    headings = ["Teacher", "Seconds", given.against, "Ratio", "`kl_data` (its)", "Warm", "Ratio"]
    print_table(headings, against(given.against, given.data, given.results))
    headings = ["Outputs", "`kl_data`", "Training, seconds", "One point, us"]
    print_table(headings, given.results.get("training/curves", curves))


if __name__ == "__main__":
    main()
