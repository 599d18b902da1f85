"""`make demo`: start the service, distil a table into a network, and ask it a question.

On a terminal it then keeps serving until Ctrl-C. Its data folder is deleted when it ends.
"""

import argparse
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from rich.progress import Progress

import distill

NAME = "borehole"
BOUNDS = {
    "well_radius": (0.05, 0.15),
    "well_length": (1120, 1680),
    "conductivity": (9855, 12045),
    "upper_head": (990, 1110),
    "lower_head": (700, 820),
    "lower_transmissivity": (63.1, 116),
}
QUESTION = dict(zip(BOUNDS, (0.1, 1400, 11000, 1050, 760, 90), strict=True))
NOISE_STD = 2.0
OPTIONS = {"features": "neural", "kernel": "rbf"}


def flow(well_radius, well_length, conductivity, upper_head, lower_head, lower_transmissivity):
    """Water through a borehole between two aquifers, in cubic metres a year."""
    log_reach, upper_transmissivity = np.log(25_000 / well_radius), 90_000
    in_well = 2 * well_length / (well_radius**2 * conductivity)
    in_aquifers = log_reach * (1 / upper_transmissivity + 1 / lower_transmissivity)
    return 2 * np.pi * (upper_head - lower_head) / (in_well + in_aquifers)


def measurements(rows):
    random = np.random.default_rng(0)
    x = {name: random.uniform(*ends, rows) for name, ends in BOUNDS.items()}
    y = flow(**x) + random.normal(0, NOISE_STD, rows)
    return distill.Dataset(x, y, output_names=["flow"])


@contextmanager
def service(port):
    """Run `gp-distill serve` at `port`, or at any other if that is taken, and give its address."""
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        print(f"Port {port} is taken, so the service takes another.")
        port = 0
    # The settings of a real deployment must not lead the demo to its database.
    env = {name: value for name, value in os.environ.items() if not name.startswith("DISTILL_")}
    with tempfile.TemporaryDirectory(prefix="gp-distill-demo-") as folder:
        log = Path(folder, "log")
        command = [sys.executable, "-m", "service", "serve", f"--port={port}", f"--data={folder}"]
        with log.open("wb") as file, subprocess.Popen(command, env=env, stderr=file) as server:
            try:
                while not (address := re.search(r"at (http://\S+)\n", log.read_text())):
                    if server.poll() is not None:
                        sys.exit(f"The service did not start:\n{log.read_text()}")
                    time.sleep(0.1)
                yield address[1]
            finally:
                server.terminate()
                server.wait()  # After Ctrl-C, `with` would not.


def watch(job):
    """Wait with a bar on a terminal, and elsewhere with a line for each stage."""
    with Progress(transient=True, disable=not sys.stdout.isatty()) as bar:
        task = bar.add_task(job.stage, total=1)

        def show(job):
            if bar.disable and job.stage != bar.tasks[0].description:
                print(f"{job.progress:6.0%} {job.stage}")
            bar.update(task, description=job.stage, completed=job.progress)

        job.wait(progress=show)


def main(port, rows, options):
    print("Starting the service.")
    with service(port) as url, distill.Client(url) as client:
        print(f"Distilling {rows:,} simulated measurements of the flow through a borehole.")
        data = measurements(rows)
        watch(client.distill(data, name=NAME, bounds=BOUNDS, **(OPTIONS | options)))
        print(f"\n{client.download(NAME).fidelity}\n")

        answer = client.predict(NAME, [QUESTION])
        print("At", ", ".join(f"{name} {value}" for name, value in QUESTION.items()))
        print(f"  predicted flow {answer.mean.item():.2f}, with a std of {answer.std.item():.2f}")
        print(f"  true flow      {flow(**QUESTION):.2f}\n")

        print(f"Serving at {url}, where a browser shows this model. /docs has the routes.")
        print(f"  curl '{url}/predict?model={NAME}&x={','.join(map(str, QUESTION.values()))}'")
        if sys.stdin.isatty() and sys.stdout.isatty():
            print("Press Ctrl-C to stop.")
            signal.pause()
    print("This is no terminal, so the service has stopped. `gp-distill serve` keeps one running.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--rows", type=int, default=3000)
    parser.add_argument("--options", type=json.loads, default={}, help="JSON; see docs/options.md")
    sys.stdout.reconfigure(line_buffering=True)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        main(**vars(parser.parse_args()))
