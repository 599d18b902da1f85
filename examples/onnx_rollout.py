"""Simulate a pendulum from an ONNX file, with NumPy and ONNX Runtime alone.

Start `gp-distill serve` and run `pendulum_model.py` first, which writes `pendulum.onnx`.
"""

import json
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reports to its makers otherwise.

import numpy as np
import onnxruntime

START, PARTICLES, STEPS = [1.0, 0.0], 1000, 40

session = onnxruntime.InferenceSession("pendulum.onnx")
names = json.loads(session.get_modelmeta().custom_metadata_map["inputs"])
random = np.random.default_rng(0)

# Every step is drawn on its own. A model's error persists from step to step, so the particles'
# spread understates it; `Model.sample` gives draws that stay one function.
state = np.tile(START, (PARTICLES, 1))
trusted = np.ones(PARTICLES, dtype=bool)
for step in range(1, STEPS + 1):
    change, variance, in_domain = session.run(None, {"x": state})
    state = state + random.normal(change, np.sqrt(variance))
    trusted &= in_domain
    if step % 10 == 0:
        columns = zip(names, state.mean(axis=0), state.std(axis=0), strict=True)
        text = ", ".join(f"{name} {mean:.3f} (std {std:.3f})" for name, mean, std in columns)
        print(f"step {step}: {text}; {trusted.mean():.0%} stayed in the bounds")
