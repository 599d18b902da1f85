"""The terms of the paper's losses, without the constants that nothing learned can change.

The symbols are those of `Regression`, and `s` is its noise variance.
"""

import torch

from distill.baselines.embedded import Embedded
from distill.baselines.regression import Regression


def marginal_likelihood_loss(r: Regression) -> torch.Tensor:
    """Minus the log marginal likelihood of the n rows, the paper's equation 13:

    -log N(y | 0, Phi Lambda^-1 Phi' + N) = (misfit - log|Sigma| - log|Lambda| + n log s) / 2
    """
    log_covariance = 2 * r.factor.diagonal().log().sum()
    return (r.misfit - log_covariance - r.log_precision.sum() + r.rows * r.log_noise) / 2


def expected_likelihood_loss(r: Regression) -> torch.Tensor:
    """Minus the expected log-likelihood in the paper's equation 3, a row's mean as the KL is:

        -E log N(y | Phi w, N) / n = (misfit - E w' Lambda w + n log s) / 2n

    for `w ~ N(mu, Sigma)`. It follows from `Phi' N^-1 Phi = Sigma^-1 - Lambda`.
    """
    penalty = r.precision @ (r.mean * r.mean + (r.factor * r.factor).sum(dim=1))
    return ((r.misfit - penalty) / r.rows + r.log_noise) / 2


def functional_kl(r: Regression, features: torch.Tensor, prior: Embedded) -> torch.Tensor:
    """The paper's equation 4: the mean, over the points with these `features`, of

        KL(N(a, v + s) || N(b, t)) = ((a - b)^2 / t + (v + s) / t - 1 - log((v + s) / t)) / 2

    where `a` and `v` are the latent mean and variance, and `b` and `t` are the `prior`'s.
    """
    mean, variance = r.predict(features)
    noisy, error = variance + r.noise, mean - torch.from_numpy(prior.y)
    return ((error * error + noisy) / torch.from_numpy(prior.variance) - noisy.log()).mean() / 2
