"""A model's answer."""

from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from distill.backends.ops import Floats
from distill.errors import InvalidInput
from distill.posterior.units import as_gaussian
from distill.records import brief


@dataclass(slots=True, eq=False)
class Prediction:
    """For N points, d inputs and p outputs, in the user's units, after any batch dimensions."""

    mean: Floats  # N x p
    # N x p, latent: a new measurement's is variance + noise_variance. None if not asked for.
    variance: Floats | Any
    noise_variance: Floats  # N x p
    in_domain: NDArray[np.bool_]  # N
    mean_gradient: Floats | None = None  # N x p x d
    variance_gradient: Floats | None = None  # N x p x d
    covariance: Floats | None = None  # p x N x N, latent
    _logs: NDArray[np.bool_] | None = field(default=None, repr=False, kw_only=True)  # p

    @property
    def std(self) -> Floats | Any:
        """The latent standard deviation, N x p; None if the variance is."""
        return None if self.variance is None else np.sqrt(self.variance)

    def quantile(self, probability: float) -> Floats:
        """Of the latent function, N x p. A `log` output's is positive, like its draws."""
        if not (isinstance(probability, Real) and 0 < probability < 1):
            raise InvalidInput(
                f"quantile: expected a number between 0 and 1, got {brief(probability)}"
            )
        if self.variance is None:
            raise InvalidInput("quantile: needs the variance, so `variance` cannot be false")
        z = special.ndtri(probability)
        if self._logs is None:
            return np.asarray(self.mean + z * self.std)
        mean, variance = as_gaussian(self.mean, self.variance, self._logs)
        with np.errstate(over="ignore", invalid="ignore"):
            values = mean + z * np.sqrt(variance)
            return np.where(self._logs, np.exp(values), values)
