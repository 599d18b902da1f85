import subprocess
import sys
from pathlib import Path

import gpytorch
import numpy as np
import pytest
import torch
from gpytorch import kernels, likelihoods, means, variational
from gpytorch.distributions import MultitaskMultivariateNormal, MultivariateNormal
from hypothesis import given, settings
from hypothesis import strategies as st

from distill.errors import InvalidInput, UnsupportedModel
from distill.interop.from_gpytorch import from_gpytorch
from distill.teachers.spec import parse_spec
from tests.distill.interop.oracle import assert_equals_source, data, fresh_points, noise_variances
from tests.distill.interop.torch_models import Exact, shaken, snapshot

X, YS = map(torch.from_numpy, data(d=3, outputs=2))
Y = YS[:, 0]
POINTS = fresh_points(X.numpy())
TWO = torch.Size([2])


def exact(*parts, x=X, y=Y, cls=Exact, **named):
    return shaken(cls(x, y, *parts, **named).double())


def assert_converts(model, likelihood=None, points=POINTS, jitter=0.0):
    spec = from_gpytorch(model, likelihood)
    with torch.no_grad():
        posterior = model.eval()(torch.from_numpy(points))
        mean, variance = posterior.mean.numpy(), posterior.variance.numpy() - jitter
    if not isinstance(posterior, MultitaskMultivariateNormal):
        mean, variance = mean.T, variance.T
    assert_equals_source(spec, points, mean, variance)
    return spec


LEAVES = {
    "rbf": kernels.RBFKernel,
    "matern 1/2": lambda **options: kernels.MaternKernel(0.5, **options),
    "matern 3/2": lambda **options: kernels.MaternKernel(1.5, **options),
    "matern 5/2": kernels.MaternKernel,
    "rational quadratic": kernels.RQKernel,
    "periodic": lambda ard_num_dims, **options: kernels.PeriodicKernel(
        **({"ard_num_dims": ard_num_dims} if ard_num_dims else {}), **options
    ),
    "linear": kernels.LinearKernel,
    "polynomial": lambda **options: kernels.PolynomialKernel(3, **options),
    "constant": lambda ard_num_dims, **options: kernels.ConstantKernel(**options),
}


@pytest.mark.parametrize("ard", [None, 3])
@pytest.mark.parametrize("name", LEAVES)
def test_kernels(name, ard):
    spec = assert_converts(exact(kernels.ScaleKernel(LEAVES[name](ard_num_dims=ard))))
    assert spec["check"]["tolerance"] == 1e-6


@pytest.mark.filterwarnings("ignore:KeOps is not installed")
@pytest.mark.parametrize("name", ["RBFKernel", "MaternKernel", "PeriodicKernel"])
def test_keops_kernels(name):
    assert_converts(exact(kernels.ScaleKernel(getattr(kernels.keops, name)(ard_num_dims=3))))


@pytest.mark.parametrize("name", LEAVES)
def test_batched_kernels(name):
    kernel = kernels.ScaleKernel(LEAVES[name](ard_num_dims=3, batch_shape=TWO), batch_shape=TWO)
    likelihood = likelihoods.GaussianLikelihood(batch_shape=TWO)
    model = exact(kernel, means.LinearMean(3, TWO), likelihood, x=torch.stack([X, X**2]), y=YS.T)
    assert noise_variances(assert_converts(model)) == likelihood.noise.ravel().tolist()


@pytest.mark.parametrize(
    "mean", [means.ZeroMean(), means.LinearMean(3), means.LinearMean(3, bias=False)]
)
def test_means(mean):
    assert_converts(exact(mean=mean))


