"""Models that are hard to show."""

from functools import cache

import numpy as np

import distill
from tests.service import samples

SCRIPT = "<script>alert(1)</script>"
QUOTES = 'it\'s "$(echo 5)" `x` \\ <!--'
LEVELS = ["<img src=x onerror=alert(1)>", "o'clock, é"]
NAMES = [SCRIPT, QUOTES, "__proto__", "2"]
OUTPUT = "</script><b>y"


@cache
def hostile():
    """Its text would break out of HTML, JSON, a shell or an object. "2" is held fixed."""
    rng = np.random.default_rng(0)
    x = [[rng.uniform(0, 3), LEVELS[i % 2], rng.uniform(-1, 1), 7.0] for i in range(20)]
    parts = [{"type": "rbf", "dims": [0, 2, 3]}, {"type": "categorical", "dims": [1]}]
    spec = {
        "kernel": {"type": "product", "kernels": parts},
        "noise_variance": 0.01,
        "x": x,
        "y": [np.sin(row[0]) + (row[1] == LEVELS[0]) / 2 for row in x],
        "input_names": NAMES,
        "categories": {QUOTES: LEVELS},
        "output_name": OUTPUT,
    }
    return samples.quietly(distill.train, spec)


@cache
def dated():
    """One input, a date, and too few rows to fit a kernel."""
    days = ["2024-01-01", "2024-02-01", "2024-03-15"]
    return samples.quietly(distill.train, distill.Dataset({"day": days}, {"level": [1, 2, 1.5]}))


@cache
def wide():
    """Many inputs, on scales from 1e-9 to 1e9, and a mean that never changes."""
    scales = np.logspace(-9, 9, 30)
    spec = {
        "kernel": {"type": "rbf", "lengthscale": 5 * scales},
        "mean": {"type": "constant", "value": 3.0},
        "noise_variance": 0.0,
        "x": np.random.default_rng(0).uniform(1, 2, (6, 30)) * scales,
        "y": [3.0] * 6,
    }
    return samples.quietly(distill.train, spec)
