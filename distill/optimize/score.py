"""The function of a point that the search maximises: an acquisition function and its factors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from distill.backends.numpy_ops import NUMPY, blocks
from distill.backends.ops import Floats
from distill.optimize.acquisition import Acquisition, noise_discount
from distill.optimize.failures import Success
from distill.optimize.surrogate import Surrogate

# This maps the log probability that a run succeeds to a term of the score, and that term's slope.
Caution: TypeAlias = Callable[[Floats], tuple[Floats, Floats | float]]

_LEAST_STD = 1e-12  # A std counts as at least this share of its output's scale.
_ARRAYS_OF_AN_ACQUISITION = 32  # An acquisition function holds about this many N x k arrays.


@dataclass(frozen=True, eq=False)
class Score:
    """An `acquisition` function of the `surrogate`, on transformed points.

    Attributes:
        discounts_noise: whether it includes the `noise_discount` at each point.
        success, caution: if runs have failed, where they succeed, and what that adds to the score.
    """

    surrogate: Surrogate
    acquisition: Acquisition
    success: Success | None = None
    caution: Caution = lambda log_probability: (log_probability, 1.0)
    discounts_noise: bool = False

    def __call__(self, z: Floats) -> Floats:
        """Return each point's score, in blocks, so that memory does not grow with `z`."""
        objectives, parts = self.surrogate.objectives, []
        for rows in blocks(len(z), _ARRAYS_OF_AN_ACQUISITION * len(objectives.signs) + z.shape[1]):
            mean, variance = self.surrogate.moments(z[rows])
            value = self.acquisition(mean, std := self._std(variance))[0]
            if self.discounts_noise:
                noise = objectives.likelihoods.noise_at(NUMPY, z[rows])[:, objectives.columns]
                value = value + noise_discount(std[:, objectives.columns], noise)[0]
            if self.success:
                value = value + self.caution(self.success.log_probability(z[rows]))[0]
            parts.append(value)
        return np.nan_to_num(np.concatenate(parts), nan=-np.inf, neginf=-np.inf)

    def with_gradient(self, z: Floats) -> tuple[Floats, Floats]:
        """Return each point's score, and its gradient by the point."""
        objectives = self.surrogate.objectives
        mean, variance, of_mean, of_variance = self.surrogate.moments(z, gradient=True)
        value, by_mean, by_std = self.acquisition(mean, std := self._std(variance))
        gradient = np.zeros(z.shape)
        if self.discounts_noise:
            columns, by_std = objectives.columns, by_std.copy()
            noise = objectives.likelihoods.noise_at(NUMPY, z)[:, columns]
            discount, of_std, of_noise = noise_discount(std[:, columns], noise)
            value = value + discount
            by_std[:, columns] += of_std
            for k, j in enumerate(columns):
                if profile := objectives.likelihoods[j].noise_profile:
                    gradient += (of_noise * noise)[:, [k]] * profile.log_gradient(z)
        if self.success:
            log_probability, of_success = self.success.with_gradient(z)
            term, slope = self.caution(log_probability)
            value, gradient = value + term, gradient + (slope * of_success.T).T
        through = by_mean[:, None] @ of_mean + (by_std / (2 * std))[:, None] @ of_variance
        return value, gradient + through[:, 0]

    def _std(self, variance: Floats) -> Floats:
        return np.maximum(np.sqrt(variance), _LEAST_STD * self.surrogate.objectives.scales)