@st.composite
def kernel_trees(draw, width=3, depth=2):
    some = st.lists(st.integers(0, width - 1), min_size=1, unique=True)
    active = draw(st.none() | some)
    width = len(active) if active else width
    if depth and draw(st.booleans()):
        combination = draw(st.sampled_from([kernels.AdditiveKernel, kernels.ProductKernel]))
        inner = combination(*(draw(kernel_trees(width, depth - 1)) for _ in range(2)))
        return kernels.ScaleKernel(inner, active_dims=active)
    ard = draw(st.sampled_from([None, width]))
    leaf = LEAVES[draw(st.sampled_from(list(LEAVES)))](ard_num_dims=ard, active_dims=active)
    return kernels.ScaleKernel(leaf) if draw(st.booleans()) else leaf


def test_a_product_of_sums_with_little_noise():
    kernel = (kernels.LinearKernel() + kernels.ConstantKernel()) * (
        kernels.RBFKernel() + kernels.RQKernel()
    )
    x, y = map(torch.from_numpy, data(n=80, d=1))
    model = exact(kernel, x=x, y=y[:, 0])
    model.likelihood.noise = 2e-4
    spec, points = from_gpytorch(model), torch.linspace(-1, 2, 9).double()
    assert spec["check"]["tolerance"] == 1e-6
    with torch.no_grad():  # GPyTorch's own product adds jitter here, so solve it densely.
        both = torch.cat([x[:, 0], points])
        first, second = (part(both).to_dense() for part in kernel.kernels)
        k, constant = first * second, model.trend.constant
        weights = torch.linalg.solve(k[:80, :80] + 2e-4 * torch.eye(80).double(), k[:80, 80:])
        mean = constant + (y[:, 0] - constant) @ weights
        variance = (k[80:, 80:] - k[80:, :80] @ weights).diagonal()
    assert_equals_source(spec, points, mean, variance)


# GPyTorch multiplies sums of kernels through Cholesky factors, which may need jitter.
@pytest.mark.filterwarnings("ignore:A not p.d., added jitter")
@settings(max_examples=40, deadline=None, derandomize=True)
@given(kernel_trees())
def test_random_kernel_trees_with_nested_active_dims(kernel):
    assert_converts(exact(kernel))


def test_one_input_given_as_a_vector():
    assert_converts(exact(x=X[:, 0]), points=POINTS[:, :1])


@pytest.mark.parametrize("learn", [False, True])
def test_noise_for_each_row(learn):
    noise = torch.from_numpy(np.geomspace(0.004, 0.5, len(X)))
    likelihood = likelihoods.FixedNoiseGaussianLikelihood(noise, learn_additional_noise=learn)
    spec = assert_converts(exact(likelihood=likelihood), likelihood)
    extra = likelihood.second_noise.item() if learn else 0
    np.testing.assert_allclose(spec["noise_variance"], noise.numpy() + extra)


class Batched(Exact):
    def forward(self, x):
        return MultitaskMultivariateNormal.from_batch_mvn(super().forward(x))


@pytest.mark.parametrize("options", [{}, {"has_task_noise": False}, {"has_global_noise": False}])
def test_independent_outputs_under_a_multitask_likelihood(options):
    likelihood = likelihoods.MultitaskGaussianLikelihood(2, **options)
    kernel = kernels.ScaleKernel(kernels.MaternKernel(), batch_shape=TWO)
    model = exact(kernel, means.ConstantMean(batch_shape=TWO), likelihood, y=YS, cls=Batched)
    specs = assert_converts(model)
    latent = model(X[:1] + 1)
    noise = (likelihood(latent).variance - latent.variance)[0]
    assert noise_variances(specs) == pytest.approx(noise.tolist())


def test_a_model_list():
    parts = [exact(), exact(kernels.RQKernel(), x=X[:5], y=YS[:5, 1])]
    model = gpytorch.models.IndependentModelList(*parts)
    assert from_gpytorch(model, model.likelihood) == [assert_converts(part) for part in parts]


def test_a_model_list_needs_the_same_inputs():
    model = gpytorch.models.IndependentModelList(exact(), exact(x=X[:, :2]))
    with pytest.raises(UnsupportedModel, match="same columns"):
        from_gpytorch(model)


