"""Every kind of likelihood, against quadrature and finite differences."""

from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from distill.backends.numpy_ops import NUMPY
from distill.likelihoods.outputs import AnyLikelihood, Likelihoods

KINDS = get_args(get_args(AnyLikelihood)[0])
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(80)


def latent(seed, p):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(5, p)), rng.uniform(0.01, 1, (5, p))


def mixture(seed):
    rng = np.random.default_rng(seed)
    return Likelihoods(rng.choice(KINDS)(noise_variance=rng.uniform(0, 0.5)) for _ in range(5))


def by_quadrature(likelihood, mean, variance):
    values = likelihood.inverse_link(NUMPY, mean[:, None] + np.sqrt(variance)[:, None] * NODES)
    first, second = ((values**power) @ WEIGHTS / WEIGHTS.sum() for power in (1, 2))
    return first, second - first**2


@given(st.integers(0, 999))
def test_each_column_has_the_moments_of_its_own_likelihood(seed):
    likelihoods, (mean, variance) = mixture(seed), latent(seed, 5)
    ours = likelihoods.moments(NUMPY, mean, variance)
    added = likelihoods.added_variance(*ours)
    for j, one in enumerate(likelihoods):
        assert_allclose(np.array(ours)[..., j], by_quadrature(one, mean[:, j], variance[:, j]))
        noisy = by_quadrature(one, mean[:, j], variance[:, j] + one.noise_variance)[1]
        assert_allclose(ours[1][:, j] + added[:, j], noisy)
    assert_allclose(likelihoods.latent_moments(*ours), (mean, variance))


@given(st.integers(0, 999))
def test_the_derivatives_are_those_of_the_moments(seed):
    likelihoods, (mean, variance), h = mixture(seed), latent(seed, 5), 1e-6
    by = likelihoods.moment_derivatives(NUMPY, mean, variance)

    def difference(of_mean, of_variance):
        up = likelihoods.moments(NUMPY, mean + of_mean, variance + of_variance)
        down = likelihoods.moments(NUMPY, mean - of_mean, variance - of_variance)
        return np.subtract(up, down) / (2 * h)

    assert_allclose([by.mean_by_mean, by.variance_by_mean], difference(h, 0), 1e-6, 1e-8)
    assert_allclose([by.mean_by_variance, by.variance_by_variance], difference(0, h), 1e-6, 1e-8)


@pytest.mark.parametrize("seed", range(5))
def test_measurements_come_back_from_their_pseudo_observations(seed):
    likelihoods, (f, noise) = mixture(seed), latent(seed, 5)
    y = likelihoods.inverse_link(NUMPY, f)
    latent_y, latent_noise = likelihoods.pseudo_observations(y, noise)
    assert_allclose(latent_y, f, atol=1e-12)
    assert_allclose(likelihoods.measurement_noise(y, latent_noise), noise)
