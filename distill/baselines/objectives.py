"""The gradients of the paper's losses, in closed form. The tests hold them to autograd's.

With `M`, `Lambda`, `mu` and `Sigma` a regression's moments, prior precision, mean and covariance,
`e = [mu, -1]` makes `e' M e` the squared residuals over the noise variance `s`.
"""

import numpy as np

from distill.backends.ops import Floats
from distill.baselines.embedded import Embedded
from distill.baselines.regression import Regression


class Gradient:
    """A loss's derivatives, each with the other arguments held fixed. Each method adds a term."""

    def __init__(self, regression: Regression) -> None:
        self._regression = regression
        self._e = np.append(regression.mean, -1.0)
        self.moments = np.zeros_like(regression.moments)
        self.precision = np.zeros_like(regression.precision)
        self.log_noise = 0.0

    def add_marginal_likelihood(self, rows: int) -> None:
        """Of `(e' M e + mu' Lambda mu - log |Sigma| - log |Lambda| + n log s) / 2`.

        `mu` minimises the first two terms, so nothing comes back through it.
        """
        r = self._regression
        self.moments += np.outer(self._e / 2, self._e)
        self.moments[:-1, :-1] += r.covariance / 2
        self.precision += (r.mean**2 + r.covariance.diagonal() - 1 / r.precision) / 2
        self.log_noise += rows / 2

    def add_expected_likelihood(self, rows: int) -> None:
        """Of `(e' M e + m - trace(Lambda Sigma) + n log s) / 2n`: a mean, as the KL is."""
        r, half = self._regression, 1 / (2 * rows)
        self.moments += np.outer(half * self._e, self._e)
        self.precision -= half * r.covariance.diagonal()
        self.log_noise += 0.5
        by_inverse = (half * r.precision * r.covariance) @ r.covariance
        self._through_posterior(r.covariance @ (-r.precision * r.mean / rows), by_inverse)

    def add_kl(self, features: Floats, noise: float, prior: Embedded) -> Floats:
        """Of the mean KL from the noisy predictive to `prior`, at s points with m x s `features`.

        Returns the derivative by those features.
        """
        r, count = self._regression, len(prior)
        solved = r.covariance @ features
        variance = noise + np.einsum("ij,ij->j", solved, features)
        by_mean = (r.mean @ features - prior.y) / (count * prior.variance)
        by_variance = (1 / prior.variance - 1 / variance) / (2 * count)
        weighted = solved * by_variance
        self.log_noise += noise * by_variance.sum()
        self._through_posterior(solved @ by_mean, -(weighted @ solved.T))
        return np.asarray(np.outer(r.mean, by_mean) + 2 * weighted)

    def _through_posterior(self, solved_by_mean: Floats, by_inverse: Floats) -> None:
        """From `Sigma` times the derivative by `mu`, and the one by `Sigma^-1` at a fixed `mu`."""
        self.moments[:-1] -= np.outer(solved_by_mean, self._e)
        self.moments[:-1, :-1] += by_inverse
        self.precision += by_inverse.diagonal() - solved_by_mean * self._regression.mean
