"""The log-normal likelihood, for an output whose logarithm the GP models."""

from typing import Literal

import numpy as np

from distill.backends.ops import Floats, Ops, Tensor
from distill.data.numbers import require_positive
from distill.likelihoods.base import Likelihood, MomentDerivatives


class LogNormal(Likelihood):
    """`y = exp(f + e)`, with `e ~ N(0, noise_variance)`.

    For `f ~ N(mu, v)`, `exp(f)` has the mean `m = exp(mu + v / 2)` and the variance
    `m^2 (exp(v) - 1)`. Either may rightly overflow, and is then left infinite.
    """

    type: Literal["log_normal"] = "log_normal"

    variance_weight = 0.5

    def require_possible(self, y: Floats, field: str) -> None:
        require_positive(y, field)

    def link(self, xp: Ops, value: Tensor) -> Tensor:
        return xp.log(value)

    def inverse_link(self, xp: Ops, f: Tensor) -> Tensor:
        return xp.exp(f)

    def latent_noise(self, xp: Ops, y: Tensor, noise: Tensor) -> Tensor:
        """Return `log(1 + noise / y^2)`, in a form in which `y^2` cannot overflow."""
        return xp.softplus(xp.log(noise) - 2 * xp.log(y))

    def measurement_noise(self, y: Floats, latent_noise: Floats) -> Floats:
        return np.asarray(y * y * np.expm1(latent_noise))

    def moments(self, xp: Ops, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        m = xp.exp(mean + 0.5 * variance)
        # This product equals exp(v) - 1, and stays exact for a small v. Graphs have no expm1.
        return m, m * m * (xp.tanh(0.5 * variance) * (xp.exp(variance) + 1.0))

    def moment_derivatives(self, xp: Ops, mean: Tensor, variance: Tensor) -> MomentDerivatives:
        m, spread = self.moments(xp, mean, variance)
        return MomentDerivatives(
            mean_by_mean=m,
            mean_by_variance=0.5 * m,
            variance_by_mean=2 * spread,
            variance_by_variance=2 * spread + m * m,
        )

    def latent_moments(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        m = mean.astype(np.float64)
        v = np.log1p(variance / m / m)
        return np.log(m) - v / 2, v

    def added_variance(self, mean: Floats, variance: Floats) -> Floats:
        s = self.noise_variance
        return np.asarray(variance * np.expm1(2 * s) + mean * mean * np.exp(s) * np.expm1(s))

    def covariance(self, mean: Floats, latent_covariance: Floats) -> Floats:
        return np.asarray(np.expm1(latent_covariance) * (mean[:, :, None] * mean[:, None, :]))
