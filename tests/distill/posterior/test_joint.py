import numpy as np
import pytest

import distill
from tests import oracle


def correlation(covariance):
    std = np.sqrt(covariance.diagonal())
    return covariance / np.outer(std, std)


def test_covariance_is_positive_with_the_variance_on_its_diagonal(model, points_in):
    x = points_in(model, 150, reach=1.2)
    x[1] = x[0]
    prediction = model.predict(x, covariance=True)
    np.testing.assert_array_equal(prediction.variance, model.predict(x).variance)
    for covariance, variance in zip(prediction.covariance, prediction.variance.T, strict=True):
        np.testing.assert_array_equal(covariance.diagonal(), variance)
        np.testing.assert_array_equal(covariance, covariance.T)
        assert np.linalg.eigvalsh(correlation(covariance))[0] > -1e-10
        assert correlation(covariance)[0, 1] == pytest.approx(1)


def test_kernel_features_give_the_teachers_covariance(spec, kernel, points_in):
    x = points_in(kernel, 30, reach=2)
    covariance = kernel.predict(x, covariance=True).covariance[0]
    np.testing.assert_allclose(covariance, oracle.posterior(spec, x)[1], atol=oracle.FLOAT64)


def test_a_networks_nearby_points_are_correlated_like_the_teachers(spec, neural, points_in):
    rng = np.random.default_rng(0)
    groups = points_in(neural, 40, reach=0.8)[:, None] + rng.uniform(-0.4, 0.4, (40, 8, 2))
    ours = neural.predict(groups, covariance=True).covariance[:, 0]
    errors = [
        np.abs(correlation(covariance) - correlation(oracle.posterior(spec, x)[1])).mean()
        for x, covariance in zip(groups, ours, strict=True)
    ]
    assert np.mean(errors) < 0.05


def test_a_tiny_variance_is_neither_clipped_nor_indefinite():
    x = np.linspace(0, 1, 20)
    kernel = {"type": "rbf", "lengthscale": 200.0, "variance": 100.0}
    spec = {
        "kernel": kernel,
        "x": x[:, None],
        "y": x + 1e-6 * np.sin(9 * x),
        "noise_variance": 1e-10,
    }
    prediction = distill.train(spec).predict(np.linspace(0, 1, 50), covariance=True)
    covariance = prediction.covariance[0]
    np.testing.assert_array_equal(covariance.diagonal(), prediction.variance[:, 0])
    # Near the noise over the 20 rows, as for a straight line.
    assert ((prediction.variance > 4e-12) & (prediction.variance < 5e-11)).all()
    assert np.linalg.eigvalsh(correlation(covariance))[0] > -1e-10
