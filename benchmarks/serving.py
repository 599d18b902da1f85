"""The HTTP API under wrk: latency, throughput, the 99th percentile under load, and memory."""

import json
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import psutil

import distill
from benchmarks.prediction import student
from benchmarks.results import Results, arguments, print_table
from benchmarks.serving_processes import COMMAND, free_port, running
from distill.options import Features

_TOKEN = "token-of-the-benchmark"
_HEADERS = {"Authorization": f"Bearer {_TOKEN}", "Content-Type": "application/json"}
_POINT = [0.1234, -0.2345, 0.3456, -0.4567, 0.5678, -0.6789, 0.7891, -0.8912]
_QUERY = "/predict?model=m&x=" + ",".join(map(str, _POINT))
_TENSOR = json.dumps(
    {"inputs": [{"name": "x", "datatype": "FP64", "shape": [1, len(_POINT)], "data": _POINT}]}
)
_MODELS: list[tuple[int, Features]] = [(1_000, "neural"), (7_400, "neural"), (1_000, "kernel")]
_ROUNDS, _CONNECTIONS, _LARGE_CALL = 7, 16, 100_000
_REPORT = """
done = function(summary, latency)
  local e = summary.errors
  io.write(string.format('\\n{"median": %d, "p99": %d, "rate": %f, "errors": %d}\\n',
    latency:percentile(50), latency:percentile(99), 1e6 * summary.requests / summary.duration,
    e.connect + e.read + e.write + e.status + e.timeout))
end
"""
_IN_TURN = """
local paths, turn = {%s}, 0
request = function()
  turn = turn %% #paths + 1
  return wrk.format(nil, paths[turn])
end
"""

Figures = dict[str, dict[str, float]]


@dataclass(frozen=True)
class Target:
    """With a `body` it is a POST. With `paths`, they are asked in turn instead of the URL's."""

    url: str
    body: str = ""
    paths: tuple[str, ...] = ()


def wrk(target: Target, connections: int, seconds: int) -> dict[str, float]:
    """Latencies in microseconds, and requests a second."""
    post = f"wrk.method = 'POST'\nwrk.body = '{target.body}'" if target.body else ""
    turns = _IN_TURN % ", ".join(map(json.dumps, target.paths)) if target.paths else ""
    headers = [f"--header={name}: {value}" for name, value in _HEADERS.items()]
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        print(post, turns, _REPORT, file=script, flush=True)
        load = ["-t1", f"-c{connections}", f"-d{seconds}s", f"-s{script.name}"]
        output = subprocess.check_output(["wrk", *load, *headers, target.url], text=True)
    figures: dict[str, float] = json.loads(output.splitlines()[-1])
    if figures.pop("errors"):
        sys.exit(f"Requests failed:\n{output}")
    return figures


def medians(runs: list[dict[str, float]]) -> dict[str, float]:
    return {key: float(np.median([run[key] for run in runs])) for key in runs[0]}


def side_by_side(targets: Mapping[str, Target], connections: int) -> Figures:
    """They take turns, so that a change in the machine affects all."""
    rounds = [{n: wrk(t, connections, 1) for n, t in targets.items()} for _ in range(_ROUNDS)]
    return {name: medians([figures[name] for figures in rounds]) for name in targets}


