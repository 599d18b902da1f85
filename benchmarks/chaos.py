"""Run jobs, predictions, observations and trials while killing the service's processes at random.

Everything that the service acknowledged is then checked against what it holds, and every prediction
against a dense solve for the version that it named.
"""

import itertools
import random
import subprocess
import sys
import tempfile
import threading
import time
import uuid
import warnings
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import psutil

import distill
from benchmarks import chaos_trials
from benchmarks.results import arguments, print_table
from benchmarks.serving_processes import COMMAND, await_answer, free_port, start
from distill.backends.ops import Floats
from distill.hosting import HostedModel

T = TypeVar("T")

_WORKERS = 3
_REPLICAS = 2
_MODEL_NAMES = 10
_NOISE = 0.25
_OBSERVATIONS_PER_MODEL = 250
# At this rate a re-distillation's version is stale, at 64 observations, before it is published.
_ROWS_PER_CALL = 10
_CALL_SECONDS = 0.1
_BACKLOG = 4  # The next kill waits until no more than this many jobs are unfinished.
_TIMEOUT_SECONDS = 600
_FAULTS = (
    "Jobs lost",
    "Re-distillations failed",
    "Versions doubled",
    "Observations lost",
    "Observations doubled",
    "Wrong answers",
    *chaos_trials.FAULTS,
    "Orphan processes",
)


def spec(y: float) -> dict[str, Any]:
    """Return the spec of a GP with the one observation `y`, so its answers identify its job."""
    gp = {"kernel": {"type": "rbf"}, "noise_variance": _NOISE, "bounds": [[-10, 10]]}
    return {**gp, "x": [[0.0]], "y": [y]}


def exact_posterior(rows: list[tuple[float, float]], at: float) -> tuple[float, float]:
    """Return the posterior mean and latent variance at `at`, given the (x, y) pairs `rows`."""
    x, y = np.array(rows).T
    k = np.exp(-0.5 * (x - at) ** 2)
    weights = np.linalg.solve(np.exp(-0.5 * (x[:, None] - x) ** 2) + _NOISE * np.eye(len(x)), k)
    return weights @ y, 1 - weights @ k


def wait_for(condition: Callable[[], object]) -> bool:
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while not (met := bool(condition())) and time.monotonic() < deadline:
        time.sleep(0.3)
    return met


class Cluster:
    """API replicas and workers on one database. Whatever is killed is started again."""

    def __init__(self, folder: Path, database: str | None) -> None:
        self._log = folder / "log"
        self._env = {"DISTILL_DATABASE": database or "", "DISTILL_WORKER_TIMEOUT_SECONDS": "5"}
        ports = [free_port() for _ in range(_REPLICAS)]
        self._urls = [f"http://127.0.0.1:{port}" for port in ports]
        self._commands = [[*COMMAND, "serve", "--workers=0", f"--port={port}"] for port in ports]
        self._commands += [[*COMMAND, "worker"]] * _WORKERS
        self._processes = [self._start(i) for i in range(len(self._commands))]
        self._clients = [distill.Client(url, "", retries=0) for url in self._urls]
        self._children: list[psutil.Process] = []
        self.kills: Counter[str] = Counter()

    def await_start(self) -> None:
        for url, process in zip(self._urls, self._processes, strict=False):
            await_answer(f"{url}/ready", process, self._log)

    def call(self, request: Callable[[distill.Client], T]) -> T:
        """Repeat `request` at any replica until one answers, as behind a load balancer."""
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while True:
            try:
                return request(random.choice(self._clients))
            except distill.DistillError as error:
                transient = error.code in ("unreachable", "database_unavailable")
                if not transient or time.monotonic() > deadline:
                    raise
            time.sleep(0.05)

    def kill(self, rng: random.Random) -> None:
        """Kill a random API or worker and restart it, or kill a worker's training process."""
        i = rng.randrange(len(self._processes))
        children = psutil.Process(self._processes[i].pid).children(recursive=True)
        self._children += children
        if i >= _REPLICAS and children and rng.random() < 0.5:
            with suppress(psutil.NoSuchProcess):
                rng.choice(children).kill()
                self.kills["training"] += 1
                return
        self._processes[i].kill()
        self._processes[i].wait()
        self._processes[i] = self._start(i)
        self.kills["API" if i < _REPLICAS else "worker"] += 1

    def stop(self) -> int:
        """End every process, and return the number of children that outlive their parents."""
        for process in self._processes:
            if process.poll() is None:
                self._children += psutil.Process(process.pid).children(recursive=True)
                process.terminate()
        for process in self._processes:
            process.wait()
        orphans = psutil.wait_procs(self._children, timeout=20)[1]
        orphans = [orphan for orphan in orphans if orphan.status() != psutil.STATUS_ZOMBIE]
        for orphan in orphans:
            orphan.kill()
        return len(orphans)

    def _start(self, i: int) -> subprocess.Popen[bytes]:
        return start(self._commands[i], self._log, self._env)


