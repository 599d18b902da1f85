"""Draws from a kernel's prior that are functions, by random features.

Each draw has frequencies of its own, so the covariance across draws is exactly the kernel's.
"""

import operator
from collections.abc import Callable
from functools import reduce

import numpy as np
from scipy import special

from distill import limits
from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.gp import kernels as k

FEATURES = 512

# Where data are dense, all of the posterior's variance sits in frequencies that the prior almost
# never draws. So half of the frequencies are stretched by one of these factors, and weighted back.
_GAUSSIAN_STRETCH = 2.0 ** np.arange(0.5, 4.5, 0.5)
_STUDENT_STRETCH = 10.0 ** np.arange(1, 7)

_BLOCK_ROWS = 4096

_Features = Callable[[Floats], Floats]


def prior_draw(kernel: k.Kernel, z: Floats, rng: np.random.Generator) -> Floats:
    """One function from `GP(0, kernel)` at the points `z`, which do not affect `rng`."""
    features = _features(kernel, rng)
    weights = rng.standard_normal(FEATURES) / np.sqrt(FEATURES)
    starts = range(0, len(z), _BLOCK_ROWS)
    return np.concatenate([features(z[i : i + _BLOCK_ROWS]) @ weights for i in starts])


def _features(kernel: k.Kernel, rng: np.random.Generator) -> _Features:
    """Independent random functions `phi_j` with `E[phi_j(x) phi_j(x')] = k(x, x')`."""
    unit = _unit_features(kernel, rng)
    # Random signs make the cross terms of a sum vanish.
    scale = np.sqrt(kernel.variance) * _signs(rng, FEATURES)
    return lambda z: scale * unit(z)


def _unit_features(kernel: k.Kernel, rng: np.random.Generator) -> _Features:
    match kernel:
        case k.Sum() | k.Product():
            parts = [_features(child, rng) for child in kernel.kernels]
            return lambda z: reduce(kernel.combine, (part(z) for part in parts))
        case k.Constant():
            return lambda z: np.ones((len(z), FEATURES))
        case k.Linear() | k.Polynomial():
            signs = _signs(rng, kernel.power, len(kernel.positions) + 1, FEATURES)
            root = np.sqrt(kernel.offset)
            return lambda z: reduce(
                operator.mul, (kernel.coordinates(NUMPY, z) @ s[1:] + root * s[0] for s in signs)
            )
        case k.Categorical():
            return _categorical_features(kernel, rng)
    dimensions = len(kernel.positions) * (2 if isinstance(kernel, k.Periodic) else 1)
    frequencies, weights = _spectrum(kernel, dimensions, rng)
    phases = rng.uniform(0, 2 * np.pi, FEATURES)
    amplitudes = np.sqrt(2 * weights)
    return lambda z: amplitudes * np.cos(kernel.coordinates(NUMPY, z) @ frequencies + phases)


def _spectrum(kernel: k.Kernel, dimensions: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Frequencies, `dimensions x FEATURES`, and their importance weights."""
    directions = rng.standard_normal((dimensions, FEATURES))
    directions /= np.linalg.norm(directions, axis=0)
    if isinstance(kernel, k.Matern):  # A Student-t spectrum: a Gaussian over a gamma's root.
        gamma, weights = _stretched_gamma(kernel.nu, 1 / _STUDENT_STRETCH, rng)
        squared = rng.chisquare(dimensions, FEATURES) * kernel.nu / gamma
    else:
        gamma, weights = _stretched_gamma(dimensions / 2, _GAUSSIAN_STRETCH, rng)
        squared = 2 * gamma
        if isinstance(kernel, k.RationalQuadratic):  # A gamma mixture of RBF kernels.
            squared *= rng.gamma(kernel.alpha, 1 / kernel.alpha, FEATURES)
    return directions * np.sqrt(squared), weights


def _stretched_gamma(
    shape: float, stretches: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Weighted samples of `Gamma(shape, 1)`, drawn from a mixture with its stretched copies."""
    scales = np.concatenate([np.ones(len(stretches)), stretches])
    samples = rng.gamma(shape, 1.0, FEATURES) * rng.choice(scales, FEATURES)
    log_ratio = samples[:, None] * (1 - 1 / stretches) - shape * np.log(stretches)
    return samples, 2 * special.expit(np.log(len(stretches)) - np.logaddexp.reduce(log_ratio, 1))


def _categorical_features(kernel: k.Categorical, rng: np.random.Generator) -> _Features:
    """Each level shifts the phase by a Gaussian amount, of variance 1 / lengthscale."""
    seeds = rng.integers(2**63, size=len(kernel.positions))
    phases = rng.uniform(0, 2 * np.pi, FEATURES)

    def features(z: Floats) -> Floats:
        angle = phases
        for seed, i, lengthscale in zip(seeds, kernel.positions, kernel.lengthscale, strict=True):
            level = np.clip(z[:, i], 0, limits.LEVELS).astype(int)
            # Rows fill in order, so a level's shifts do not depend on how many are drawn.
            shifts = np.random.default_rng(seed).standard_normal((level.max() + 1, FEATURES))
            angle = angle + shifts[level] / np.sqrt(lengthscale)
        return np.asarray(np.sqrt(2) * np.cos(angle))

    return features


def _signs(rng: np.random.Generator, *shape: int) -> Floats:
    return 2.0 * rng.integers(2, size=shape) - 1.0