class Bench(ExitStack):
    """Servers that run until the `with` block ends."""

    def __init__(self, model: distill.Model) -> None:
        super().__init__()
        self.model = model
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.http = self.enter_context(httpx.Client(headers=_HEADERS, timeout=60, trust_env=False))
        self._onnx = self.folder / "m.onnx"
        model.export_onnx(self._onnx)

    def service(self, *flags: str, **env: str) -> tuple[str, distill.Client, psutil.Process]:
        url = f"http://127.0.0.1:{(port := free_port())}"
        command = [*COMMAND, "serve", f"--port={port}", f"--data={port}", *flags]
        process = self._run(command, f"{url}/ready", {"DISTILL_TOKEN": _TOKEN, **env})
        client = self.enter_context(distill.Client(url, _TOKEN))
        client.upload(self.model, "m")
        wrk(Target(url + _QUERY), _CONNECTIONS, 1)  # Each process loads the model.
        return url, client, psutil.Process(process.pid)

    def fastapi(self) -> str:
        """With the same server and settings as the service."""
        url = f"http://127.0.0.1:{(port := free_port())}"
        lean = ["--no-access-log", "--no-proxy-headers", "--no-server-header"]
        command = [sys.executable, "-m", "uvicorn", "benchmarks.serving_peers:app", *lean]
        self._run([*command, f"--port={port}"], f"{url}/empty", {"ONNX_FILE": str(self._onnx)})
        return url

    def mlserver(self, program: Path) -> str:
        """At its quickest for one point: no access log, and inference in the server's process."""
        url = f"http://127.0.0.1:{(port := free_port())}"
        settings = {"host": "127.0.0.1", "http_port": port, "debug": False, "parallel_workers": 0}
        settings |= {"grpc_port": free_port(), "metrics_port": free_port()}
        model = {"name": "m", "implementation": "benchmarks.serving_mlserver.Onnx"}
        (self.folder / "settings.json").write_text(json.dumps(settings))
        (self.folder / "model-settings.json").write_text(
            json.dumps({**model, "parameters": {"uri": str(self._onnx)}})
        )
        self._run([str(program.absolute()), "start", "."], f"{url}/v2/models/m/ready", {})
        return url

    def inference(self, url: str) -> Target:
        """A server's inference route, once it has shown that it gives the model's answer."""
        target = Target(f"{url}/v2/models/m/infer", _TENSOR)
        mean, variance, *_ = self.http.post(target.url, content=_TENSOR).json()["outputs"]
        expected = self.model.predict(_POINT)
        np.testing.assert_allclose(mean["data"], expected.mean[0], rtol=1e-4)
        np.testing.assert_allclose(variance["data"], expected.variance[0], rtol=1e-4)
        return target

    def _run(self, command: list[str], probe: str, env: dict[str, str]) -> subprocess.Popen[bytes]:
        return self.enter_context(running(command, probe, self.folder / "log", env))


def latency(model: distill.Model) -> Figures:
    with Bench(model) as bench:
        url, peer = bench.service("--workers=0")[0], bench.fastapi()
        targets = {
            "An empty FastAPI route, which returns `{}`": Target(f"{peer}/empty"),
            "One that returns a bare `Response()`": Target(f"{peer}/bare"),
            "`GET /predict`": Target(url + _QUERY),
            "`POST /predict`": Target(f"{url}/predict", json.dumps({"model": "m", "x": _POINT})),
        }
        return side_by_side(targets, 1)


def throughput(model: distill.Model, mlserver: Path | None) -> Figures:
    with Bench(model) as bench:
        peer = bench.mlserver(mlserver) if mlserver else bench.fastapi()
        one = bench.service("--workers=0")[0]
        two = bench.service("--workers=0", "--api-processes=2")[0]
        targets = {
            "MLServer" if mlserver else "A plain FastAPI wrapper": bench.inference(peer),
            "The same request to `/v2`": bench.inference(one),
            "`GET /predict`": Target(one + _QUERY),
            "`GET /predict`, 2 API processes": Target(two + _QUERY),
        }
        return side_by_side(targets, _CONNECTIONS)


def under_load(model: distill.Model) -> Figures:
    with Bench(model) as bench:
        url, client, _ = bench.service(OMP_NUM_THREADS=str(psutil.cpu_count()))

        def measure() -> dict[str, float]:
            return medians([wrk(Target(url + _QUERY), 1, 3) for _ in range(3)])

        while not bench.http.get(f"{url}/ready").json()["workers"]:
            time.sleep(0.5)
        figures = {"Idle": measure()}
        with _large_calls(bench.http, url):
            figures[f"Another caller sends {_LARGE_CALL:,} points, again and again"] = measure()
        with _training(client):
            figures["A job trains on every core"] = measure()
        return figures


@contextmanager
def _large_calls(http: httpx.Client, url: str) -> Iterator[None]:
    x = np.random.default_rng(0).uniform(-1, 1, (_LARGE_CALL, len(_POINT)))
    body, enough = json.dumps({"model": "m", "x": x.tolist()}).encode(), threading.Event()
    statuses = [http.post(f"{url}/predict", content=body).status_code]

    def send() -> None:
        while not enough.is_set():
            statuses.append(http.post(f"{url}/predict", content=body).status_code)

    (sender := threading.Thread(target=send)).start()
    try:
        yield
    finally:
        enough.set()
        sender.join()
    assert set(statuses) == {200}, statuses
    print(f"{len(statuses) - 1} large calls were answered meanwhile.", file=sys.stderr)


