import gpytorch
import numpy as np
import pytest
import torch
from botorch.models import ModelListGP, MultiTaskGP, SingleTaskGP, SingleTaskVariationalGP
from botorch.models.map_saas import EnsembleMapSaasSingleTaskGP
from botorch.models.model import ModelList
from botorch.models.transforms import input as transforms
from botorch.models.transforms.input import Warp
from botorch.models.transforms.outcome import Log
from numpy.testing import assert_allclose

import distill
from distill.hosting import plots_of
from distill.options import Options
from distill.pipeline.task import prepare
from tests import oracle

SPEC = oracle.spec_for(
    {"type": "matern", "nu": 2.5, "lengthscale": [1.5, 3.0], "variance": 4.0}, 25, 2
)
BOUNDS = [[-2, 2], [-2, 2]]
RNG = np.random.default_rng(0)
X, Y = torch.tensor(RNG.random((15, 2))), torch.tensor(RNG.normal(size=(15, 2)))
GROUPS = RNG.random((50, 3, 2))


def function(x):
    """The oracle's GP, for groups of points."""
    count, g, d = x.shape
    rows = np.asarray(SPEC["x"])
    inverse = np.linalg.inv(oracle.gram(SPEC["kernel"], rows, rows) + 0.05 * np.eye(len(rows)))
    cross = oracle.gram(SPEC["kernel"], x.reshape(-1, d), rows).reshape(count, g, -1)
    r = np.sqrt(5) * np.linalg.norm((x[:, :, None] - x[:, None]) / [1.5, 3.0], axis=-1)
    prior = 4 * np.exp(-r) * (1 + r + r**2 / 3)
    return (cross @ inverse @ SPEC["y"])[..., None], (prior - cross @ inverse @ cross.mT)[:, None]


@pytest.fixture(scope="module")
def model():
    source = distill.from_posterior(function, SPEC["x"], 0.05, ["a", "b"], ["f"])
    return distill.Model.from_bytes(distill.train(source, BOUNDS, effort="fast").to_bytes())


def test_a_function_becomes_an_ordinary_model(model):
    x = np.random.default_rng(1).uniform(-2, 2, (500, 2))
    answer = model.predict(x)
    assert oracle.kl(answer, *oracle.moments(SPEC, x)).mean() < 0.02
    assert (model.output_names, answer.noise_variance[0, 0]) == (("f",), 0.05)
    assert "known by its answers" in str(model.fidelity)
    assert model.observe(x[0], [0.0]).predict(x[0]).variance < answer.variance[0]
    assert model.to_onnx(dtype="float32")


@pytest.mark.slow
def test_a_gp_on_bent_coordinates_is_followed_with_its_correlations():
    def bent(x):
        return function(np.stack([x[..., 0] ** 3 / 4, np.tanh(x.sum(-1)) * 2], -1))

    rows, rng = np.asarray(SPEC["x"]), np.random.default_rng(1)
    source = distill.from_posterior(bent, rows, 0.05)
    model = distill.Model.from_bytes(distill.train(source, BOUNDS).to_bytes())
    x = rng.uniform(-2, 2, (300, 2))
    answer, (mean, covariance) = model.predict(x, covariance=True), bent(x[None])
    variance = covariance[0, 0].diagonal()
    assert oracle.kl(answer, mean[0, :, 0], variance).mean() < 0.02
    error = (answer.covariance[0] - covariance[0, 0]) / np.sqrt(np.outer(variance, variance))
    assert np.abs(error).mean() < 0.05


def test_outside_the_bounds_it_is_cautious(model):
    x = np.random.default_rng(1).uniform(-9, 9, (800, 2))
    x = x[np.abs(x).max(axis=1) > 2]
    answer, (mean, variance) = model.predict(x), oracle.moments(SPEC, x)
    assert not answer.in_domain.any()
    assert (answer.variance[:, 0] > 0.7 * variance).all()
    assert (np.abs(answer.mean[:, 0] - mean) < 3 * answer.std[:, 0]).all()


def test_it_cannot_be_distilled_again_or_plotted_beside_its_teacher(model):
    with pytest.raises(distill.DistillError, match="does not keep its teacher"):
        model.redistill()
    assert b"does not keep its teacher" in plots_of(model.to_bytes(), 0)


