"""Faults reported against other GP tools, tried from a user's model to the student's answer."""

import numpy as np
import onnx
import pytest
import torch
from botorch.models import SingleTaskGP
from botorch.models.transforms import Normalize, Standardize
from gpytorch import likelihoods, variational
from gpytorch.distributions import MultivariateNormal
from gpytorch.kernels import RBFKernel
from gpytorch.models import ApproximateGP
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel

import distill
from tests import oracle
from tests.distill.interop.oracle import data
from tests.distill.interop.torch_models import shaken

X, Y = data(n=30, d=2)
POINTS = np.random.default_rng(1).uniform(size=(20, 2))


def assert_answers(model, mean, variance):
    prediction = model.predict(POINTS)
    assert_allclose(prediction.mean.ravel(), np.ravel(mean), rtol=1e-9, atol=1e-7)
    assert_allclose(prediction.variance.ravel(), np.ravel(variance), rtol=1e-6)


def test_a_networks_cost_does_not_grow_with_its_teachers_rows():
    def work(rows):
        spec = oracle.spec_for({"type": "rbf", "lengthscale": 2.0}, rows=rows, inputs=2)
        model = distill.train(
            spec, features="neural", width=16, target_kl=1e99, max_kl=None, max_seconds=1e-9
        )
        graph = onnx.load_from_string(model.to_onnx(graph="features")).graph
        return len(graph.node), sum(np.prod(weights.dims) for weights in graph.initializer)

    assert work(3000) == work(200)


@pytest.mark.parametrize("normalize_y", [False, True])
def test_a_regressor_of_a_vector_and_of_a_column_give_one_model(normalize_y):
    gpr = GaussianProcessRegressor(RBF(0.4), alpha=0.01, optimizer=None, normalize_y=normalize_y)
    column, vector = (distill.train(distill.from_sklearn(gpr.fit(X, y))) for y in (Y, Y[:, 0]))
    assert_array_equal(column.predict(POINTS).mean, vector.predict(POINTS).mean, strict=True)
    mean, std = gpr.predict(POINTS, return_std=True)
    assert_answers(column, mean, std**2)


@pytest.mark.parametrize(("kernel", "alpha"), [(RBF(), 0.25), (RBF() + WhiteKernel(0.25), 1e-10)])
def test_either_kind_of_noise_is_kept_out_of_the_variance(kernel, alpha):
    gpr = GaussianProcessRegressor(kernel, alpha=alpha, optimizer=None).fit([[0.0]], [1.0])
    prediction = distill.train(distill.from_sklearn(gpr)).predict([0.0])
    assert_allclose([prediction.variance.item(), prediction.noise_variance.item()], [0.2, 0.25])


@pytest.mark.parametrize("training", [False, True])
def test_botorchs_transforms_reach_the_student(training):
    x, y = torch.from_numpy(X), torch.from_numpy(1000 + 30 * Y)
    gp = SingleTaskGP(x, y, input_transform=Normalize(2), outcome_transform=Standardize(1))
    model = distill.train(distill.from_botorch(gp.train(training)))
    assert gp.training == training
    with torch.no_grad():
        posterior = gp.posterior(torch.from_numpy(POINTS))
    assert_answers(model, posterior.mean.numpy(), posterior.variance.detach().numpy())


def test_a_variational_gp_of_16_points_is_distilled_as_it_is():
    class Variational(ApproximateGP):
        def __init__(self):
            distribution = variational.CholeskyVariationalDistribution(16)
            points = torch.from_numpy(4 * X[:16] - 1.5)
            super().__init__(variational.VariationalStrategy(self, points, distribution))
            self.kernel = RBFKernel()

        def forward(self, x):
            return MultivariateNormal(0 * x[:, 0], self.kernel(x))

    gp = Variational().double()
    gp(torch.from_numpy(X))
    with torch.no_grad():
        posterior = shaken(gp).eval()(torch.from_numpy(POINTS))
        mean, variance = posterior.mean.numpy(), posterior.variance.numpy()
    model = distill.train(distill.from_gpytorch(gp, likelihoods.GaussianLikelihood()))
    assert model.fidelity.outputs[0].teacher.kind == "variational"
    assert_answers(model, mean, variance - gp.variational_strategy.jitter_val)
