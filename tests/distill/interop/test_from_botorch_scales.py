"""BoTorch's logarithms, its robust model, and targets that are missing."""

import gpytorch
import numpy as np
import pytest
import torch
from botorch.models import SingleTaskGP
from botorch.models.robust_relevance_pursuit_model import RobustRelevancePursuitSingleTaskGP
from botorch.models.transforms.input import ChainedInputTransform, Log10, Normalize
from botorch.models.transforms.outcome import ChainedOutcomeTransform, Log, Standardize
from numpy.testing import assert_allclose

import distill
from tests import oracle

pytestmark = pytest.mark.filterwarnings("ignore::botorch.exceptions.InputDataWarning")

RNG = np.random.default_rng(0)
U = RNG.random((40, 2))
X, FRESH = (
    torch.tensor(np.column_stack([10 ** (4 * u[:, 0] - 5), u[:, 1]])) for u in (U[:25], U[25:])
)
Y = torch.tensor(np.exp(3 * np.sin(3 * U[:25, :1]) + U[:25, 1:]))


def log_then_unit():
    unit = Normalize(2, bounds=torch.tensor([[-5.0, 0.0], [-1.0, 1.0]]).double())
    return ChainedInputTransform(log=Log10([0]), unit=unit)


def assert_reproduced(gp):
    model = distill.train(distill.from_botorch(gp), target_kl=1e-9)
    with torch.no_grad():
        posterior, answer = gp.posterior(FRESH), model.predict(FRESH)
        assert_allclose(answer.mean, posterior.mean, rtol=1e-6)
        assert_allclose(answer.variance, posterior.variance, rtol=1e-6)
    return model


@pytest.mark.parametrize("outputs", [1, 2])
def test_logarithms_chained_with_scalings(outputs):
    outcome = ChainedOutcomeTransform(log=Log(), unit=Standardize(outputs))
    y = Y ** torch.arange(1, outputs + 1)
    model = assert_reproduced(
        SingleTaskGP(X, y, input_transform=log_then_unit(), outcome_transform=outcome)
    )
    assert model.describe()["log"] == ["x0", "y0", "y1"][: 1 + outputs]
    assert model.bounds.tolist() == [[1e-5, 0.1], [0, 1]]


def test_each_logarithm_alone():
    assert_reproduced(SingleTaskGP(X, Y, outcome_transform=Log()))
    assert_reproduced(SingleTaskGP(X, Y, input_transform=Log10([0])))


def test_a_scaling_before_a_logarithm_is_refused():
    unit = Normalize(2, bounds=torch.tensor([[-1.0, 0.0], [1.0, 1.0]]).double())
    gp = SingleTaskGP(X, Y, input_transform=ChainedInputTransform(unit=unit, log=Log10([0])))
    with pytest.raises(distill.DistillError, match=r"before a Log10.*from_posterior"):
        distill.from_botorch(gp)


def test_relevance_pursuit_gives_each_row_its_noise():
    y = Y.log()
    y[3] += 30
    gp = RobustRelevancePursuitSingleTaskGP(X, y, input_transform=log_then_unit())
    noise = gp.likelihood.noise_covar
    noise.expand_support([3])
    noise.raw_rho.data[:] = 0.99
    spec, model = distill.from_botorch(gp), assert_reproduced(gp)
    usual = model.predict(FRESH).noise_variance[0, 0]
    assert_allclose(np.delete(spec["noise_variance"], 3), usual)
    assert spec["noise_variance"][3] > 100 * usual


@pytest.mark.parametrize("fixed", [False, True])
def test_masked_targets_give_the_gp_of_the_other_rows(fixed):
    class Plain(gpytorch.models.ExactGP):
        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(0 * x[:, 0], self.kernel(x))

    y, likelihoods = np.where(np.arange(25) % 4, U[:25, 0], np.nan), gpytorch.likelihoods
    noise = torch.full((25,), 0.05).double()
    likelihood = (
        likelihoods.FixedNoiseGaussianLikelihood(noise)
        if fixed
        else likelihoods.GaussianLikelihood()
    )
    gp = Plain(torch.tensor(U[:25]), torch.tensor(y), likelihood)
    gp.kernel = gpytorch.kernels.RBFKernel()
    gp.double().kernel.lengthscale, gp.likelihood.noise = 0.5, noise if fixed else noise[0]
    with gpytorch.settings.observation_nan_policy("mask"):
        answer = distill.train(distill.from_gpytorch(gp)).predict(U[25:])
    kept = ~np.isnan(y)
    spec = {"kernel": {"type": "rbf", "lengthscale": 0.5}, "noise_variance": 0.05}
    expected = oracle.moments(spec | {"x": U[:25][kept], "y": y[kept]}, U[25:])
    assert_allclose([answer.mean[:, 0], answer.variance[:, 0]], expected, atol=1e-6)