@pytest.mark.slow
def test_a_function_need_not_have_rows_or_answer_beyond_its_bounds():
    def within(x):
        assert (np.abs(x) <= 2).all()
        return function(x)

    source = distill.from_posterior(within)
    model = distill.train(source, {"a": [-2, 2], "b": [-2, 2]}, effort="fast", target_kl=0.1)
    assert (model.input_names, model.fidelity.target_met) == (("a", "b"), True)
    with pytest.raises(distill.DistillError, match="bounds: are needed"):
        distill.train(source)


@pytest.mark.parametrize(
    ("broken", "words"),
    [
        (lambda m, c: m, r"return \(mean, covariance\)"),
        (lambda m, c: (m[..., 0], c), "expected a mean of shape B x g x p"),
        (lambda m, c: (m, c[:, 0]), "a covariance of shape B x p x g x g"),
        (lambda m, c: (m * np.nan, c), "its mean.*NaN"),
        (lambda m, c: (m, c - 0.5 * np.eye(c.shape[-1])), "not positive semi-definite"),
        (lambda m, c: (m, np.triu(c)), "not symmetric"),
        (lambda m, c: (m, 0 * c), "variance is 0 everywhere"),
    ],
)
def test_a_faulty_function_is_refused_before_training(broken, words):
    source, stages = distill.from_posterior(lambda x: broken(*function(x)), SPEC["x"]), []
    with pytest.raises(distill.DistillError, match=words):
        distill.train(source, progress=stages.append)
    assert not stages


def teachers_of(gp, **given):
    return prepare(distill.from_posterior(gp, **given), options=Options()).source.teachers


def warped():
    unit = torch.tensor([[0.0, 0.0], [1.0, 1.0]]).double()
    warp = Warp(2, [0, 1], bounds=unit).double()
    warp.concentration0.data[:] = 2.0
    return SingleTaskGP(X, Y, input_transform=warp)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "build",
    [
        warped,
        lambda: ModelListGP(SingleTaskGP(X, Y[:, :1]), SingleTaskGP(X[:9], Y[:9, 1:])),
        lambda: SingleTaskVariationalGP(X, Y[:, :1]),
        lambda: EnsembleMapSaasSingleTaskGP(X, Y[:, :1], num_taus=3),
    ],
)
def test_a_botorch_model_gives_its_own_moments_in_groups(build):
    gp = build().eval()
    with torch.no_grad():
        posterior = gp.posterior(torch.tensor(GROUPS))
        noisy = gp.posterior(X, observation_noise=True).variance - gp.posterior(X).variance
    for j, teacher in enumerate(teachers_of(gp)):
        mean, covariance = teacher.joint(GROUPS)
        if mixture := hasattr(posterior, "mixture_mean"):
            expected = (
                posterior.mixture_mean[..., j],
                posterior.mixture_covariance_matrix.to_dense(),
            )
        else:
            own = posterior.distribution
            own = own[..., j] if gp.num_outputs > 1 else own
            expected = own.mean, own.covariance_matrix
        assert_allclose(mean, expected[0].detach(), atol=1e-7)
        assert_allclose(covariance, expected[1].detach(), atol=1e-6)
        assert_allclose(teacher.joint(GROUPS[:, :1])[1][:, 0, 0], covariance[:, 0, 0], atol=1e-6)
        assert teacher.noise_variance == pytest.approx(noisy[..., j].mean().item(), rel=1e-6)
        assert teacher.kind == ("mixture" if mixture else "posterior")


RAW = torch.tensor([111.0, 2.0]) + X * torch.tensor([86.0, 30.0])
BOX = torch.tensor([[100.0, 1.0], [200.0, 40.0]]).double()
TRANSFORMS = {
    "learned": lambda: transforms.Normalize(2),
    "stated": lambda: transforms.Normalize(2, bounds=BOX),
    "standardised": lambda: transforms.InputStandardize(2),
    "warped": lambda: Warp(2, [0], bounds=BOX),
    "chained": lambda: transforms.ChainedInputTransform(
        a=transforms.Log10([1]), b=transforms.Normalize(2)
    ),
}


