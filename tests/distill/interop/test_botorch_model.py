import copy

import numpy as np
import pytest
import torch
from botorch.acquisition import (
    LogExpectedImprovement,
    PosteriorMean,
    qLogExpectedImprovement,
    qLogNoisyExpectedImprovement,
)
from botorch.acquisition.objective import ScalarizedPosteriorTransform
from botorch.models.model import Model
from botorch.optim import optimize_acqf

PEAK = np.pi / 2


def optimise(acquisition, model, q):
    torch.manual_seed(0)
    bounds = torch.tensor(model.bounds.T)
    options = {"maxiter": 30}
    return optimize_acqf(acquisition, bounds, q, num_restarts=3, raw_samples=64, options=options)


def test_the_posterior_equals_predict(model, points_in):
    x = points_in(model, 12, reach=1.2).reshape(3, 4, -1)
    wrapped, expected = model.as_botorch(), model.predict(x, covariance=True, precision="float64")
    assert isinstance(wrapped, Model)
    posterior = wrapped.posterior(torch.tensor(x))
    np.testing.assert_allclose(posterior.mean, expected.mean, atol=1e-9)
    np.testing.assert_allclose(posterior.variance, expected.variance, rtol=1e-7)
    first = wrapped.posterior(torch.tensor(x), output_indices=[0]).distribution.covariance_matrix
    np.testing.assert_allclose(first, expected.covariance[:, 0], atol=1e-7)
    noisy = wrapped.posterior(torch.tensor(x), observation_noise=True).variance
    np.testing.assert_allclose(noisy, expected.variance + expected.noise_variance, rtol=1e-7)


def test_log_ei_finds_the_peak(neural):
    best, _ = optimise(LogExpectedImprovement(neural.as_botorch(), best_f=1001.0), neural, q=1)
    np.testing.assert_allclose(best[0], [PEAK, PEAK], atol=0.4)


@pytest.mark.parametrize("student", ["neural", "kernel"])
@pytest.mark.parametrize("noisy", [False, True])
def test_batch_acquisitions_run_with_pending_points(request, spec, student, noisy):
    model = request.getfixturevalue(student).observe([0.0, 0.0], 1000.0)
    pending = torch.tensor([[-1.0, 1.0], [-1.0, 1.0]], dtype=torch.float64)
    if noisy:
        baseline = torch.tensor(spec["x"])
        acquisition = qLogNoisyExpectedImprovement(model.as_botorch(), baseline, X_pending=pending)
    else:
        acquisition = qLogExpectedImprovement(model.as_botorch(), 1001.8, X_pending=pending)
    batch, value = optimise(acquisition, model, q=3)
    assert batch.shape == (3, 2)
    assert value.isfinite()
    assert model.predict(batch).mean.max() > 1001.6


def test_a_repeated_point_has_correlation_one(neural):
    x = torch.tensor([[0.5, 1.0], [0.5, 1.0], [-1.0, 0.0]], dtype=torch.float64)
    draws = neural.as_botorch().posterior(x).rsample(torch.Size([100]))[..., 0]
    assert np.corrcoef(draws.T)[0, 1] == pytest.approx(1, abs=1e-6)


def test_several_outputs_can_be_scalarised_in_float32(mixed, points_in):
    x = points_in(mixed, 5)
    transform = ScalarizedPosteriorTransform(torch.tensor([1.0, -2.0]))
    values = PosteriorMean(mixed.as_botorch(), transform)(torch.tensor(x[:, None]).float())
    np.testing.assert_allclose(values, mixed.predict(x).mean @ [1, -2], atol=1e-4)


def test_an_observed_model_survives_inference_mode_and_copying(neural):
    observed = neural.observe([[0.5, 0.5], [2.55, 0.0]], [1001.0, 1000.5])
    wrapper, x = observed.as_botorch(), torch.tensor([[0.4, 0.5], [2.4, 0.1]], dtype=torch.float64)
    with torch.inference_mode():
        wrapper.posterior(x)
    expected = observed.predict(x.numpy(), gradient=True, precision="float64").variance_gradient
    for model in (wrapper, copy.deepcopy(wrapper)):
        variance = model.posterior(x.requires_grad_()).variance
        gradient = torch.autograd.grad(variance.sum(), x)[0]
        np.testing.assert_allclose(gradient, expected[:, 0], rtol=1e-5)