class Callers:
    """The service's clients, which record everything that it acknowledges."""

    def __init__(self, cluster: Cluster) -> None:
        self._call = cluster.call
        self._prefix = f"chaos-{uuid.uuid4().hex[:8]}"
        # No smaller student meets this target, so each stays the whole teacher, and exact.
        self._initial_model = distill.train(spec(0), features="kernel", target_kl=0)
        self._published: list[str] = []
        self.campaigns = chaos_trials.Campaigns(self._call, self._initial_model, self._prefix)
        self.stopping = threading.Event()
        self.jobs: dict[str, float] = {}
        self.unfinished: set[str] = set()
        self.observed: dict[str, list[tuple[float, float]]] = {}
        self.answers: list[tuple[str, int, float, float, float]] = []

    def submit(self) -> None:
        y = len(self.jobs) + 1.0
        key = uuid.uuid4().hex
        name = f"{self._prefix}-{len(self.jobs) % _MODEL_NAMES}"
        job = self._call(lambda client: client.distill(spec(y), name, idempotency_key=key))
        self.jobs[job.id] = y
        self.unfinished.add(job.id)

    def count_unfinished(self) -> int:
        for job_id in list(self.unfinished):
            job = self._call(lambda client: client.job(job_id))  # noqa: B023
            if job.state not in ("queued", "running"):
                self.unfinished.remove(job_id)
            if job.state == "succeeded":
                self._predict(job.name, job.version)
                self._published.append(job.name)
        return len(self.unfinished)

    def keep_predicting(self) -> None:
        while not self.stopping.wait(0.1):
            if self._published:
                self._predict(random.choice(self._published[-20:]))

    def keep_observing(self) -> None:
        """Feed observations to one model after another, waiting for each one's jobs to end."""
        for number in itertools.count():
            self._observe(name := f"{self._prefix}-observed-{number}")
            wait_for(partial(self._has_no_unfinished_job, name))
            if self.stopping.is_set():
                return

    def _has_no_unfinished_job(self, name: str) -> bool:
        return all(job.finished_at for job in self._call(lambda client: client.jobs(name=name)))

    def _observe(self, name: str) -> None:
        self._call(lambda client: client.upload(self._initial_model, name))
        rows = self.observed[name] = []
        rng = np.random.default_rng(len(self.observed))

        def observe(x: Floats, y: Floats, key: str) -> int:
            return self._call(lambda c: c.observe(name, x, y, idempotency_key=key)).version

        while len(rows) < _OBSERVATIONS_PER_MODEL and not self.stopping.wait(_CALL_SECONDS):
            x, y = rng.uniform(-10, 10, _ROWS_PER_CALL), rng.standard_normal(_ROWS_PER_CALL)
            self._predict(name, observe(x, y, uuid.uuid4().hex))
            rows += zip(x.tolist(), y.tolist(), strict=True)
            self._published.append(name)

    def _predict(self, name: str, version: int | None = None) -> None:
        x = random.uniform(-2, 2)
        answer = self._call(lambda client: client.predict(name, x, version=version))
        self.answers.append((name, answer.version, x, answer.mean.item(), answer.variance.item()))


