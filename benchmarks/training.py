"""The time from a fitted teacher to a model, and one point's latency, against another checkout."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.problems import Problem, fitted_spec, load
from benchmarks.results import Results, arguments, nats, print_table

_PROBLEMS, _OBSERVED = ("concrete", "power-3000"), 10
_HERE = Path(__file__).parents[1]

# Any release can run this. The clock starts once a first, tiny job has imported everything.
_JOB = """
import json, sys, time, timeit, warnings, distill, pytorch_optimizer
warnings.simplefilter("ignore")
spec, x, y = json.load(sys.stdin)
few = {"kernel": {"type": "rbf"}, "x": [[0], [1]], "y": [0, 1], "noise_variance": 0.1}
distill.train(few, features="neural", effort="fast", target_kl=9, max_kl=None)
start = time.perf_counter()
model = distill.train(spec)
middle = time.perf_counter()
model.observe(x, y).redistill()
warm, point = time.perf_counter() - middle, model.bounds.mean(axis=1)[None]
latency = 1e3 * min(timeit.repeat(lambda: model.predict(point), number=1000, repeat=20))
print(json.dumps([middle - start, warm, latency, model.fidelity.kl_data]))
"""


def timed(checkout: Path, problem: Problem, spec: dict[str, Any]) -> Any:
    """Seconds from scratch and from a warm start, microseconds for a point, and `kl_data`."""
    rows = np.random.default_rng(0).permutation(len(problem.test_y))[:_OBSERVED]
    given = json.dumps([spec, problem.test_x[rows].tolist(), problem.test_y[rows].tolist()])
    job, env = [sys.executable, "-c", _JOB], os.environ | {"PYTHONPATH": str(checkout)}
    return json.loads(subprocess.check_output(job, input=given, text=True, cwd=checkout, env=env))


def rows(other: Path, data: Path, results: Results) -> Iterator[list[str]]:
    for name in _PROBLEMS:
        problem = replace(load(name, data, 1), name=f"{name}-1")
        spec = fitted_spec(problem, "auto", results)
        (cold, warm, latency, kl), (theirs, _, their_latency, their_kl) = (
            results.get(f"training/{name}-{label}", partial(timed, checkout, problem, spec))
            for label, checkout in (("this", _HERE), ("other", other.resolve()))
        )
        yield [
            name,
            f"{cold:.1f} ({theirs:.1f})",
            f"**{cold / theirs:.2f}**",
            f"{latency:.1f} ({their_latency:.1f})",
            f"**{latency / their_latency:.2f}**",
            f"{nats(kl)} ({nats(their_kl)})",
            f"{warm:.1f}",
        ]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("checkout", type=Path, help="another release, with its native core built")
    given = parser.parse_args()
    headings = ["Teacher", "Seconds", "Ratio", "One point, us", "Ratio", "`kl_data`"]
    print_table([*headings, "Warm start, seconds"], rows(given.checkout, given.data, given.results))


if __name__ == "__main__":
    main()