def test_a_fantasy_model():
    model = exact().eval()
    model(X[:2] + 1)
    assert len(assert_converts(model.get_fantasy_model(X[:2] + 1, Y[:2]))["y"]) == len(X) + 2


def test_a_float32_model_is_read_in_float64():
    model = shaken(Exact(X.float(), Y.float()))
    spec = from_gpytorch(model)
    assert model.train_inputs[0].dtype == torch.float32
    assert spec == assert_converts(model.double())


def test_the_users_settings_change_nothing_and_are_kept():
    model = exact().eval()
    expected = from_gpytorch(model)
    with (
        gpytorch.settings.fast_pred_var(),
        gpytorch.settings.fast_computations(True, True, True),
        gpytorch.settings.max_cholesky_size(0),
        gpytorch.settings.max_root_decomposition_size(2),
        gpytorch.settings.min_variance(double_value=0.3),
        gpytorch.settings.lazily_evaluate_kernels(False),
        gpytorch.settings.prior_mode(),
    ):
        before = snapshot(model)
        assert from_gpytorch(model) == expected
        assert snapshot(model) == before


class Variational(gpytorch.models.ApproximateGP):
    def __init__(self, strategy, distribution, batch=(), wrap=None):
        batch = torch.Size(batch)
        points = torch.from_numpy(data(n=16, d=3)[0]).float()
        inner = strategy(self, points, distribution(16, batch_shape=batch))
        super().__init__(wrap(inner) if wrap else inner)
        self.m = means.ConstantMean(batch_shape=batch)
        self.k = kernels.ScaleKernel(kernels.MaternKernel(batch_shape=batch), batch_shape=batch)

    def forward(self, x):
        return MultivariateNormal(self.m(x), self.k(x))


def trained(model, x=X):
    model.to(x.dtype)(x)  # The first call initialises the distribution.
    return shaken(model).eval()


STRATEGIES = [variational.VariationalStrategy, variational.UnwhitenedVariationalStrategy]
CHOLESKY = variational.CholeskyVariationalDistribution


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(
    "distribution",
    [
        CHOLESKY,
        variational.MeanFieldVariationalDistribution,
        variational.DeltaVariationalDistribution,
        variational.NaturalVariationalDistribution,
        variational.TrilNaturalVariationalDistribution,
    ],
)
def test_a_variational_gp_keeps_its_own_posterior(strategy, distribution):
    model, likelihood = trained(Variational(strategy, distribution)), exact().likelihood
    whitened = strategy is variational.VariationalStrategy
    spec = assert_converts(model, likelihood, jitter=1e-6 * whitened)
    assert spec["inducing"]["whitened"] == whitened
    assert len(spec["inducing"]["x"]) == 16
    assert "y" not in spec
    assert spec["noise_variance"] == likelihood.noise.item()


def test_independent_variational_outputs():
    def wrap(inner):
        return variational.IndependentMultitaskVariationalStrategy(inner, 2)

    model = trained(Variational(STRATEGIES[0], CHOLESKY, TWO, wrap))
    model.noise = shaken(likelihoods.MultitaskGaussianLikelihood(2).double())
    expected = model.noise.noise + model.noise.task_noises
    assert noise_variances(assert_converts(model, jitter=1e-6)) == expected.tolist()


