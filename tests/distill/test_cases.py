"""Faults reported against other GP tools, tried from a user's model to a compressed student."""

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

X, Y = data(n=400, d=2)  # Too many rows for the default student to be the whole teacher.
POINTS = np.random.default_rng(1).uniform(size=(300, 2))
TARGET_KL = 0.01  # The default.
DEFAULT, NEURAL = {}, {"features": "neural", "effort": "fast"}

both_students = pytest.mark.parametrize("options", [DEFAULT, NEURAL], ids=["default", "neural"])


def distilled(spec, options):
    model = distill.train(spec, **options)
    report = model.fidelity.outputs[0]
    if options == NEURAL:
        assert report.features == "neural"
    else:
        assert report.size < report.teacher.size / 2
    return model


def assert_follows(model, mean, variance, points=POINTS):
    """`mean` and `variance` are the source library's own."""
    kl = oracle.kl(model.predict(points), np.ravel(mean), np.ravel(variance))
    assert kl.mean() < TARGET_KL


def work(model):
    """The number of weights in the graph, each of which a prediction uses about once a point."""
    graph = onnx.load_from_string(model.to_onnx()).graph
    return sum(np.prod(weights.dims) for weights in graph.initializer)


@pytest.mark.parametrize(
    ("kernel", "inputs", "few", "many", "chosen"),
    [
        pytest.param({"type": "rbf", "lengthscale": 2.0}, 2, 300, 1200, "kernel", id="smooth"),
        pytest.param(
            {"type": "matern", "nu": 1.5, "lengthscale": 3.0},
            4,
            2400,  # Fewer rows get a lean student, which is smaller out of proportion.
            4800,
            "neural",
            id="rough",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_predictions_work_is_far_below_the_teachers_and_grows_no_faster_than_its_rows(
    kernel, inputs, few, many, chosen
):
    works = []
    for rows in (few, many):
        spec = oracle.spec_for(kernel, rows=rows, inputs=inputs)
        model = distilled(spec, DEFAULT)
        assert model.fidelity.features == chosen
        points = np.random.default_rng(1).uniform(-2, 2, (300, inputs))
        assert_follows(model, *oracle.moments(spec, points), points)
        works.append(work(model))
    assert works[1] < many**2 / 20
    assert works[1] / works[0] <= many / few


@both_students
@pytest.mark.parametrize("normalize_y", [True, False])
def test_a_regressor_of_a_vector_and_of_a_column_give_one_model(options, normalize_y):
    gpr = GaussianProcessRegressor(RBF(0.8), alpha=0.1, optimizer=None, normalize_y=normalize_y)
    column, vector = (
        distilled(distill.from_sklearn(gpr.fit(X, y)), options) for y in (Y + 2, Y[:, 0] + 2)
    )
    ours, again = column.predict(POINTS), vector.predict(POINTS)
    assert ours.mean.shape == ours.variance.shape == (len(POINTS), 1)
    assert_array_equal([ours.mean, ours.variance], [again.mean, again.variance], strict=True)
    mean, std = gpr.predict(POINTS, return_std=True)
    assert_follows(column, mean, std**2)


@both_students
@pytest.mark.parametrize("stated_as", ["WhiteKernel", "alpha"])
def test_either_kind_of_noise_is_kept_out_of_the_variance(options, stated_as):
    noise, white = 0.25, stated_as == "WhiteKernel"
    kernel, alpha = (RBF() + WhiteKernel(noise), 1e-10) if white else (RBF(), noise)
    gpr = GaussianProcessRegressor(kernel, alpha=alpha, optimizer=None).fit(X, Y)
    model = distilled(distill.from_sklearn(gpr), options)
    prediction = model.predict(POINTS)
    assert_allclose(prediction.noise_variance, noise)
    assert prediction.variance.max() < noise / 10
    mean, std = gpr.predict(POINTS, return_std=True)  # With a WhiteKernel's noise, without alpha.
    assert_follows(model, mean, std**2 - white * noise)


@both_students
@pytest.mark.parametrize("mode", ["train", "eval"])
def test_botorchs_transforms_reach_the_student(options, mode):
    """In training mode BoTorch holds the raw inputs, and otherwise the transformed ones."""
    x, y, points = 50 + 20 * X, 1000 + 30 * Y, 50 + 20 * POINTS
    transforms = {"input_transform": Normalize(2), "outcome_transform": Standardize(1)}
    gp = SingleTaskGP(torch.from_numpy(x), torch.from_numpy(y), **transforms)
    gp.covar_module.lengthscale, gp.likelihood.noise = 0.8, 0.1
    model = distilled(distill.from_botorch(gp.train(mode == "train")), options)
    assert gp.training == (mode == "train")
    assert_allclose(model.bounds, [[49, 71], [49, 71]], atol=0.3)
    assert_allclose(model.predict(points).noise_variance, 0.1 * y.var(ddof=1), rtol=1e-6)
    with torch.no_grad():
        posterior = gp.posterior(torch.from_numpy(points))
        assert_follows(model, posterior.mean.numpy(), posterior.variance.numpy(), points)


class Variational(ApproximateGP):
    def __init__(self, points):
        distribution = variational.CholeskyVariationalDistribution(len(points))
        super().__init__(variational.VariationalStrategy(self, points, distribution))
        self.kernel = RBFKernel()

    def forward(self, x):
        return MultivariateNormal(0 * x[:, 0], self.kernel(x))


@pytest.mark.parametrize(
    ("options", "inducing"), [(DEFAULT, 400), (NEURAL, 16)], ids=["default", "neural"]
)
def test_a_variational_gp_is_distilled_as_it_is(options, inducing):
    """Its own distribution is the teacher, and no GP of its inducing points is fitted."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        gp = Variational(torch.from_numpy(4 * X[:inducing] - 1.5)).double()
        gp(torch.from_numpy(X))
    with torch.no_grad():
        posterior = shaken(gp).eval()(torch.from_numpy(POINTS))
        mean, variance = posterior.mean.numpy(), posterior.variance.numpy()
    model = distilled(distill.from_gpytorch(gp, likelihoods.GaussianLikelihood()), options)
    teacher = model.fidelity.outputs[0].teacher
    assert (teacher.kind, teacher.size) == ("variational", inducing)
    assert_follows(model, mean, variance)
