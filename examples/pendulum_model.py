"""Distil a pendulum's dynamics, and download them as `pendulum.onnx` for `onnx_rollout.py`.

Start `gp-distill serve`, then run this. `DISTILL_URL` and `DISTILL_TOKEN` name another service.
"""

from pathlib import Path

import numpy as np

import distill

BOUNDS = {"angle": (-1.5, 1.5), "speed": (-4.0, 4.0)}
ROWS, SECONDS_A_STEP = 150, 0.05

random = np.random.default_rng(0)
x = {name: random.uniform(*ends, ROWS) for name, ends in BOUNDS.items()}
speed_change = SECONDS_A_STEP * (-9.81 * np.sin(x["angle"]) - 0.3 * x["speed"])
angle_change = SECONDS_A_STEP * (x["speed"] + speed_change)
y = np.column_stack([angle_change, speed_change]) + random.normal(0, 0.001, (ROWS, 2))
data = distill.Dataset(x, y, output_names=["angle_change", "speed_change"])

with distill.Client() as client:
    client.distill(data, name="pendulum", bounds=BOUNDS, effort="fast").wait()
    Path("pendulum.onnx").write_bytes(client.download_onnx("pendulum"))
print("wrote pendulum.onnx")
