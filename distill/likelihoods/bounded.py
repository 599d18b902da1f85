"""The censored Gaussian likelihood, or Tobit model, for an output that cannot leave its bounds."""

import math
from typing import Literal, NamedTuple

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops, Tensor
from distill.errors import InvalidInput
from distill.likelihoods import normal
from distill.likelihoods.base import Likelihood, MomentDerivatives

_OPEN = 1e38  # This stands for an open end, and float32 still holds it.
_FAR = 8.0  # Beyond this many stds, a Gaussian's mass is under float64's rounding.
_LEAST_SHARE = 1e-12  # The output's variance is at least this share of the latent one.
_LEAST_VARIANCE = 1e-300  # This keeps a distance in stds defined where the variance is 0.


class _Clipped(NamedTuple):
    """A standard normal value that is clipped to the interval from `a` to `b`."""

    a: Tensor
    b: Tensor
    density_a: Tensor
    density_b: Tensor
    inside: Tensor  # This is the probability of not being clipped.
    mean: Tensor
    variance: Tensor


class Bounded(Likelihood):
    """`y = clip(f + e, low, high)`. A measurement on a bound is censored."""

    type: Literal["bounded"] = "bounded"
    low: float | None = None
    high: float | None = None

    is_censored = True

    def require_possible(self, y: Floats, field: str) -> None:
        if len(rows := np.flatnonzero(np.isneginf(self.log_jacobian(y)))):
            raise InvalidInput(
                f"{field}[{rows[0]}]: {y.flat[rows[0]]:.10g} is outside the output's bounds "
                f"{[self.low, self.high]}. Correct it, give it as the bound if only noise took it "
                "beyond, or widen the bounds"
            )

    def link(self, xp: Ops, value: Tensor) -> Tensor:
        return value

    def inverse_link(self, xp: Ops, f: Tensor) -> Tensor:
        low, high = map(xp.constant, self._ends)
        return xp.minimum(xp.maximum(f, low), high)

    def censoring(self, y: Floats) -> Floats:
        low, high = self._ends
        return np.where(y >= high, 1.0, np.where(y <= low, -1.0, 0.0))

    def log_jacobian(self, y: Floats) -> Floats:
        low, high = self._ends
        return np.where((y < low) | (y > high), -np.inf, 0.0)

    def moments(self, xp: Ops, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        std, z = self._standardised(xp, mean, variance)
        # The clipped mean is corrected, since the limits a and b are themselves cut off far away.
        correction = z.mean - xp.minimum(xp.maximum(z.a, 0.0), z.b)
        value = self.inverse_link(xp, self.inverse_link(xp, mean) + std * correction)
        return value, variance * xp.maximum(z.variance, _LEAST_SHARE)

    def moment_derivatives(self, xp: Ops, mean: Tensor, variance: Tensor) -> MomentDerivatives:
        std, z = self._standardised(xp, mean, variance)
        at_ends = (z.a - z.mean) * z.density_a - (z.b - z.mean) * z.density_b
        return MomentDerivatives(
            mean_by_mean=z.inside,
            mean_by_variance=(z.density_a - z.density_b) / (2 * std),
            variance_by_mean=2 * std * (z.density_a - z.density_b - z.mean * z.inside),
            variance_by_variance=z.inside + at_ends,
        )

    def added_variance(self, xp: Ops, mean: Tensor, variance: Tensor, noise: Tensor) -> Tensor:
        noisy, own = (self.moments(xp, mean, v)[1] for v in (variance + noise, variance))
        return xp.maximum(noisy - own, 0.0)

    def correlation(self, mean: Floats, variance: Floats, latent: Floats) -> Floats:
        z = self._standardised(NUMPY, mean, variance)[1]
        pairs = zip(normal.hermite_functions(z.a), normal.hermite_functions(z.b), strict=True)
        higher = [(a - b) / math.sqrt((k + 1) * (k + 2)) for k, (a, b) in enumerate(pairs)]
        return normal.correlation_under_link([z.inside, *higher], latent)

    @property
    def _ends(self) -> tuple[Floats, Floats]:
        low, high = np.array(self.low, np.float64), np.array(self.high, np.float64)
        return np.nan_to_num(low, nan=-_OPEN), np.nan_to_num(high, nan=_OPEN)

    def _standardised(self, xp: Ops, mean: Tensor, variance: Tensor) -> tuple[Tensor, _Clipped]:
        std = xp.sqrt(xp.maximum(variance, _LEAST_VARIANCE))
        a, b = (
            xp.minimum(xp.maximum((xp.constant(end) - mean) / std, -_FAR), _FAR)
            for end in self._ends
        )
        below, above = normal.cdf(xp, a), normal.cdf(xp, -1 * b)
        at_a, at_b = normal.density(xp, a), normal.density(xp, b)
        inside = xp.maximum(1 - below - above, 0.0)
        first = a * below + b * above + at_a - at_b
        # The moments are taken about `first`, so that nothing cancels where it is far from 0.
        left, right = a - first, b - first
        second = left * left * below + right * right * above + (1 + first * first) * inside
        second = second + (left - first) * at_a - (right - first) * at_b
        return std, _Clipped(a, b, at_a, at_b, inside, first, second)
