"""The Bernoulli likelihood with a probit link, for a pass/fail output."""

import math
from typing import Literal

import numpy as np
from scipy import special

from distill.backends.ops import Floats, Ops, Tensor
from distill.data.numbers import require_binary
from distill.likelihoods import normal
from distill.likelihoods.base import Likelihood, MomentDerivatives
from distill.records import NonNegative

_NODES = 12  # Gauss-Legendre quadrature of this order gives the variance to about six digits.


class Bernoulli(Likelihood):
    """`y = [f + e > 0]`, with `e ~ N(0, 1)`. The output's value is the probability `Phi(f)`.

    For `f ~ N(mu, v)`, let `h = mu / sqrt(1 + v)` and `a = 1 / sqrt(1 + 2 v)`. Then `Phi(f)` has
    the mean `Phi(h)`. Its variance is a difference of two of Owen's T functions:

        1 / pi  integral from a to 1 of  exp(-h^2 (1 + t^2) / 2) / (1 + t^2) dt
    """

    type: Literal["bernoulli"] = "bernoulli"
    noise_variance: NonNegative = 1.0

    is_censored = True

    def require_possible(self, y: Floats, field: str) -> None:
        require_binary(y, field)

    def link(self, xp: Ops, value: Tensor) -> Tensor:
        return xp.constant(special.ndtri(xp.numpy(value)))

    def inverse_link(self, xp: Ops, f: Tensor) -> Tensor:
        return normal.cdf(xp, f)

    def latent_value(self, y: Floats) -> Floats:
        return 0.0 * y

    def measured_value(self, latent: Floats) -> Floats:
        return np.where(latent > 0, 1.0, 0.0)

    def censoring(self, y: Floats) -> Floats:
        return np.where(y > 0, 1.0, -1.0)

    def latent_noise(self, xp: Ops, y: Tensor, noise: Tensor) -> Tensor:
        """Return 1 whatever was stated, since that noise is what defines the latent scale."""
        return 0.0 * y + 1.0

    def measurement_noise(self, y: Floats, latent_noise: Floats) -> Floats:
        return np.zeros(y.shape)

    def log_jacobian(self, y: Floats) -> Floats:
        return np.where((y == 0) | (y == 1) | np.isnan(y), 0.0 * y, -np.inf)

    def moments(self, xp: Ops, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        h, a = mean / xp.sqrt(1 + variance), 1 / xp.sqrt(1 + 2 * variance)
        length = 2 * variance * a * a / (1 + a)  # This is 1 - a, without its cancellation.
        exponent, total = -0.5 * (h * h), 0.0
        for node, weight in np.transpose(special.roots_sh_legendre(_NODES)).tolist():
            t = a + node * length
            total = total + weight / math.pi * xp.exp(exponent * (1 + t * t)) / (1 + t * t)
        return normal.cdf(xp, h), length * total

    def moment_derivatives(self, xp: Ops, mean: Tensor, variance: Tensor) -> MomentDerivatives:
        root, a = xp.sqrt(1 + variance), 1 / xp.sqrt(1 + 2 * variance)
        h = mean / root
        slope, h_by_variance = normal.density(xp, h), -0.5 * h / (1 + variance)
        by_h = -2 * slope * (normal.cdf(xp, h) - normal.cdf(xp, a * h))
        through_a = 2 * a * a * a * slope * normal.density(xp, a * h) / (1 + a * a)
        return MomentDerivatives(
            mean_by_mean=slope / root,
            mean_by_variance=slope * h_by_variance,
            variance_by_mean=by_h / root,
            variance_by_variance=by_h * h_by_variance + through_a,
        )

    def added_variance(self, xp: Ops, mean: Tensor, variance: Tensor, noise: Tensor) -> Tensor:
        probability, spread = self.moments(xp, mean, variance)
        return xp.maximum(probability * (1 - probability) - spread, 0.0)

    def correlation(self, mean: Floats, variance: Floats, latent: Floats) -> Floats:
        share = np.sqrt(variance / (1 + variance))
        terms = enumerate(normal.hermite_functions(-mean / np.sqrt(1 + variance)), 1)
        coefficients = [share**k * term / math.sqrt(k) for k, term in terms]
        return normal.correlation_under_link(coefficients, latent)
