"""The Gaussian likelihood."""

from typing import Literal

from distill.backends.ops import Floats, Ops, Tensor
from distill.likelihoods.base import Likelihood, MomentDerivatives


class Gaussian(Likelihood):
    """`y = f + e`, with `e ~ N(0, noise_variance)`."""

    type: Literal["gaussian"] = "gaussian"

    is_identity = True

    def require_possible(self, y: Floats, field: str) -> None:
        """Accept every number."""

    def link(self, xp: Ops, value: Tensor) -> Tensor:
        return value

    def inverse_link(self, xp: Ops, f: Tensor) -> Tensor:
        return f

    def moments(self, xp: Ops, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        return mean, variance

    def moment_derivatives(self, xp: Ops, mean: Tensor, variance: Tensor) -> MomentDerivatives:
        zero = 0.0 * mean
        return MomentDerivatives(
            mean_by_mean=zero + 1.0,
            mean_by_variance=zero,
            variance_by_mean=zero,
            variance_by_variance=zero + 1.0,
        )

    def added_variance(self, xp: Ops, mean: Tensor, variance: Tensor, noise: Tensor) -> Tensor:
        return noise

    def correlation(self, mean: Floats, variance: Floats, latent: Floats) -> Floats:
        return latent
