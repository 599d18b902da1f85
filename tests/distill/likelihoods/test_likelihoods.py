"""Every kind of likelihood, against quadrature, finite differences and Monte Carlo."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from distill.backends.numpy_ops import NUMPY
from distill.likelihoods import noise, normal
from distill.likelihoods.bernoulli import Bernoulli
from distill.likelihoods.bounded import Bounded
from distill.likelihoods.gaussian import Gaussian
from distill.likelihoods.log_normal import LogNormal
from distill.likelihoods.outputs import Likelihoods

# Each likelihood is listed with its link, written independently.
LINKS = [
    (Gaussian(), lambda f: f),
    (LogNormal(), np.exp),
    (Bounded(low=-0.5, high=1), lambda f: np.clip(f, -0.5, 1)),
    (Bounded(low=0), lambda f: np.maximum(f, 0)),
    (Bernoulli(), special.ndtr),
]
GRID = np.linspace(-12, 12, 40_001)
WEIGHTS = stats.norm.pdf(GRID) / stats.norm.pdf(GRID).sum()


def latent(seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(3, 5)), rng.uniform(0.01, 2, (3, 5))


def mixture(seed):
    chosen = [LINKS[i] for i in np.random.default_rng(seed).integers(len(LINKS), size=5)]
    return Likelihoods(one for one, _ in chosen), [link for _, link in chosen]


def by_quadrature(link, mean, variance):
    values = link(mean[:, None] + np.sqrt(variance)[:, None] * GRID)
    first = values @ WEIGHTS
    return first, (values - first[:, None]) ** 2 @ WEIGHTS


def test_the_cdf_keeps_its_digits_far_into_the_tail():
    z = np.linspace(-30, 10, 4001)
    assert_allclose(normal.cdf(NUMPY, z), special.ndtr(z), rtol=1e-11)


@given(st.integers(0, 999))
def test_each_column_has_the_moments_of_its_own_likelihood(seed):
    (likelihoods, links), (mean, variance) = mixture(seed), latent(seed)
    ours = likelihoods.moments(NUMPY, mean, variance)
    added = likelihoods.added_variance(NUMPY, mean, variance, np.ones((3, 5)))
    for j, link in enumerate(links):
        expected = by_quadrature(link, mean[:, j], variance[:, j])
        assert_allclose(np.array(ours)[..., j], expected, rtol=1e-5, atol=1e-7)
        noisy = by_quadrature(link, mean[:, j], variance[:, j] + 1)[1]
        if isinstance(likelihoods[j], Bernoulli):
            noisy = expected[0] * (1 - expected[0])
        assert_allclose(ours[1][:, j] + added[:, j], noisy, rtol=1e-5)


@given(st.integers(0, 999))
def test_the_derivatives_are_those_of_the_moments(seed):
    likelihoods, (mean, variance), h = mixture(seed)[0], latent(seed), 1e-6
    by = likelihoods.moment_derivatives(NUMPY, mean, variance)

    def difference(of_mean, of_variance):
        up = likelihoods.moments(NUMPY, mean + of_mean, variance + of_variance)
        down = likelihoods.moments(NUMPY, mean - of_mean, variance - of_variance)
        return np.subtract(up, down) / (2 * h)

    assert_allclose([by.mean_by_mean, by.variance_by_mean], difference(h, 0), 1e-5, 1e-7)
    assert_allclose([by.mean_by_variance, by.variance_by_variance], difference(0, h), 1e-5, 1e-7)


@given(st.floats(-1e6, 1e6), st.floats(0, 1e6))
def test_a_bounded_output_stays_inside_however_far_the_latent_mean_is(mean, variance):
    value, spread = Bounded(low=0, high=100).moments(NUMPY, np.array(mean), np.array(variance))
    assert 0 <= value <= 100 and 0 <= spread <= 50**2 + 1e-6


@pytest.mark.parametrize(("likelihood", "link"), LINKS)
def test_correlations_are_those_of_draws(likelihood, link):
    mean, variance = np.array([0.2, -0.4, 0.9]), np.array([0.5, 0.8, 0.3])
    correlation = np.array([[1, 0.9, -0.5], [0.9, 1, -0.3], [-0.5, -0.3, 1]])
    covariance = correlation * np.sqrt(np.outer(variance, variance))
    draws = link(np.random.default_rng(0).multivariate_normal(mean, covariance, 200_000))
    ours = likelihood.correlation(mean[None], variance[None], correlation[None])[0]
    assert_allclose(ours, np.corrcoef(draws.T), atol=0.01)


@pytest.mark.parametrize("dof", [None, 3.0, 10.0])
@pytest.mark.parametrize("likelihood", [one for one, _ in LINKS])
def test_the_probabilities_of_all_measurements_add_up_to_1(likelihood, dof):
    likelihood = likelihood.model_copy(update={"degrees_of_freedom": dof})

    def density(y):
        return np.exp(likelihood.log_density(np.array([y], float), 0.3, 0.7)).item()

    low, high = likelihood.inverse_link(NUMPY, np.array([-np.inf, np.inf]))
    total = sum(density(end) for end in (low, high) if likelihood.is_censored and abs(end) < 1e9)
    if isinstance(likelihood, LogNormal):
        total = integrate.quad(lambda f: density(np.exp(f)) * np.exp(f), -50, 50)[0]
    elif not isinstance(likelihood, Bernoulli):
        total += integrate.quad(density, low, high if high < 1e9 else np.inf)[0]
    assert total == pytest.approx(1, abs=1e-3)


def test_heavy_tails_are_students_t_with_the_stated_variance():
    t = stats.t(4, scale=np.sqrt(3 * (4 - 2) / 4))
    assert t.var() == pytest.approx(3)
    assert noise.log_density(np.array(2.0), np.array(3.0), 4) == pytest.approx(t.logpdf(2))
    assert np.sqrt(3) * noise.quantile(0.99, 4) == pytest.approx(t.ppf(0.99))
