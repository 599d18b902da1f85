"""A model's answer."""

from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.errors import InvalidInput
from distill.likelihoods.outputs import Likelihoods
from distill.records import brief


@dataclass(slots=True, eq=False)
class Prediction:
    """The answers for N points, d inputs and p outputs, in the user's units.

    Any batch dimensions of the points come before these shapes.

    Attributes:
        mean: N x p.
        variance: N x p, of the function without noise. It is None if it was not asked for.
        noise_variance: N x p, what a new measurement adds to `variance`.
        in_domain: N, whether each point lies where the model's fidelity was measured.
        mean_gradient, variance_gradient: N x p x d, if they were asked for.
        covariance: p x N x N, without noise, if it was asked for.
    """

    mean: Floats
    variance: Floats | Any
    noise_variance: Floats
    in_domain: NDArray[np.bool_]
    mean_gradient: Floats | None = None
    variance_gradient: Floats | None = None
    covariance: Floats | None = None
    # This is None if every output is Gaussian.
    _likelihoods: Likelihoods | None = field(default=None, repr=False, kw_only=True)

    @property
    def std(self) -> Floats | Any:
        """The root of `variance`, N x p, or None if that is None."""
        return None if self.variance is None else np.sqrt(self.variance)

    def quantile(self, probability: float) -> Floats:
        """Return a quantile of the function without noise, N x p. A `log` output's is positive."""
        if not (isinstance(probability, Real) and 0 < probability < 1):
            raise InvalidInput(
                f"quantile: expected a number between 0 and 1, got {brief(probability)}"
            )
        if self.variance is None:
            raise InvalidInput("quantile: needs the variance, so `variance` cannot be false")
        z = special.ndtri(probability)
        if self._likelihoods is None:
            return np.asarray(self.mean + z * self.std)
        mean, variance = self._likelihoods.latent_moments(self.mean, self.variance)
        with np.errstate(invalid="ignore"):  # A moment that has overflowed gives NaN.
            return np.asarray(self._likelihoods.inverse_link(NUMPY, mean + z * np.sqrt(variance)))
