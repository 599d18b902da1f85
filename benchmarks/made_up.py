"""Teachers that are hard to follow, on the unit cube."""

from typing import Any, TypeAlias

import numpy as np

from distill.backends.ops import Floats

# The inputs, how many of them are training rows, the kernel and the noise variance.
Design: TypeAlias = tuple[Floats, int, dict[str, Any], float]


def factorial(rng: np.random.Generator) -> Design:
    """A grid with holes, under two scales."""
    axes = [np.linspace(0, 1, count) for count in (6, 5, 4, 4, 3)]
    fine = {"type": "matern", "nu": 2.5, "lengthscale": [0.2, 2, 0.3, 3, 0.5], "variance": 0.02}
    kernel = {"type": "sum", "kernels": [{"type": "rbf", "lengthscale": 1.2}, fine]}
    return np.stack(np.meshgrid(*axes), -1).reshape(-1, 5), 1_000, kernel, 1e-4


def clusters(rng: np.random.Generator) -> Design:
    """What an optimizer leaves: runs from 0.001 to 0.1 apart, with almost no noise."""
    centres = rng.random((12, 5))[rng.integers(12, size=1_400)]
    runs = centres + 10 ** rng.uniform(-3, -1, (1_400, 1)) * rng.standard_normal((1_400, 5))
    x = np.clip(np.concatenate([runs, rng.random((200, 5))]), 0, 1)
    return x, 1_300, {"type": "matern", "nu": 2.5, "lengthscale": 0.5}, 1e-6


def mixtures(rng: np.random.Generator) -> Design:
    """Six shares that add up to 1, so the rows fill only a thin sheet, under a rough kernel."""
    kernel = {"type": "matern", "nu": 0.5, "lengthscale": 0.8}
    return rng.dirichlet(np.full(6, 0.7), 1_500), 1_200, kernel, 1e-4


MADE_UP = {make.__name__: make for make in (factorial, clusters, mixtures)}