def audit(client: distill.Client, callers: Callers) -> Counter[str]:
    """Count the differences between what the callers recorded and what the service holds."""
    counts: Counter[str] = Counter()
    data: dict[tuple[str, int], list[tuple[float, float]]] = {}
    jobs = [job for job in client.jobs() if job.id in callers.jobs]
    for job in jobs:
        if job.state == "succeeded" and job.version is not None:
            data[job.name, job.version] = [(0, callers.jobs[job.id])]
        counts["Jobs that failed, having been killed at every attempt"] += job.code == "crashed"
    counts["Jobs lost"] = len(callers.jobs) - len(data) - sum(j.code == "crashed" for j in jobs)
    counts["Attempts cut short"] = sum(job.attempt - 1 for job in jobs)
    for name in {name for name, _ in data}:
        versions = {(name, version) for version in client.model(name)["versions"]}
        counts["Versions doubled"] += len(versions - data.keys())
        counts["Jobs lost"] += len({key for key in data if key[0] == name} - versions)
    for name, rows in callers.observed.items():
        kept = HostedModel.of(client.download(name)).observations
        stored = Counter(zip(kept.x.ravel().tolist(), kept.y.ravel().tolist(), strict=True))
        counts["Observations lost"] += (Counter(rows) - stored).total()
        counts["Observations doubled"] += (stored - Counter(rows)).total()
        history = client.versions(name)
        redistilled = sum(version["origin"] == "redistill" for version in history)
        counts["Re-distillations"] += redistilled
        counts["Versions doubled"] += redistilled - len(client.jobs(name=name, state="succeeded"))
        failed = client.jobs(name=name, state="failed")
        counts["Re-distillations failed"] += sum(job.code != "crashed" for job in failed)
        counts["Re-distillations that were stale when published"] += sum(
            version["origin"] == "redistill" and version["observations_since_fit"] >= 64
            for version in history
        )
        for version in history:
            data[name, version["version"]] = [(0, 0), *rows[: version["observations"]]]
    for name, number, x, *answer in callers.answers:
        known = data.get((name, number))
        counts["Wrong answers"] += not (
            known and np.allclose(answer, exact_posterior(known, x), atol=1e-5)
        )
    return counts


def run_with_kills(cluster: Cluster, jobs: int, kills: int, seed: int) -> dict[str, int]:
    rng = random.Random(seed)
    callers = Callers(cluster)
    cluster.await_start()
    with ThreadPoolExecutor(2 + chaos_trials.CALLERS) as pool:
        loops = [pool.submit(callers.keep_predicting), pool.submit(callers.keep_observing)]
        for _ in range(chaos_trials.CALLERS):
            loops.append(pool.submit(callers.campaigns.keep_running_trials, callers.stopping))
        try:
            for kill in range(1, kills + 1):
                while len(callers.jobs) < jobs * kill / kills:
                    callers.submit()
                time.sleep(rng.uniform(0, 0.6))  # A job takes about this long.
                cluster.kill(rng)
                print(f"{kill} kills, {len(callers.jobs)} jobs", file=sys.stderr)
                wait_for(lambda: callers.count_unfinished() <= _BACKLOG)
            wait_for(lambda: not callers.count_unfinished())
        finally:
            callers.stopping.set()
    for loop in loops:
        loop.result()
    wait_for(lambda: not cluster.call(lambda c: c.jobs(state="queued") + c.jobs(state="running")))
    return {
        "Jobs accepted": len(callers.jobs),
        "Observations acknowledged": sum(map(len, callers.observed.values())),
        "Predictions checked": len(callers.answers),
        **{f"Kills: {kind}": cluster.kills[kind] for kind in ("API", "worker", "training")},
        **dict.fromkeys(_FAULTS, 0),
        **cluster.call(lambda client: audit(client, callers)),
        **cluster.call(callers.campaigns.audit),
    }


def measure(database: str | None, jobs: int, kills: int, seed: int) -> dict[str, int]:
    with tempfile.TemporaryDirectory() as folder:
        cluster = Cluster(Path(folder), database)
        try:
            figures = run_with_kills(cluster, jobs, kills, seed)
        finally:
            orphans = cluster.stop()
            lines = Path(folder, "log").read_text().splitlines()
            print(*(line for line in lines if " INFO " not in line), sep="\n", file=sys.stderr)
    return figures | {"Orphan processes": orphans}


def main() -> None:
    parser = arguments(__doc__, data=False)
    parser.add_argument("--database", metavar="URL", help="an empty PostgreSQL; by default SQLite")
    parser.add_argument("--jobs", type=int, default=100)
    parser.add_argument("--kills", type=int, default=33)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    warnings.simplefilter("ignore", distill.DistillWarning)  # Random values are surprising.
    kind = "PostgreSQL" if given.database else "SQLite"
    size = (given.jobs, given.kills, given.seed)
    name = "chaos/" + "-".join(map(str, (kind, *size)))
    figures = given.results.get(name, lambda: measure(given.database, *size))
    print_table(["", kind], ([key, f"{value:,}"] for key, value in figures.items()))
    sys.exit(any(figures[fault] for fault in _FAULTS))


if __name__ == "__main__":
    main()