@contextmanager
def _training(client: distill.Client) -> Iterator[None]:
    x = np.random.default_rng(0).uniform(-1, 1, (200, len(_POINT)))
    spec = {"kernel": {"type": "rbf"}, "noise_variance": 0.01, "x": x, "y": np.sin(3 * x).sum(1)}
    job = client.distill(spec, "busy", features="neural", effort="thorough", target_kl=0)
    while (now := client.job(job.id, wait=0.5)).kl is None:
        assert now.state in ("queued", "running"), now
    yield
    job.cancel()  # Raises if the job ended before the measurement did.


def in_turn(model: distill.Model) -> Figures:
    with Bench(model) as bench:
        url, client, _ = bench.service("--workers=0")
        paths = tuple(_QUERY.replace("model=m", f"model=m{i}") for i in range(50))
        for i in range(len(paths)):
            client.upload(model, f"m{i}")
            client.predict(f"m{i}", _POINT)
        return side_by_side({f"{n}": Target(url, paths=paths[:n]) for n in (1, 5, 50)}, 1)


def memory(model: distill.Model) -> list[float]:
    """The API process's resident megabytes, as more and more is asked of it."""
    with Bench(model) as bench:
        _, client, process = bench.service("--workers=0")
        sizes = [process.memory_info().rss / 1e6]
        names = [f"m{i}" for i in range(49)]
        for name in names:
            client.upload(model, name)
            client.predict(name, _POINT)
        sizes.append(process.memory_info().rss / 1e6)
        for name in names:
            client.predict(name, [_POINT, [5] * len(_POINT)], gradient=True)
        client.predict("m", np.zeros((_LARGE_CALL, len(_POINT))))
        return [*sizes, process.memory_info().rss / 1e6]


def _memory_rows(results: Results) -> Iterator[list[str]]:
    for rows, features in _MODELS:
        model = student(rows, results, features)
        sizes = results.get(f"serving/memory-{rows}-{features}", partial(memory, model))
        name = f"{features} {model.fidelity.size}, {len(model.to_bytes()) / 1e6:.1f} MB"
        yield [name, *(f"{size:.0f}" for size in sizes)]


def _print(title: str, figures: Figures, key: str, unit: str) -> None:
    """Each row's `key`, and its ratio to the first row's."""
    first = next(iter(figures.values()))[key]
    rows: Any = ([n, f"{f[key]:,.0f}", f"{f[key] / first:.2f}"] for n, f in figures.items())
    print_table([title, unit, "Ratio"], rows)


def main() -> None:
    parser = arguments(__doc__, data=False)
    parser.add_argument(
        "--mlserver",
        type=Path,
        help="the `mlserver` command of an environment that also has onnxruntime; without it, the "
        "peer is a plain FastAPI wrapper",
    )
    given = parser.parse_args()
    if not shutil.which("wrk"):
        sys.exit("This needs wrk: apt-get install wrk")
    results, model = given.results, student(1_000, given.results)
    figures = results.get("serving/latency", lambda: latency(model))
    _print("One connection", figures, "median", "Median, us")
    peer = "mlserver" if given.mlserver else "fastapi"
    figures = results.get(f"serving/throughput-{peer}", lambda: throughput(model, given.mlserver))
    _print(f"{_CONNECTIONS} connections", figures, "rate", "Requests a second")
    figures = results.get("serving/load", lambda: under_load(model))
    _print("`GET /predict`, one connection", figures, "p99", "99th percentile, us")
    whole = student(1_000, results, "kernel")
    figures = results.get("serving/in-turn", lambda: in_turn(whole))
    _print("Whole teachers of 8 MB, asked in turn", figures, "median", "Median, us")
    headings = ["The API process, MB", "1 model", "50 models", "And gradients and a large call"]
    print_table(headings, _memory_rows(results))


if __name__ == "__main__":
    main()
