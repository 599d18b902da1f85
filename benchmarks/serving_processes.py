"""Servers and workers as real processes on loopback, for the HTTP and chaos benchmarks."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

COMMAND = (sys.executable, "-m", "service")
ROOT = Path(__file__).parents[1]

_START_SECONDS = 180


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def start(command: Sequence[str], log: Path, env: Mapping[str, str]) -> subprocess.Popen[bytes]:
    """With one thread for numerics, and no setting but those in `env`."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("DISTILL_")}
    fixed = {"OMP_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1", "PYTHONPATH": str(ROOT)}
    with log.open("ab") as file:
        return subprocess.Popen(
            command, env={**inherited, **fixed, **env}, stdout=file, stderr=file, cwd=log.parent
        )


def await_answer(url: str, process: subprocess.Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + _START_SECONDS
    with httpx.Client(trust_env=False) as client:
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if client.get(url).is_success:
                    return
            time.sleep(0.2)
    sys.exit(f"{url} does not answer:\n{log.read_text()}")


@contextmanager
def running(
    command: Sequence[str], probe: str, log: Path, env: Mapping[str, str]
) -> Iterator[subprocess.Popen[bytes]]:
    """A server, from when `probe` answers until the block ends."""
    with start(command, log, env) as process:
        try:
            await_answer(probe, process, log)
            yield process
        finally:
            process.terminate()
