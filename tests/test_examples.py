"""The examples, run as their readers run them. `test_compose.py` runs `optimizer_loop.py`."""

import os
import pty
import re
import signal
import socket
import subprocess
import sys

import httpx
import numpy as np
import psutil
import pytest

from tests.service.harness import PATIENCE, ROOT, Service, environment, is_gone

DEMO = [sys.executable, ROOT / "examples" / "demo.py", "--rows=200"]
QUICK_NETWORK = '--options={"effort": "fast", "width": 32}'
NO_NETWORK = '--options={"effort": "fast", "features": "kernel"}'
WITHOUT_THE_LIBRARY = """
import runpy, sys
sys.modules.update(distill=None, onnx=None, scipy=None, torch=None)
runpy.run_path(sys.argv[1])
"""


def output_of(*command, cwd=ROOT, **settings):
    done = subprocess.run(
        command,
        cwd=cwd,
        env=environment(**settings),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=2 * PATIENCE,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def example(name):
    return sys.executable, ROOT / "examples" / name


def numbers_after(words, text):
    return [float(number) for number in re.findall(rf"{words} +(-?[\d.]*\d)", text)]


def test_scipy_finds_the_minimum():
    assert numbers_after("true value", output_of(*example("scipy_minimize.py")))[0] < -1.02


def test_botorch_climbs_to_the_maximum():
    best = numbers_after("best", output_of(*example("botorch_loop.py")))
    assert best[0] < 3.7 < best[-1]


@pytest.mark.slow
def test_the_cart_pole_keeps_its_limit_and_its_bands_hold_only_if_it_learns():
    text = output_of(*example("casadi_mpc.py"))
    frozen, learning = numbers_after("hold", text)
    assert frozen < 30 < 85 < learning
    assert numbers_after("largest angle", text)[1] < 0.105
    assert numbers_after("ends", text)[1] < 0.1


@pytest.mark.slow
def test_a_rollout_on_the_downloaded_file_follows_the_pendulum(tmp_path):
    with Service(data=tmp_path) as service:
        output_of(*example("pendulum_model.py"), cwd=tmp_path, url=service.url)
    python, script = example("onnx_rollout.py")
    text = output_of(python, "-c", WITHOUT_THE_LIBRARY, script, cwd=tmp_path)
    angle, speed, angles = 1.0, 0.0, []
    for _ in range(40):
        speed -= 0.05 * (9.81 * np.sin(angle) + 0.3 * speed)
        angle += 0.05 * speed
        angles.append(angle)
    assert numbers_after("angle", text) == pytest.approx(angles[9::10], abs=0.03)
    assert text.count("100% stayed") == 4


@pytest.mark.slow
@pytest.mark.parametrize("name", ["optuna_sampler.py", "ax_node.py"])
def test_another_optimiser_finds_the_minimum_through_the_service(name, tmp_path):
    with Service(data=tmp_path) as service:
        assert numbers_after("best", output_of(*example(name), url=service.url))[0] < 0.05


@pytest.mark.slow
def test_the_demo_avoids_a_taken_port_and_ends_by_itself(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        text = output_of(
            *DEMO, QUICK_NETWORK, f"--port={port}", database=f"sqlite:///{tmp_path}/real.sqlite"
        )
    assert f"Port {port} is taken" in text
    assert "neural features" in text
    assert "speed-up" in text
    (predicted,), (std,) = numbers_after("predicted flow", text), numbers_after("a std of", text)
    assert abs(predicted - numbers_after("true flow", text)[0]) < 4 * std < 4
    assert not list(tmp_path.iterdir())


def test_on_a_terminal_the_demo_serves_until_ctrl_c():
    ours, theirs = pty.openpty()
    terminal = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    demo = subprocess.Popen(
        [*DEMO, NO_NETWORK, "--port=0"], env=environment(), process_group=0, **terminal
    )
    os.close(theirs)
    try:
        screen = b""
        while b"Ctrl-C" not in screen:
            screen += os.read(ours, 4096)
        address = re.search(r"curl '(.*)'", screen.decode())[1]
        assert httpx.get(address).json()["in_domain"] == [True]
        family = psutil.Process(demo.pid).children(recursive=True)
    finally:
        os.killpg(demo.pid, signal.SIGINT)
        demo.wait(PATIENCE)
        os.close(ours)
    assert demo.returncode == 0
    assert all(map(is_gone, family))
