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

    Attributes:
        chosen: whether the fit chose the logarithm. The user then never promised positive values,
            so another is kept, and stands for nothing until a refit drops the logarithm.
    """

    type: Literal["log_normal"] = "log_normal"
    chosen: bool = False

    variance_weight = 0.5

    def require_possible(self, y: Floats, field: str) -> None:
        if not self.chosen:
            require_positive(y, field)

    def link(self, xp: Ops, value: Tensor) -> Tensor:
        return xp.log(value)

    def latent_value(self, y: Floats) -> Floats:
        return np.asarray(np.log(np.where(y > 0, y, np.nan)))

    def log_jacobian(self, y: Floats) -> Floats:
        return np.where(y <= 0, -np.inf, -self.latent_value(y))

    def inverse_link(self, xp: Ops, f: Tensor) -> Tensor:
        return xp.exp(f)

    def latent_noise(self, xp: Ops, y: Tensor, noise: Tensor) -> Tensor:
        """Return `log(1 + noise / y^2)`, in a form in which `y^2` cannot overflow."""
        return xp.softplus(xp.log(noise) - 2 * xp.log(y))

    def measurement_noise(self, y: Floats, latent_noise: Floats) -> Floats:
        return np.asarray(y * y * np.expm1(latent_noise))

    def moments(self, xp: Ops, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        m = xp.exp(mean + 0.5 * variance)
        return m, m * m * _expm1(xp, variance)

    def moment_derivatives(self, xp: Ops, mean: Tensor, variance: Tensor) -> MomentDerivatives:
        m, spread = self.moments(xp, mean, variance)
        return MomentDerivatives(
            mean_by_mean=m,
            mean_by_variance=0.5 * m,
            variance_by_mean=2 * spread,
            variance_by_variance=2 * spread + m * m,
        )

    def added_variance(self, xp: Ops, mean: Tensor, variance: Tensor, noise: Tensor) -> Tensor:
        m, spread = self.moments(xp, mean, variance)
        return spread * _expm1(xp, 2 * noise) + m * m * (xp.exp(noise) * _expm1(xp, noise))

    def correlation(self, mean: Floats, variance: Floats, latent: Floats) -> Floats:
        std = np.sqrt(variance)
        spread = np.sqrt(np.expm1(np.where(variance > 0, variance, np.inf)))
        covariance = np.expm1(latent * std[:, :, None] * std[:, None, :])
        return np.asarray(covariance / spread[:, :, None] / spread[:, None, :])


def _expm1(xp: Ops, v: Tensor) -> Tensor:
    """Return `exp(v) - 1` in a form that stays exact for a small v. Graphs have no expm1."""
    return xp.tanh(0.5 * v) * (xp.exp(v) + 1.0)
