"""The one-input function of Nair's notebook, and its three sets of rows."""

from typing import Literal, TypeAlias

import numpy as np
from numpy.polynomial import Polynomial
from scipy import stats

from distill.backends.ops import Floats

Scene: TypeAlias = Literal["plain", "gap", "outliers"]

BOUNDS = (-4.0, 4.0)
GAP = (-1.0, 1.0)

_ROWS, _NOISE_STD, _OUTLIERS = 200, 0.1, 10
_ENVELOPE = Polynomial([-0.6667, -0.6012, -1.0172, -0.7687, 1.4680, -0.1678])


def truth(x: Floats) -> Floats:
    return np.asarray(_ENVELOPE(x) * np.sin(np.pi * x) * stats.norm.pdf(x))


def rows(scene: Scene, seed: int = 0) -> tuple[Floats, Floats]:
    """x and y. "outliers" is "plain" with its first rows' y replaced."""
    rng = np.random.default_rng(seed)
    if scene == "gap":
        x = rng.choice([-1, 1], _ROWS) * rng.uniform(GAP[1], 3, _ROWS)
    else:
        x = rng.standard_normal(_ROWS)
    y = truth(x) + _NOISE_STD * rng.standard_normal(_ROWS)
    if scene == "outliers":
        y[:_OUTLIERS] = rng.uniform(-5, 5, _OUTLIERS)
    return x, y
