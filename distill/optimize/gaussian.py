"""Logarithms of Gaussian integrals, with their derivatives, that stay exact far into the tails.

Each function gives its value and its derivatives by the mean and by the std. See Ament et al.,
"Unexpected Improvements to Expected Improvement for Bayesian Optimization", 2023.
"""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import special

from distill.backends.ops import Floats

ValueAndGradient: TypeAlias = tuple[Floats, Floats, Floats]

_LOG_ROOT_2_PI, _ROOT_HALF_PI = math.log(2 * math.pi) / 2, math.sqrt(math.pi / 2)
_FAR = 1e3  # Beyond this many stds, `1 + z ratio` cancels, and two terms of its series are exact.
_FURTHEST = 1e30  # This many stds stand for an open end, and their square is still finite.
# A window that is narrower than this many stds is taken as flat, since its formula would cancel.
_NARROW = 1e-3
_NARROWEST = 1e-100  # An empty window has this width in stds, which keeps its logarithm finite.


def log_improvement(end: Floats, mean: Floats, std: Floats) -> ValueAndGradient:
    """Return the log of `E max(end - y, 0)`, which is `std (phi(z) + z Phi(z))`."""
    z = np.clip((end - mean) / std, -_FURTHEST, _FURTHEST)
    low = -np.abs(z)
    ratio = _ROOT_HALF_PI * special.erfcx(low / -math.sqrt(2))  # This is Phi / phi.
    inverse = 1 / np.maximum(low * low, 1.0)
    tail = np.where(low > -_FAR, 1 + low * ratio, inverse * (1 - 3 * inverse))
    log_phi = -z * z / 2 - _LOG_ROOT_2_PI
    # Above 0 it is the line `z` plus the same tail.
    phi, above = np.exp(log_phi), z > 0
    whole = np.where(above, z + phi * tail, tail)
    value = np.log(whole * std) + np.where(above, 0.0, log_phi)
    scale = whole * std
    return value, -np.where(above, 1 - phi * ratio, ratio) / scale, np.where(above, phi, 1) / scale


def log_approach(end: Floats, mean: Floats, std: Floats) -> ValueAndGradient:
    """Return the log of `E max(end - |y|, 0)`: the improvement in a distance from 0.

    It is the second difference of `E max(e - y, 0)` over `e = -end, 0, end`. For a narrow window,
    it is `end^2` times the density at 0.
    """
    end = np.maximum(end, _NARROWEST * std)
    wide = np.maximum(end, _NARROW * std)
    high, middle, low = (log_improvement(k * wide, np.abs(mean), std) for k in (1, 0, -1))
    value, by_mean, by_std = log_difference(
        log_difference(high, middle), log_difference(middle, low)
    )
    return value + 2 * np.log(end / wide), np.sign(mean) * by_mean, by_std


def log_gain(end: Floats, mean: Floats, std: Floats, folded: NDArray[np.bool_]) -> ValueAndGradient:
    """Return `log_improvement`, but `log_approach` in the rows that are `folded`."""
    parts = log_improvement(end, mean, std)
    if folded.any():
        others = log_approach(end[folded], mean[folded], std[folded])
        for part, other in zip(parts, others, strict=True):
            part[folded] = other
    return parts


def log_below(end: Floats, mean: Floats, std: Floats) -> ValueAndGradient:
    """Return the log of `P(y < end)`."""
    z = np.clip((end - mean) / std, -_FURTHEST, _FURTHEST)
    hazard = 1 / (_ROOT_HALF_PI * std * special.erfcx(np.minimum(z, 30.0) / -math.sqrt(2)))
    hazard = np.where(z < 30.0, hazard, 0.0)
    return special.log_ndtr(z), -hazard, -hazard * z


def log_between(low: Floats, high: Floats, mean: Floats, std: Floats) -> ValueAndGradient:
    """Return the log of `P(low < y < high)`, computed from whichever tail is the smaller."""
    sign = np.where(mean - low < high - mean, -1.0, 1.0)
    near, far = np.where(sign > 0, high, -low), np.where(sign > 0, low, -high)
    value, by_mean, by_std = log_difference(
        log_below(near, sign * mean, std), log_below(far, sign * mean, std)
    )
    return value, sign * by_mean, by_std


def log_difference(larger: ValueAndGradient, smaller: ValueAndGradient) -> ValueAndGradient:
    """Return the log of `exp(larger) - exp(smaller)`."""
    gap = np.minimum(smaller[0] - larger[0], -1e-12)
    left, share = -np.expm1(gap), np.exp(gap)
    by_mean, by_std = ((larger[i] - share * smaller[i]) / left for i in (1, 2))
    return larger[0] + np.log(left), by_mean, by_std
