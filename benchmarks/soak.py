"""A table is distilled, then fed a steady stream of observations while two clients predict."""

import sys
import tempfile
import threading
import time
import uuid
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import psutil

import distill
from benchmarks.results import arguments, print_table
from benchmarks.serving_processes import COMMAND, free_port, running
from distill.backends.ops import Floats
from distill.hosting import HostedModel
from distill.options import Features

_ROWS, _INPUTS, _NOISE_STD = 400, 4, 0.1
_RATE, _FEEDERS, _CLIENTS = 20, 8, 2
_THINK_SECONDS = 0.01
_FAULTS = ("Failed jobs", "Refused observations", "Lost observations", "Failed predictions")


def function(x: Floats) -> Floats:
    return np.asarray(np.sin(2 * x[:, 0]) * np.cos(x[:, 1]) + x[:, 2] ** 2 - x[:, 0] * x[:, 3])


def measurements(count: int, seed: int) -> tuple[Floats, Floats]:
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (count, _INPUTS))
    return x, function(x) + _NOISE_STD * rng.standard_normal(count)


class Soak:
    """The callers of one model, who write down what they meet."""

    def __init__(self, client: distill.Client, api: psutil.Process) -> None:
        self._client, self._api = client, api
        self._name = f"soak-{uuid.uuid4().hex[:8]}"
        self._fed = threading.Event()
        self._counts: Counter[str] = Counter(dict.fromkeys(_FAULTS, 0))
        self._pending: list[int] = []
        self._observing: list[float] = []
        self._predicting: list[float] = []
        self._megabytes: list[list[float]] = []

    def distil(self, table: Path, features: Features) -> None:
        header = ",".join([*(f"x{i}" for i in range(_INPUTS)), "y"])
        rows = np.column_stack(measurements(_ROWS, 0))
        np.savetxt(table, rows, delimiter=",", header=header, comments="")
        self._client.distill(table, self._name, features=features).wait()

    def feed(self, count: int) -> dict[str, str]:
        (x, y), before = measurements(count, 1), self._error()
        with ThreadPoolExecutor() as others, ThreadPoolExecutor(_FEEDERS) as feeders:
            loops = [others.submit(self._keep_predicting, seed) for seed in range(_CLIENTS)]
            loops.append(others.submit(self._keep_weighing))
            start = time.monotonic()
            try:
                list(feeders.map(self._observe, start + np.arange(count) / _RATE, x, y))
            finally:
                seconds = time.monotonic() - start
                self._fed.set()
        for loop in loops:
            loop.result()
        self._audit(y)
        quarters = [np.median(part, axis=0) for part in np.array_split(self._megabytes, 4)]
        return {
            "Observations a second": f"{count / seconds:.1f}",
            "Most pending": f"{max(self._pending):,}",
            "Predictions": f"{len(self._predicting):,}",
            "`/observe`, ms: median, 99th percentile": _spread(self._observing),
            "`/predict`, ms: median, 99th percentile": _spread(self._predicting),
            "The API's MB, by quarter": ", ".join(f"{api:.0f}" for api, _ in quarters),
            "The worker's MB, by quarter": ", ".join(f"{worker:.0f}" for _, worker in quarters),
            "RMSE against the function: before, after": f"{before:.3f}, {self._error():.3f}",
            **{name: str(number) for name, number in self._counts.items()},
        }

    def _observe(self, due: float, x: Floats, y: float) -> None:
        time.sleep(max(due - time.monotonic(), 0))
        start = time.perf_counter()
        try:
            self._pending.append(self._client.observe(self._name, x, y).observations_since_fit)
        except distill.DistillError as error:
            self._note("Refused observations", error)
        self._observing.append(time.perf_counter() - start)

    def _keep_predicting(self, seed: int) -> None:
        rng = np.random.default_rng(seed)
        while not self._fed.wait(_THINK_SECONDS):
            x, start = rng.uniform(-1, 1, (1, _INPUTS)), time.perf_counter()
            try:
                answer = self._client.predict(self._name, x)
            except distill.DistillError as error:
                self._note("Failed predictions", error)
                continue
            self._predicting.append(time.perf_counter() - start)
            if not abs(answer.mean - function(x)) < 8 * answer.std:
                self._note("Failed predictions", f"{answer} is far from the function at {x}")

    def _keep_weighing(self) -> None:
        (worker,) = (p for p in self._api.children() if "service.jobs.worker" in p.cmdline())
        while not self._fed.wait(0.5):
            self._megabytes.append([p.memory_info().rss / 1e6 for p in (self._api, worker)])

    def _audit(self, y: Floats) -> None:
        while any(job.finished_at is None for job in self._client.jobs(name=self._name)):
            time.sleep(1)
        for job in self._client.jobs(name=self._name):
            if job.state != "succeeded":
                self._note("Failed jobs", job.error)
            self._counts["Re-distillations"] += job.kind == "redistill"
        kept = HostedModel.of(self._client.download(self._name)).observations.y.ravel()
        self._counts["Lost observations"] += int((~np.isin(y, kept)).sum())

    def _error(self) -> float:
        x = measurements(1000, 2)[0]
        errors = self._client.predict(self._name, x).mean[:, 0] - function(x)
        return float(np.sqrt(np.mean(errors**2)))

    def _note(self, fault: str, cause: object) -> None:
        self._counts[fault] += 1
        print(f"{fault}: {cause}", file=sys.stderr)


def _spread(seconds: list[float]) -> str:
    return ", ".join(f"{1000 * value:.0f}" for value in np.percentile(seconds, [50, 99]))


def measure(database: str, features: Features, count: int) -> dict[str, str]:
    url = f"http://127.0.0.1:{(port := free_port())}"
    command, env = [*COMMAND, "serve", f"--port={port}"], {"DISTILL_DATABASE": database}
    with (
        tempfile.TemporaryDirectory() as folder,
        running(command, f"{url}/ready", Path(folder, "log"), env) as process,
        distill.Client(url, "", retries=0) as client,
    ):
        soak = Soak(client, psutil.Process(process.pid))
        soak.distil(Path(folder, "table.csv"), features)
        return soak.feed(count)


def main() -> None:
    parser = arguments(__doc__, data=False)
    parser.add_argument("--database", metavar="URL", help="a PostgreSQL to use too, beside SQLite")
    parser.add_argument("--observations", type=int, default=2000)
    given = parser.parse_args()
    warnings.simplefilter("ignore", distill.DistillWarning)
    databases = {"SQLite": ""} | ({"PostgreSQL": given.database} if given.database else {})
    kinds: tuple[Features, ...] = ("kernel", "neural")
    columns = {
        f"{name}, {features}": given.results.get(
            f"soak/{name}-{features}-{given.observations}",
            partial(measure, database, features, given.observations),
        )
        for name, database in databases.items()
        for features in kinds
    }
    figures = list(columns.values())
    print_table(["", *columns], ([key, *(one[key] for one in figures)] for key in figures[0]))
    sys.exit(any(one[fault] != "0" for one in figures for fault in _FAULTS))


if __name__ == "__main__":
    main()
