"""The standard normal distribution in the array operations that every back end has."""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy import special

from distill.backends.ops import Floats, Ops, Tensor

_DEGREE = 20  # A polynomial of this degree gives the tail to about 14 digits.
_KNEE = 4.0  # The polynomial's variable is 0 at this many stds.
HERMITE_TERMS = 24  # A link's further terms change a correlation by under about a percent.


def density(xp: Ops, z: Tensor) -> Tensor:
    return xp.exp(-0.5 * (z * z)) / math.sqrt(2 * math.pi)


def cdf(xp: Ops, z: Tensor) -> Tensor:
    """Return `Phi(z)`. Not every runtime has `erf` in float64, so the tail is a polynomial.

    With `t = 1 / (1 + |z| / 4)`, the tail `Phi(-|z|)` is `exp(-z^2 / 2) t p(2 t - 1)`.
    """
    is_upper = xp.equal(xp.maximum(z, 0.0), z)
    t = 1 / (1 + z * (2 * is_upper - 1) / _KNEE)
    u, (total, *lower) = 2 * t - 1, _coefficients()
    for coefficient in lower:
        total = total * u + coefficient
    tail = xp.exp(-0.5 * (z * z)) * t * total
    return tail + is_upper * (1 - 2 * tail)


def hermite_functions(z: Floats) -> Iterator[Floats]:
    """Yield `phi(z) He_k(z) / sqrt(k!)` for k from 0, with `He` the probabilists' polynomials."""
    previous, current = np.zeros(z.shape), np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
    for k in range(HERMITE_TERMS):
        yield current
        previous, current = current, (z * current - math.sqrt(k) * previous) / math.sqrt(k + 1)


def correlation_under_link(coefficients: list[Floats], latent: Floats) -> Floats:
    """Return the correlations of a link's values, B x N x N, by Mehler's formula.

    Args:
        coefficients: B x N each, the link's weights on the orthonormal Hermite polynomials of the
            standardised latent value, from degree 1.
        latent: the latent correlations.
    """
    size = np.sqrt(sum(one * one for one in coefficients))
    total = np.zeros(latent.shape)
    for one in reversed(coefficients):
        unit = one / np.where(size > 0, size, np.inf)
        total = (total + unit[:, :, None] * unit[:, None, :]) * latent
    return total


@cache
def _coefficients() -> list[float]:
    """Return the coefficients of the polynomial in `cdf`, the highest first."""

    def scaled_tail(u: Floats) -> Floats:
        t = (u + 1) / 2
        return np.asarray(special.erfcx(_KNEE * (1 / t - 1) / math.sqrt(2)) / (2 * t))

    series = Chebyshev.interpolate(scaled_tail, _DEGREE).convert(kind=Polynomial)
    return list(series.coef[::-1].tolist())
