"""The regression and the paper's losses, against dense Gaussians in NumPy and SciPy."""

from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

from distill.baselines import paper
from distill.baselines.embedded import Embedded
from distill.baselines.regression import Regression
from distill.errors import TrainingFailed
from distill.options import Options
from distill.run import Run

METHODS = ["marginal_likelihood", "felbo_gp", "paper_fkl"]  # `felbo_white` only has other points.
ACTIVATIONS = {
    "leaky_relu": lambda z: np.where(z > 0, z, 0.01 * z),
    "relu": lambda z: z.clip(0),
    "silu": lambda z: z * special.expit(z),
    "tanh": np.tanh,
}
NETWORKS = [("leaky_relu", 1), ("tanh", 1), ("silu", 3), ("relu", 2)]
FLOAT32 = 2e-5  # Of a loss, or of its largest derivative: the features are in float32.


def regression_of(features, y, noise, precision):
    rows, log_noise = Embedded(features, y, noise / 3), torch.tensor(np.log(3.0))
    return Regression(torch.tensor(features.T), rows, log_noise, torch.tensor(np.log(precision)))


@given(st.integers(1, 30), st.integers(1, 12), st.integers(0, 99))
def test_the_regression_is_the_gp_of_its_features(n, m, seed):
    rng = np.random.default_rng(seed)
    seen, asked, y = rng.normal(size=(n, m)), rng.normal(size=(5, m)), rng.normal(size=n)
    noise, precision = 10 ** rng.uniform(-3, 1, n), 10 ** rng.uniform(-2, 2, m)
    regression = regression_of(seen, y, noise, precision)

    cross = asked / precision @ seen.T
    gain = np.linalg.solve(seen / precision @ seen.T + np.diag(noise), cross.T).T
    covariance = asked / precision @ asked.T - gain @ cross.T
    mean, variance = regression.predict(torch.tensor(asked.T))
    assert_allclose([mean.numpy(), variance.numpy()], [gain @ y, covariance.diagonal()], atol=1e-7)
    loadings = asked @ regression.last_layer().factor
    assert_allclose(loadings @ loadings.T, covariance, atol=1e-7)


def test_equal_features_on_exact_rows_still_give_the_rows_value():
    regression = regression_of(np.ones((4, 3)), np.full(4, 2.0), np.full(4, 1e-30), np.ones(3))
    assert regression.mean.sum().item() == pytest.approx(2)


def test_features_that_overflow_fail_the_training():
    with pytest.raises(TrainingFailed, match="overflow"):
        regression_of(np.full((4, 3), np.inf), np.ones(4), np.ones(4), np.ones(3))


def problem(**options):
    rng, run = np.random.default_rng(0), Run(Options.parse({"width": 7, **options}, ""))
    rows, points = (
        Embedded(rng.normal(size=(n, 3)), rng.normal(size=n), rng.uniform(0.3, 2, n))
        for n in (25, 9)
    )
    learner = paper.Learner(3, 0.1, run)
    learner.log_precision.detach()[:] = torch.tensor(rng.normal(size=8))
    return learner, rows, points, run


def values_of(learner):
    return [np.array(parameter.tolist()) for parameter in learner.parameters]


def dense_loss(values, rows, points, options):
    """The paper's equations 3, 4 and 13, from the n x n covariance of the rows."""
    *layers, log_precision, log_noise = values
    n, noise, h = len(rows), np.exp(log_noise), np.vstack([rows.u, points.u])
    for layer in layers:
        h = ACTIVATIONS[options.activation](h @ layer[:-1] + layer[-1])
    kernel = h / np.exp(log_precision[:-1]) @ h.T + np.exp(-log_precision[-1])
    noises = noise * rows.variance
    total = kernel[:n, :n] + np.diag(noises)
    if options.method == "marginal_likelihood":
        return -stats.multivariate_normal(cov=total).logpdf(rows.y)
    gain = np.linalg.solve(total, kernel[:n]).T
    mean, variance = gain @ rows.y, (kernel - gain @ kernel[:n]).diagonal()
    ratio = (variance[n:] + noise) / points.variance
    kl = np.mean((mean[n:] - points.y) ** 2 / points.variance + ratio - 1 - np.log(ratio)) / 2
    expected = stats.norm.logpdf(rows.y, mean[:n], np.sqrt(noises)) - variance[:n] / (2 * noises)
    return kl if options.method == "paper_fkl" else kl - expected.mean()


def dense_gradient(values, *problem, step=1e-6):
    """By central differences, as one vector."""
    slopes = []
    for array in values:
        for index in np.ndindex(array.shape):
            array[index] += step
            above = dense_loss(values, *problem)
            array[index] -= 2 * step
            slopes.append((above - dense_loss(values, *problem)) / (2 * step))
            array[index] += step
    return np.array(slopes)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("activation", "depth"), NETWORKS)
def test_a_loss_is_the_dense_one_but_for_a_constant(method, activation, depth):
    learner, rows, points, run = problem(method=method, activation=activation, depth=depth)
    rng, ours, dense = np.random.default_rng(1), [], []
    for _ in range(3):
        ours.append(learner.loss(rows, points).item())
        dense.append(dense_loss(values_of(learner), rows, points, run.options))
        for parameter in learner.parameters:
            parameter.detach().add_(torch.tensor(rng.normal(0, 0.3, parameter.shape)))
    assert_allclose(np.diff(ours), np.diff(dense), atol=FLOAT32 * max(dense))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("activation", "depth"), NETWORKS)
def test_its_gradient_is_the_dense_ones(method, activation, depth):
    learner, rows, points, run = problem(method=method, activation=activation, depth=depth)
    ours = torch.autograd.grad(learner.loss(rows, points), learner.parameters)
    dense = dense_gradient(values_of(learner), rows, points, run.options)
    ours = np.concatenate([part.numpy() for part in ours], axis=None)
    assert_allclose(ours, dense, atol=FLOAT32 * np.abs(dense).max())


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("effort", "rate"), [("balanced", 1e-3), ("fast", 5e-3)])
def test_adams_first_step_moves_every_parameter_downhill_by_the_rate(method, effort, rate):
    learner, rows, points, run = problem(method=method, activation="tanh", effort=effort)
    before = values_of(learner)
    assert list(islice(paper.descend(learner, rows, points, run), 1)) == [1]
    moved = np.concatenate(values_of(learner), axis=None) - np.concatenate(before, axis=None)
    downhill = -np.sign(dense_gradient(before, rows, points, run.options))
    assert_allclose(moved, rate * downhill, rtol=0.01)
