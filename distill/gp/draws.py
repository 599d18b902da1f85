"""Draws functions from a GP prior by random Fourier features.

Each draw has frequencies of its own, so the covariance across draws is exactly the kernel's.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import special

from distill.backends.ops import Floats

FEATURES = 512  # A sum of so many waves is Gaussian to well within what draws can show.

# Where data are dense, all of the posterior's variance sits in frequencies that the prior almost
# never draws. So half of the frequencies are stretched by one of these factors, and weighted back.
_GAUSSIAN_STRETCH = 2.0 ** np.arange(0.5, 4.5, 0.5)
_STUDENT_STRETCH = 10.0 ** np.arange(1, 7)

_BLOCK_ROWS = 4096  # The features of this many points take 16 MB.

Features: TypeAlias = Callable[[Floats], Floats]  # This maps N x d points to N x FEATURES.
Draw: TypeAlias = Callable[[Floats], Floats]  # This maps N rows to one function's N values.


class Spectrum(NamedTuple):
    """Each feature's squared frequency and its importance weight."""

    squared: Floats
    weights: Floats


def draw(features: Features, rng: np.random.Generator) -> Draw:
    """Return a random Gaussian combination of `features`."""
    weights = rng.standard_normal(FEATURES) / np.sqrt(FEATURES)
    return in_blocks(lambda z: features(z) @ weights)


def in_blocks(function: Draw) -> Draw:
    """Evaluate `function` on a bounded number of rows at a time, since its features are many."""

    def values(z: Floats) -> Floats:
        if len(z) <= _BLOCK_ROWS:
            return function(z)
        starts = range(0, len(z), _BLOCK_ROWS)
        return np.concatenate([function(z[i : i + _BLOCK_ROWS]) for i in starts])

    return values


def waves(
    dimensions: int,
    spectrum: Callable[[int, np.random.Generator], Spectrum],
    rng: np.random.Generator,
) -> Features:
    """Return the random Fourier features of an isotropic kernel with this `spectrum`."""
    directions = rng.standard_normal((dimensions, FEATURES))
    directions /= np.linalg.norm(directions, axis=0)
    squared, weights = spectrum(dimensions, rng)
    frequencies, amplitudes = directions * np.sqrt(squared), np.sqrt(2 * weights)
    phases = rng.uniform(0, 2 * np.pi, FEATURES)

    def features(z: Floats) -> Floats:
        values = np.dot(z, frequencies)
        values += phases
        np.cos(values, values)
        values *= amplitudes
        return np.asarray(values)

    return features


def gaussian(dimensions: int, rng: np.random.Generator) -> Spectrum:
    """Sample the spectrum of the RBF kernel."""
    gamma, weights = _stretched_gamma(dimensions / 2, _GAUSSIAN_STRETCH, rng)
    return Spectrum(2 * gamma, weights)


def student_t(dimensions: int, nu: float, rng: np.random.Generator) -> Spectrum:
    """Sample the spectrum of a Matern kernel, a Student t with `2 nu` degrees of freedom."""
    gamma, weights = _stretched_gamma(nu, 1 / _STUDENT_STRETCH, rng)
    return Spectrum(rng.chisquare(dimensions, FEATURES) * nu / gamma, weights)


def signs(rng: np.random.Generator, *shape: int) -> Floats:
    """Draw random signs, `shape x FEATURES`."""
    return 2.0 * rng.integers(2, size=(*shape, FEATURES)) - 1.0


def _stretched_gamma(
    shape: float, stretches: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Importance-sample `Gamma(shape, 1)` from a mixture with its stretched copies."""
    scales = np.concatenate([np.ones(len(stretches)), stretches])
    samples = rng.gamma(shape, 1.0, FEATURES) * rng.choice(scales, FEATURES)
    log_ratio = samples[:, None] * (1 - 1 / stretches) - shape * np.log(stretches)
    return samples, 2 * special.expit(np.log(len(stretches)) - np.logaddexp.reduce(log_ratio, 1))