def test_a_float32_variational_gp_in_the_middle_of_training():
    model = trained(Variational(STRATEGIES[0], CHOLESKY), X.float()).train()
    likelihood = likelihoods.GaussianLikelihood()
    gpytorch.mlls.VariationalELBO(likelihood, model, len(X))(model(X.float()), Y.float()).backward()
    before = snapshot(model), snapshot(likelihood)
    spec = from_gpytorch(model, likelihood)
    assert (snapshot(model), snapshot(likelihood)) == before
    assert parse_spec(spec).teachers[0].data.jitter == 1e-4
    posterior = model.eval()(torch.from_numpy(POINTS).float())
    mean, variance = posterior.mean.detach(), posterior.variance.detach() - 1e-4
    assert_equals_source(spec, POINTS, mean, variance, tolerance=1e-4)  # float32's rounding.


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda m, x: MultivariateNormal(m.trend(x), m.similarity(x.tanh())), "the inputs"),
        (lambda m, x: MultivariateNormal(m.trend(x), m.similarity(x.clamp(-99, 99))), "the inputs"),
        (lambda m, x: MultivariateNormal(m.trend(x), m.similarity(x) + m.similarity(-x)), "inputs"),
        (lambda m, x: MultivariateNormal(m.trend(x), m.similarity(x) * m.similarity(x)), "results"),
        (lambda m, x: MultivariateNormal(m.trend(x), m.similarity(x).add_jitter()), "results"),
        (lambda m, x: MultivariateNormal(m.trend(x) + x[:, 0], m.similarity(x)), "a mean"),
        (lambda m, x: m.trend(x), "returns a Tensor"),
        (lambda m, x, task: None, "fails"),
    ],
)
def test_a_custom_forward_is_refused(forward, message):
    model = exact(cls=type("Deep", (Exact,), {"forward": forward}))
    with pytest.raises(UnsupportedModel, match=f"Deep: its custom `forward` .*{message}"):
        from_gpytorch(model)


@pytest.mark.parametrize(
    "covariance",
    [
        lambda m, x: m.similarity(x) + m.second(x),
        lambda m, x: 2 * m.similarity(x),
        lambda m, x: m.similarity(x[..., 1:]),
        lambda m, x: 0.5 * (m.similarity(x[..., :1]) + m.second(x[..., [2, 0]])) + m.second(x),
    ],
)
def test_a_forward_may_add_and_scale_kernels_of_chosen_columns(covariance):
    class Additive(Exact):
        def forward(self, x):
            return MultivariateNormal(self.trend(x), covariance(self, x))

    model = exact(cls=Additive)
    model.second = shaken(kernels.ScaleKernel(kernels.MaternKernel(active_dims=[1])).double())
    assert_converts(model)


def test_a_forward_that_differs_only_near_the_data_fails_the_check():
    class Bumped(Exact):
        def forward(self, x):
            at_data = torch.isin(x[:, 0], X[:, 0])
            return MultivariateNormal(self.trend(x) + 1e-3 * at_data, self.similarity(x))

    with pytest.raises(UnsupportedModel, match="a spec cannot express"):
        from_gpytorch(exact(cls=Bumped))


def test_a_subclass_that_only_sets_defaults():
    class Rough(kernels.MaternKernel):
        def __init__(self):
            super().__init__(nu=1.5)

    assert_converts(exact(Rough()))


class WithMean(Exact):
    def __call__(self, x):
        return super().__call__(x) + 1


class Sine(means.Mean):
    def forward(self, x):
        return x[:, 0].sin()


class Multitask(Exact):
    def forward(self, x):
        return MultitaskMultivariateNormal(self.trend(x), self.similarity(x))


def multitask():
    kernel = kernels.MultitaskKernel(kernels.RBFKernel(), 2)
    mean = means.MultitaskMean(means.ConstantMean(), 2)
    return exact(kernel, mean, likelihoods.MultitaskGaussianLikelihood(2), y=YS, cls=Multitask)


def correlated_noise():
    kernel, mean = kernels.RBFKernel(batch_shape=TWO), means.ZeroMean(TWO)
    return exact(kernel, mean, likelihoods.MultitaskGaussianLikelihood(2, 1), y=YS, cls=Batched)


def sparse():
    return kernels.InducingPointKernel(kernels.RBFKernel(), X[:4], exact().likelihood)


def with_likelihood(model, likelihood=None):
    model.likelihood = likelihood or likelihoods.GaussianLikelihood()
    return model


def mixed(inner):
    return variational.LMCVariationalStrategy(inner, 3, 2)


