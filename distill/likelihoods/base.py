"""The interface of a likelihood: the distribution of a measurement, given the latent function.

Teachers and students know only the latent function f. A likelihood turns a user's measurements into
Gaussian observations of f, and turns a Gaussian over f into answers in the user's units.
"""

from abc import abstractmethod
from typing import ClassVar, NamedTuple

from distill.backends.ops import Floats, Ops, Tensor
from distill.records import NonNegative, Record


class MomentDerivatives(NamedTuple):
    """The partial derivatives of `Likelihood.moments` by the latent mean and variance."""

    mean_by_mean: Tensor
    mean_by_variance: Tensor
    variance_by_mean: Tensor
    variance_by_variance: Tensor


class Likelihood(Record):
    """One output's likelihood. The output's noise-free value is `inverse_link(f)`.

    Every formula works elementwise. `Likelihoods` applies it to k outputs of one kind at once, as
    N x k arrays, and each field then holds k values.

    Attributes:
        noise_variance: the noise variance of a new measurement, on the latent scale.
        is_identity: whether f is the output's value itself, so that no conversion is needed.
        variance_weight: the c for which the output's mean is `inverse_link(mean + c variance)`.
    """

    noise_variance: NonNegative = 0.0

    is_identity: ClassVar[bool] = False
    variance_weight: ClassVar[float] = 0.0

    @abstractmethod
    def require_possible(self, y: Floats, field: str) -> None:
        """Raise if a measurement could not come from this likelihood. NaN is not measured."""

    @abstractmethod
    def link(self, xp: Ops, value: Tensor) -> Tensor:
        """Return the latent value at which the output has this value."""

    @abstractmethod
    def inverse_link(self, xp: Ops, f: Tensor) -> Tensor:
        """Return the output's value for a latent value. It rises with f, so it maps quantiles."""

    @abstractmethod
    def latent_noise(self, xp: Ops, y: Tensor, noise: Tensor) -> Tensor:
        """Return the noise variance of `link(y)`, given that of the measurement `y`."""

    @abstractmethod
    def measurement_noise(self, y: Floats, latent_noise: Floats) -> Floats:
        """Undo `latent_noise`."""

    @abstractmethod
    def moments(self, xp: Ops, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and the variance of `inverse_link(f)`, for `f ~ N(mean, variance)`."""

    @abstractmethod
    def moment_derivatives(self, xp: Ops, mean: Tensor, variance: Tensor) -> MomentDerivatives:
        """Return the Jacobian of `moments`."""

    @abstractmethod
    def latent_moments(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """Undo `moments`."""

    @abstractmethod
    def added_variance(self, mean: Floats, variance: Floats) -> Floats:
        """Return what a new measurement's noise adds to the variance that `moments` gave."""

    @abstractmethod
    def covariance(self, mean: Floats, latent_covariance: Floats) -> Floats:
        """Return the output's covariance, B x N x N, given its means from `moments`, B x N."""