def assert_has_the_range_of(x, gp):
    bounds = prepare(distill.from_posterior(gp), options=Options()).domain.bounds
    low, high = x.min(0).values.numpy(), x.max(0).values.numpy()
    margin = 0.05 * (high - low)
    assert_allclose(bounds.T, [np.maximum(low - margin, 0), high + margin], rtol=1e-5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize("kind", [SingleTaskGP, SingleTaskVariationalGP])
@pytest.mark.parametrize("training", [True, False])
def test_the_bounds_are_the_datas_whatever_transforms_the_inputs(name, kind, training):
    gp = kind(RAW, Y[:, :1], input_transform=TRANSFORMS[name]()).train(training)
    assert_has_the_range_of(RAW, gp)


@pytest.mark.filterwarnings("ignore")
def test_the_bounds_follow_the_data_through_lists_updates_and_one_sided_transforms():
    def gp(x, kind=SingleTaskGP, **flags):
        normalize = transforms.Normalize(2, bounds=BOX, **flags)
        return kind(x, Y[: len(x), :1], input_transform=normalize).eval()

    unit = (RAW - BOX[0]) / (BOX[1] - BOX[0])
    assert_has_the_range_of(RAW, ModelList(gp(RAW[:6]), gp(RAW[6:], SingleTaskVariationalGP)))
    assert_has_the_range_of(RAW, gp(unit, transform_on_train=False))
    assert_has_the_range_of(unit, gp(RAW, transform_on_eval=False))
    updated = gp(RAW[:4])
    updated.posterior(RAW)
    assert_has_the_range_of(RAW, updated.condition_on_observations(RAW[4:], Y[4:, :1]))
    updated.set_train_data(unit, Y[:, 0], strict=False)
    assert_has_the_range_of(RAW, updated)


@pytest.mark.filterwarnings("ignore")
def test_a_variational_gps_spec_has_the_range_of_all_its_rows():
    gp = SingleTaskVariationalGP(RAW, Y[:, :1], input_transform=transforms.InputStandardize(2))
    gp.posterior(RAW)
    assert_allclose(distill.from_botorch(gp)["bounds"], torch.stack(RAW.aminmax(dim=0), 1))


@pytest.mark.filterwarnings("ignore")
def test_inputs_that_cannot_be_recovered_are_asked_for():
    class OnFeatures(gpytorch.Module):
        def forward(self, x):
            return self.layer(torch.tanh(x / 100))

    deep = OnFeatures()
    deep.layer = SingleTaskVariationalGP(X, Y[:, :1]).model
    del deep.layer.train_inputs
    filtered = SingleTaskVariationalGP(
        RAW, Y[:, :1], input_transform=transforms.FilterFeatures(torch.tensor([1]))
    )
    for gp in (deep, filtered):
        with pytest.raises(distill.DistillError, match=r"x: this .* give them"):
            distill.from_posterior(gp, noise_variance=0.1)


@pytest.mark.filterwarnings("ignore")
def test_a_task_is_a_level_or_without_its_column_an_output():
    tasks = torch.tensor([2.0, 5.0, 7.0]).repeat(5)[:, None]
    gp = MultiTaskGP(torch.cat([X, tasks], 1), Y[:, :1], task_feature=-1)
    with torch.no_grad():
        expected = gp.posterior(torch.tensor(GROUPS[:, 0])).mean
    (one,), several = teachers_of(gp), teachers_of(gp, x=X)
    for j in range(3):
        assert_allclose(
            one.joint(np.column_stack([GROUPS[:, 0], [j] * 50])[:, None])[0][:, 0],
            expected[:, j],
            atol=1e-7,
        )
        assert_allclose(several[j].joint(GROUPS[:, :1])[0][:, 0], expected[:, j], atol=1e-7)


def test_a_gpytorch_model_with_any_forward_is_left_as_it_was():
    class Deep(gpytorch.models.ExactGP):
        def forward(self, x):
            z = torch.tanh(3 * x)
            return gpytorch.distributions.MultivariateNormal(z[..., 0], self.kernel(z))

    gp = Deep(X.float(), Y[:, 0].float(), gpytorch.likelihoods.GaussianLikelihood())
    gp.kernel = gpytorch.kernels.RBFKernel()
    (teacher,) = teachers_of(gp)
    assert gp.training
    with torch.no_grad():
        own = gp.eval()(torch.tensor(GROUPS[0]).float())
        assert_allclose(teacher.joint(GROUPS)[1][0], own.covariance_matrix, atol=1e-5)
    assert teacher.noise_variance == pytest.approx(gp.likelihood.noise.item())


@pytest.mark.filterwarnings("ignore")
def test_what_has_no_covariance_is_refused():
    with pytest.raises(distill.DistillError, match="no covariance"):
        distill.from_posterior(SingleTaskGP(X, Y[:, :1].exp(), outcome_transform=Log()))
    with pytest.raises(distill.DistillError, match="or a function"):
        distill.from_posterior(SPEC)
