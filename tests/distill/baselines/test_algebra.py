"""The regression against dense Gaussians, and the paper's training against autograd on them."""

from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from torch.distributions import MultivariateNormal, Normal, kl_divergence

from distill.baselines import paper
from distill.baselines.embedded import Embedded
from distill.baselines.regression import Regression
from distill.options import Options
from distill.run import Run

METHODS = ["marginal_likelihood", "felbo_gp", "paper_fkl"]  # `felbo_white` only has other points.


@given(st.integers(1, 30), st.integers(1, 12), st.integers(0, 99))
def test_the_regression_is_the_gp_of_its_features(n, m, seed):
    rng = np.random.default_rng(seed)
    seen, asked, y = rng.normal(size=(n, m)), rng.normal(size=(5, m)), rng.normal(size=n)
    noise, precision = 10 ** rng.uniform(-3, 1, n), 10 ** rng.uniform(-2, 2, m)
    regression = Regression.of(seen, y, noise, precision)

    cross = asked / precision @ seen.T
    gain = np.linalg.solve(seen / precision @ seen.T + np.diag(noise), cross.T).T
    covariance = asked / precision @ asked.T - gain @ cross.T
    assert_allclose(regression.predict(asked), [gain @ y, covariance.diagonal()], atol=1e-7)
    assert_allclose(asked @ regression.covariance @ asked.T, covariance, atol=1e-7)


def problem(**options):
    rng, run = np.random.default_rng(0), Run(Options.parse({"width": 7, **options}, ""))
    rows, points = (
        Embedded(rng.normal(size=(n, 3)), rng.normal(size=n), rng.uniform(0.3, 2, n))
        for n in (25, 9)
    )
    learner = paper.Learner(3, 0.1, run)
    learner.log_precision[:] = rng.normal(size=8)
    return learner, rows, points[: 0 if options["method"] == "marginal_likelihood" else 9], run


def dense_loss(learner, vector, rows, points, options):
    """The paper's equations 3, 4 and 13, from the n x n covariance of the rows."""
    *layers, log_precision, log_noise = vector.split([*(a.size for a in learner.layers), 8, 1])
    n, noise, y = len(rows), log_noise.exp(), torch.tensor(rows.y)
    h = torch.tensor(np.vstack([rows.u, points.u]))
    for layer in layers:
        layer = layer.reshape(-1, 7)
        h = getattr(torch.nn.functional, options.activation)(h @ layer[:-1] + layer[-1])
    kernel = h / log_precision[:-1].exp() @ h.T + 1 / log_precision[-1].exp()
    noises = noise * torch.tensor(rows.variance)
    total = kernel[:n, :n] + noises.diag()
    if options.method == "marginal_likelihood":
        return -MultivariateNormal(0 * y, total).log_prob(y)
    gain = torch.linalg.solve(total, kernel[:n]).T
    mean, variance = gain @ y, (kernel - gain @ kernel[:n]).diagonal()
    prior = Normal(torch.tensor(points.y), torch.tensor(points.variance).sqrt())
    kl = kl_divergence(Normal(mean[n:], (variance[n:] + noise).sqrt()), prior).mean()
    expected = Normal(mean[:n], noises.sqrt()).log_prob(y) - variance[:n] / (2 * noises)
    return kl if options.method == "paper_fkl" else kl - expected.mean()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("activation", "depth"), [("leaky_relu", 1), ("tanh", 1), ("silu", 3), ("relu", 2)]
)
def test_the_closed_form_gradient_is_autograds(method, activation, depth):
    learner, rows, points, run = problem(method=method, activation=activation, depth=depth)
    vector = torch.tensor(learner.vector, requires_grad=True)
    dense_loss(learner, vector, rows, points, run.options).backward()
    size = vector.grad.abs().max().item()
    assert_allclose(learner.gradient(rows, points), vector.grad, atol=2e-5 * size)


@pytest.mark.parametrize("method", METHODS)
def test_the_steps_are_those_of_torchs_adam_at_the_papers_rate(method):
    learner, rows, points, run = problem(method=method, activation="tanh")
    vector = torch.tensor(learner.vector, requires_grad=True)
    optimizer = torch.optim.Adam([vector], lr=1e-3)
    for _ in islice(paper.descend(learner, rows, points, run), 30):
        optimizer.zero_grad()
        dense_loss(learner, vector, rows, points, run.options).backward()
        optimizer.step()
    assert_allclose(learner.vector, vector.detach(), atol=1e-5)
