"""A model's answer."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.data.numbers import floats
from distill.errors import InvalidInput
from distill.likelihoods import noise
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
    # These are the latent mean, variance and noise variance, if they differ from those above.
    _latent: Sequence[Floats] | None = field(default=None, repr=False, kw_only=True)
    # Over an uncertain input, the moments do not determine the distribution.
    _over_inputs: bool = field(default=False, repr=False, kw_only=True)

    @property
    def std(self) -> Floats | Any:
        """The root of `variance`, N x p, or None if that is None."""
        return None if self.variance is None else np.sqrt(self.variance)

    def quantile(self, probability: float, *, noisy: bool = False) -> Floats:
        """Return a quantile, N x p: of the function, or if `noisy`, of a new measurement.

        It respects an output's logarithm, its bounds, and for a measurement any heavy tails.
        """
        if not (isinstance(probability, Real) and 0 < probability < 1):
            raise InvalidInput(
                f"quantile: expected a number between 0 and 1, got {brief(probability)}"
            )
        mean, variance, noise_variance = self._latent_moments("quantile")
        std = np.sqrt(variance + noise_variance if noisy else variance)
        if (likelihoods := self._likelihoods) is None:
            return np.asarray(mean + noise.quantile(probability, None) * std)
        if not noisy:
            latent = mean + noise.quantile(probability, None) * std
            return np.asarray(likelihoods.inverse_link(NUMPY, latent))
        latent = mean + std * [
            noise.quantile(probability, one.degrees_of_freedom) for one in likelihoods
        ]
        with np.errstate(over="ignore"):
            columns = [one.measured_value(latent[..., j]) for j, one in enumerate(likelihoods)]
        return np.stack(columns, axis=-1)

    def log_likelihood(self, y: Any) -> Floats:
        """Return the log density of new measurements `y`, N x p, in the user's units.

        For a pass or a fail, or a value on an output's bound, it is the log probability. It is NaN
        where `y` is missing. With one output, `y` may be N values.
        """
        mean, variance, noise_variance = self._latent_moments("log_likelihood")
        y = floats(y, "y", gaps=True)
        if y.size == mean.size and y.ndim < mean.ndim and 1 in mean.shape[-2:]:
            y = y.reshape(mean.shape)
        if y.shape != mean.shape:
            raise InvalidInput(f"y: expected the shape {mean.shape}, as `mean` has, got {y.shape}")
        likelihoods = self._likelihoods or Likelihoods.from_flags([False] * y.shape[-1])
        total = variance + noise_variance
        columns = [
            one.log_density(y[..., j], mean[..., j], total[..., j])
            for j, one in enumerate(likelihoods)
        ]
        return np.where(np.isnan(y), np.nan, np.stack(columns, axis=-1))

    def _latent_moments(self, method: str) -> Sequence[Floats]:
        if self._over_inputs:
            raise InvalidInput(
                f"{method}: over an uncertain input, an output is not Gaussian, and only its "
                "moments are known. Draw inputs, and pass them to `sample` with `paired`"
            )
        if self.variance is None:
            raise InvalidInput(f"{method}: needs the variance, so `variance` cannot be false")
        return self._latent or (self.mean, self.variance, self.noise_variance)