REFUSED = {
    "MultitaskKernel: correlates": multitask,
    "MultitaskGaussianLikelihood: with rank=1": correlated_noise,
    "takes 2 tensors": lambda: exact(x=(X, torch.zeros(len(X), 1, dtype=torch.long))),
    "InducingPointKernel: approximates": lambda: exact(sparse()),
    "RFFKernel: approximates": lambda: exact(kernels.ScaleKernel(kernels.RFFKernel(8, 3))),
    "GridInterpolationKernel: approximates": lambda: exact(
        kernels.GridInterpolationKernel(kernels.RBFKernel(), 5, 3)
    ),
    "SpectralMixtureKernel": lambda: exact(kernels.SpectralMixtureKernel(2, 3)),
    "CosineKernel": lambda: exact(kernels.RBFKernel() * kernels.CosineKernel()),
    "RBFKernelGrad: overrides RBFKernel.forward": lambda: exact(
        kernels.RBFKernelGrad(),
        means.ConstantMeanGrad(),
        likelihoods.MultitaskGaussianLikelihood(4),
        y=YS.repeat(1, 2),
        cls=Multitask,
    ),
    "PolynomialKernel: the power": lambda: exact(kernels.PolynomialKernel(1.5)),
    "Sine: a spec's mean": lambda: exact(mean=Sine()),
    "WithMean: overrides ExactGP.__call__": lambda: exact(cls=WithMean),
    r"batch of GPs, of shape \(3, 2\)": lambda: exact(y=YS.T.repeat(3, 1, 1)),
    r"batch of GPs, of shape \(2,\)": lambda: exact(kernels.RBFKernel(batch_shape=TWO)),
    "every training target is NaN": lambda: exact(y=Y * torch.nan),
    "has 3 noises for 14": lambda: exact(
        likelihood=likelihoods.FixedNoiseGaussianLikelihood(torch.ones(3))
    ),
    "DirichletClassificationLikelihood": lambda: exact(
        likelihood=likelihoods.DirichletClassificationLikelihood((Y > 0).long())
    ),
    "BernoulliLikelihood": lambda: with_likelihood(
        trained(Variational(STRATEGIES[0], CHOLESKY)), likelihoods.BernoulliLikelihood()
    ),
    "LMCVariationalStrategy: correlates": lambda: with_likelihood(
        Variational(STRATEGIES[0], CHOLESKY, TWO, mixed)
    ),
    "CiqVariationalStrategy": lambda: with_likelihood(
        Variational(variational.CiqVariationalStrategy, CHOLESKY)
    ),
    "Linear: expected a GPyTorch": lambda: torch.nn.Linear(1, 1),
    "dict: expected a GPyTorch": lambda: dict(exact().state_dict()),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals_name_the_part(message):
    with pytest.raises(UnsupportedModel, match=message):
        from_gpytorch(REFUSED[message]())


@pytest.mark.parametrize(("x", "y"), [(None, None), (X, None), (X[:0], Y[:0])])
def test_hyperparameters_without_data(x, y):
    with pytest.raises(InvalidInput, match="training data is missing") as refusal:
        from_gpytorch(Exact(x, y))
    assert refusal.value.code == "missing_data"


def test_an_untrained_variational_gp():
    with pytest.raises(InvalidInput, match="train its variational distribution"):
        from_gpytorch(with_likelihood(Variational(STRATEGIES[0], CHOLESKY)))


def test_a_missing_or_foreign_likelihood():
    with pytest.raises(InvalidInput, match="likelihood: a variational GP needs"):
        from_gpytorch(trained(Variational(STRATEGIES[0], CHOLESKY)))
    with pytest.raises(InvalidInput, match="likelihood: differs"):
        from_gpytorch(exact(), likelihoods.GaussianLikelihood())


def test_botorch_is_not_imported():  # It would change GPyTorch's global settings.
    script = (
        "import sys, torch; from distill.interop.from_gpytorch import from_gpytorch;"
        "from tests.distill.interop.torch_models import Exact;"
        "from_gpytorch(Exact(torch.rand(3), torch.rand(3))); assert 'botorch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[3])
