"""The time of small fits with default threads over that with one thread, on a busy machine."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from benchmarks.results import arguments, print_table

_BUSY_PROCESSES = 2
_ROUNDS = 3
_JOBS = ("A fit of 40 rows", "A refit of 61 rows")
_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")

# It also ends by itself if this benchmark is killed, since its parent then changes.
_BUSY = """
import os, sys
while os.getppid() == int(sys.argv[1]):
    sum(range(10**5))
"""

# Any release can run it. The clocks start once a first, tiny job has imported everything.
_TIMED = """
import json, time, warnings, numpy as np, distill
warnings.simplefilter("ignore")
rng = np.random.default_rng(0)
x = rng.random((61, 3))
y = np.sin(6 * x[:, 0]) + x[:, 1] * x[:, 2] + 0.05 * rng.standard_normal(61)
distill.train(distill.Dataset(x[:6], y[:6]), kernel="rbf", effort="fast")
clocks = [(time.perf_counter(), time.process_time())]
model = distill.train(distill.Dataset(x[:40], y[:40]))
clocks.append((time.perf_counter(), time.process_time()))
model.observe(x[40:], y[40:]).redistill(refit=True)
clocks.append((time.perf_counter(), time.process_time()))
print(json.dumps(np.diff(clocks, axis=0).tolist()))
"""


@contextmanager
def busy_machine() -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(_BUSY_PROCESSES):
            command = [sys.executable, "-c", _BUSY, str(os.getpid())]
            stack.callback(stack.enter_context(subprocess.Popen(command)).kill)
        yield


def seconds(source: Path | None, *, one_thread: bool) -> list[list[float]]:
    """Run the jobs in a new process, and give each one's elapsed time and CPU time."""
    env = {name: value for name, value in os.environ.items() if name not in _VARIABLES}
    if one_thread:
        env |= dict.fromkeys(_VARIABLES, "1")
    printed = subprocess.check_output([sys.executable, "-c", _TIMED], env=env, cwd=source)
    return list(json.loads(printed))


def measure(source: Path | None) -> list[list[str]]:
    """The two settings take turns, so that a change in the machine affects both."""
    with busy_machine():
        rounds = [
            [seconds(source, one_thread=one) for one in (False, True)] for _ in range(_ROUNDS)
        ]
    default, single = np.median(rounds, axis=0)
    return [
        [job, f"{ours[0]:.1f}", f"{one[0]:.1f}", *(f"**{ratio:.2f}**" for ratio in ours / one)]
        for job, ours, one in zip(_JOBS, default, single, strict=True)
    ]


def main() -> None:
    parser = arguments(__doc__, data=False)
    parser.add_argument("--source", type=Path, help="another checkout, to measure instead")
    given = parser.parse_args()
    name = f"threads/{given.source.name if given.source else 'here'}"
    headings = ["Job", "Default threads, seconds", "One thread", "Ratio", "Ratio of CPU times"]
    print_table(headings, given.results.get(name, lambda: measure(given.source)))


if __name__ == "__main__":
    main()
