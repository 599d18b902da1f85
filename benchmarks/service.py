"""A real `gp-distill serve` for the length of a measurement, and the memory that it takes."""

import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

import distill


@dataclass
class Service:
    client: distill.Client
    url: str
    peak_bytes: int = 0  # The most that all of its processes held at once.


@contextmanager
def running_service() -> Iterator[Service]:
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "log")).open("wb") as file:
        command = [sys.executable, "-m", "service", "serve", "--port=0", f"--data={folder}"]
        with subprocess.Popen(command, stderr=file) as process:
            try:
                while not (address := re.search(r"at (http://\S+)\n", log.read_text())):
                    if process.poll() is not None:
                        sys.exit(f"The service did not start:\n{log.read_text()}")
                    time.sleep(0.1)
                with distill.Client(address[1]) as client:
                    service = Service(client, address[1])
                    threading.Thread(target=_watch, args=(process, service), daemon=True).start()
                    yield service
            finally:
                process.terminate()


def _watch(process: "subprocess.Popen[bytes]", service: Service) -> None:
    root = psutil.Process(process.pid)
    while process.poll() is None:
        with suppress(psutil.Error):
            held = sum(p.memory_info().rss for p in (root, *root.children(recursive=True)))
            service.peak_bytes = max(service.peak_bytes, held)
        time.sleep(0.1)
