"""The interface of a likelihood: the distribution of a measurement, given the latent function.

Teachers and students know only the latent function f. A likelihood turns a user's measurements into
observations of f, and turns a Gaussian over f into answers in the user's units.
"""

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops, Tensor
from distill.likelihoods import noise
from distill.likelihoods.noise import NoiseProfile
from distill.records import NonNegative, Record


class MomentDerivatives(NamedTuple):
    """The partial derivatives of `Likelihood.moments` by the latent mean and variance."""

    mean_by_mean: Tensor
    mean_by_variance: Tensor
    variance_by_mean: Tensor
    variance_by_variance: Tensor


def is_as_predicted(side: Floats, error: Floats) -> NDArray[np.bool_]:
    """Mark the censored measurements whose prediction already lies beyond their limit.

    Such a measurement has no error. `side` is from `Likelihood.censoring`, and `error` is the limit
    less the latent mean.
    """
    return np.asarray(side * error < 0)


class Likelihood(Record):
    """One output's likelihood. Its value is `inverse_link(f)`, and is measured as `f + noise` is.

    Every formula works elementwise, and its `mean` and `variance` are those of f. `Likelihoods`
    applies it to k outputs of one kind at once, as N x k arrays, and each field then has k values.

    Attributes:
        noise_variance: that of a new measurement, on the latent scale and averaged over the rows.
        noise_profile: how it varies with the inputs, if it does.
        degrees_of_freedom: if given, a new measurement's latent value follows Student's t, with the
            variance that the Gaussian would have had.
        discounts_surprises: whether a surprising observation is set aside until it is repeated.
        is_identity: whether f is the output's value itself, so that no conversion is needed.
        is_censored: whether some measurements say only that the latent value is beyond a limit.
        variance_weight: the c for which the output's mean rises with `mean + c variance`.
    """

    noise_variance: NonNegative = 0.0
    noise_profile: NoiseProfile | None = None
    degrees_of_freedom: float | None = Field(None, gt=2)
    discounts_surprises: bool = False

    is_identity: ClassVar[bool] = False
    is_censored: ClassVar[bool] = False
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
    def moments(self, xp: Ops, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and the variance of `inverse_link(f)`, for `f ~ N(mean, variance)`."""

    @abstractmethod
    def moment_derivatives(self, xp: Ops, mean: Tensor, variance: Tensor) -> MomentDerivatives:
        """Return the Jacobian of `moments`."""

    @abstractmethod
    def added_variance(self, xp: Ops, mean: Tensor, variance: Tensor, noise: Tensor) -> Tensor:
        """Return what a measurement with this latent `noise` adds to the output's variance."""

    @abstractmethod
    def correlation(self, mean: Floats, variance: Floats, latent: Floats) -> Floats:
        """Return the output's correlations, B x N x N, from the `latent` ones and B x N moments."""

    def latent_value(self, y: Floats) -> Floats:
        """Return `f + noise` for a measurement, or its limit if the measurement is censored."""
        return np.asarray(self.link(NUMPY, y))

    def measured_value(self, latent: Floats) -> Floats:
        """Return the measurement that this value of `f + noise` gives."""
        return np.asarray(self.inverse_link(NUMPY, latent))

    def censoring(self, y: Floats) -> Floats:
        """Return 1 where `f + noise` is only known to be above `latent_value`, and -1 if below."""
        return np.zeros(y.shape)

    def latent_noise(self, xp: Ops, y: Tensor, noise: Tensor) -> Tensor:
        """Return the noise variance of `latent_value(y)`, given that of the measurement `y`."""
        return noise

    def measurement_noise(self, y: Floats, latent_noise: Floats) -> Floats:
        """Undo `latent_noise`."""
        return latent_noise

    def log_jacobian(self, y: Floats) -> Floats:
        """Return the log of the slope of `latent_value`, or minus infinity for an impossible y."""
        return np.zeros(y.shape)

    def noise_at(self, x: Floats) -> Floats:
        """Return a new measurement's latent noise variance at transformed points."""
        profile = self.noise_profile
        return self.noise_variance * (profile.at(x) if profile else np.ones(len(x)))

    def log_density(self, y: Floats, mean: Floats, total: Floats) -> Floats:
        """Return the log density of measurements, or for a censored one its log probability.

        `total` is the latent variance plus the noise variance.
        """
        dof, side = self.degrees_of_freedom, self.censoring(y)
        with np.errstate(all="ignore"):
            error, jacobian = self.latent_value(y) - mean, self.log_jacobian(y)
            density = noise.log_density(error, total, dof)
            if self.is_censored:
                beyond = noise.log_cdf(-side * error / np.sqrt(total), dof)
                density = np.where(side != 0, beyond, density)
        return np.where(np.isneginf(jacobian), -np.inf, density + jacobian)

    def summary(self) -> dict[str, Any]:
        """Return, as JSON, the fields that turn latent moments into a distribution."""
        return self.model_dump(exclude={"noise_variance", "noise_profile", "discounts_surprises"})
