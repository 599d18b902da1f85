import numpy as np
import pytest
import torch
from botorch.fit import fit_gpytorch_mll
from botorch.models import (
    KroneckerMultiTaskGP,
    MixedSingleTaskGP,
    ModelListGP,
    MultiTaskGP,
    SingleTaskGP,
    SingleTaskMultiFidelityGP,
    SingleTaskVariationalGP,
)
from botorch.models.fully_bayesian import SaasFullyBayesianSingleTaskGP
from botorch.models.gpytorch import GPyTorchModel
from botorch.models.kernels.categorical import CategoricalKernel
from botorch.models.transforms import input as transforms
from botorch.models.transforms.input import Normalize
from botorch.models.transforms.outcome import ChainedOutcomeTransform, Log, Standardize
from gpytorch import kernels, means, variational
from gpytorch.mlls import ExactMarginalLogLikelihood

from distill.errors import InvalidInput, UnsupportedModel
from distill.interop.from_botorch import from_botorch
from distill.interop.from_gpytorch import from_gpytorch
from distill.teachers.spec import parse_spec
from tests.distill.interop.oracle import (
    assert_equals_source,
    data,
    fresh_points,
    noise_variances,
    predict,
)
from tests.distill.interop.torch_models import Exact, shaken, snapshot

# BoTorch's advice on modelling, which these models ignore on purpose.
pytestmark = pytest.mark.filterwarnings(
    "ignore::botorch.exceptions.warnings.InputDataWarning",
    "ignore::botorch.exceptions.warnings.UserInputWarning",
)

UNIT, YS = map(torch.from_numpy, data(d=3, outputs=2))
BOUNDS = torch.tensor([[0.1, -1000.3, 5], [0.7, 0.1, 5.01]], dtype=torch.float64)
X = BOUNDS[0] + UNIT * (BOUNDS[1] - BOUNDS[0])
YS = 1000 + YS * torch.tensor([30, 0.1])
Y = YS[:, :1]
CODES = torch.tensor([[i % 3, 10 + 5 * (i % 2)] for i in range(len(X))])
MIXED = torch.cat([CODES[:, :1], X[:, :2], CODES[:, 1:]], dim=1)


def gp(y=Y, noise=None, x=X, **options):
    options.setdefault("input_transform", Normalize(3, bounds=BOUNDS))
    return shaken(SingleTaskGP(x, y, noise, **options))


def assert_converts(model, x=X, coded=(), jitter=0.0):
    before = snapshot(model)
    spec, points = from_botorch(model), fresh_points(x.numpy(), coded)
    assert snapshot(model) == before
    with torch.no_grad():
        posterior = model.posterior(torch.from_numpy(points))
        assert_equals_source(spec, points, posterior.mean, posterior.variance - jitter)
    return spec


def observation_noise(model, x=X):
    noisy, latent = (model.posterior(x[:1], observation_noise=flag) for flag in (True, False))
    return (noisy.variance - latent.variance)[0].tolist()


def test_a_fitted_model_in_eval_and_in_train_mode():
    model = SingleTaskGP(X, Y, input_transform=Normalize(3))
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    spec = assert_converts(model.eval())
    assert assert_converts(model.train()) == spec
    assert spec["x"] == X.tolist()
    assert spec["check"]["tolerance"] == 1e-6
    assert "bounds" not in spec
    np.testing.assert_allclose(spec["y"], Y[:, 0])


@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize("fixed_noise", [False, True])
def test_outputs_and_their_noise(outputs, fixed_noise):
    y = YS[:, :outputs]
    noise = y.var(0) * torch.linspace(0.004, 0.5, len(y))[:, None] if fixed_noise else None
    model = gp(y, noise)
    spec = assert_converts(model)
    assert noise_variances(spec) == pytest.approx(observation_noise(model))
    assert parse_spec(spec).bounds.tolist() == BOUNDS.T.tolist()


def vector(*values):
    return torch.tensor(values, dtype=torch.float64)


@pytest.mark.parametrize(
    ("transform", "bounds"),
    [
        (None, None),
        (transforms.InputStandardize(3), None),
        (transforms.AffineInputTransform(3, vector(2, -300, 0.1), vector(1, 2, 3)), None),
        (Normalize(3, bounds=vector([1, 0, 0], [3, 0.002, 50]), reverse=True), None),
        (Normalize(3, bounds=BOUNDS, transform_on_eval=False), None),
        (Normalize(3, bounds=BOUNDS, transform_on_train=False), BOUNDS.T.tolist()),
        (Normalize(3, bounds=BOUNDS, center=0), BOUNDS.T.tolist()),
        (Normalize(3, indices=[1, 0], bounds=BOUNDS), [[0.1, 0.7], [-1000.3, 0.1], None]),
        (
            transforms.ChainedInputTransform(
                first=transforms.AffineInputTransform(3, vector(-1000), vector(2), indices=[1]),
                then=Normalize(3, indices=[1], bounds=vector([0], [1.5])),
                last=transforms.InputStandardize(3, indices=[0, 2]),
            ),
            [None, [-1498, 2], None],
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_affine_input_transforms(transform, bounds):
    model = gp(input_transform=transform, mean_module=means.LinearMean(3))
    assert assert_converts(model).get("bounds") == bounds


@pytest.mark.parametrize(
    "transform", [None, ChainedOutcomeTransform(a=Standardize(1), b=Standardize(1))]
)
def test_outcome_transforms(transform):
    assert_converts(gp(outcome_transform=transform))


@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize("fixed_noise", [False, True])
def test_after_conditioning_on_observations(outputs, fixed_noise):
    y = YS[:, :outputs]
    noise = torch.full_like(y, 0.01) if fixed_noise else None
    model = gp(y[:10], noise[:10] if fixed_noise else None, X[:10], input_transform=Normalize(3))
    model.posterior(X[:1])
    extra = {"noise": noise[10:]} if fixed_noise else {}
    newer = model.condition_on_observations(X[10:], y[10:], **extra)
    for mode in (False, True):
        for output, values in zip(
            parse_spec(assert_converts(newer.train(mode))).teachers, y.T, strict=True
        ):
            np.testing.assert_allclose(output.data.x, X)
            np.testing.assert_allclose(output.data.y, values)


def test_training_data_that_was_replaced_in_eval_mode():
    model = gp().eval()
    model.set_train_data(UNIT.flip(0), strict=False)
    np.testing.assert_allclose(assert_converts(model)["x"], X.flip(0))


def test_float32_bounds_hold_the_decimals_that_were_typed():
    transform = Normalize(3, bounds=torch.tensor([[0.1, 0.0, -300.0], [0.7, 0.5, 300.0]]))
    (low, high), *exact = from_botorch(SingleTaskGP(X, Y, input_transform=transform))["bounds"]
    assert 0.1 - 1e-6 < low <= 0.1
    assert 0.7 <= high < 0.7 + 1e-6
    assert exact == [[0, 0.5], [-300, 300]]


@pytest.mark.parametrize("training", [False, True])
def test_a_float32_model(training):
    def build():
        return gp(Y.float(), x=X.float(), input_transform=Normalize(3, bounds=BOUNDS.float()))

    spec = from_botorch(build().train(training))
    assert spec == assert_converts(build().double())


@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize("indices", [[1, 2], None])
def test_mixed_inputs(outputs, indices):
    bounds = vector([0, 0.1, -1000.3, 10], [2.9, 0.7, 0.1, 17])
    transform = Normalize(4, indices=indices, bounds=bounds)
    model = shaken(MixedSingleTaskGP(MIXED, YS[:, :outputs], [0, -1], input_transform=transform))
    parsed = parse_spec(assert_converts(model, MIXED, coded=(0, 3)))
    assert [item.levels for item in parsed.inputs.items] == [(0, 1, 2), None, None, (10, 15)]
    assert parsed.bounds[1:3].tolist() == bounds.T[1:3].tolist()


def test_only_categorical_inputs():
    assert_converts(shaken(MixedSingleTaskGP(CODES.double(), Y, [0, 1])), CODES.double(), (0, 1))


def test_relabelled_levels_give_the_same_teacher_and_a_new_one_is_refused():
    def relabel(x):
        return np.column_stack([np.array([7, 2, 4])[x[:, 0].astype(int)], x[:, 1:]])

    def convert(x):
        transform = Normalize(4, indices=[1, 2])
        model = MixedSingleTaskGP(torch.from_numpy(x), Y, [0, 3], input_transform=transform)
        return from_botorch(shaken(model))

    x, points = MIXED.numpy(), fresh_points(MIXED.numpy(), coded=(0, 3))
    spec = convert(relabel(x))
    np.testing.assert_allclose(predict(spec, relabel(points)), predict(convert(x), points))
    with pytest.raises(InvalidInput, match="unknown level 3"):
        predict(spec, [[3, 0.5, 0, 10]])


def test_a_model_list():
    model = ModelListGP(gp(), gp(YS[:6, 1:], x=X[:6], input_transform=Normalize(3)))
    specs = assert_converts(model)
    assert [len(spec["y"]) for spec in specs] == [len(X), 6]
    assert from_gpytorch(model) == specs


def test_the_models_of_a_list_share_their_levels():
    parts = (MixedSingleTaskGP(MIXED[rows], Y[rows], [0, 3]) for rows in (slice(2), slice(2, 6)))
    specs = assert_converts(shaken(ModelListGP(*parts)), MIXED, coded=(0, 3))
    assert specs[0]["categories"] == {"x0": [0, 1, 2], "x3": [10, 15]}


@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize("whitened", [False, True])
def test_a_variational_model(outputs, whitened):
    model = SingleTaskVariationalGP(
        X,
        YS[:, :outputs],
        inducing_points=UNIT[:6],
        variational_strategy=(
            variational.VariationalStrategy
            if whitened
            else variational.UnwhitenedVariationalStrategy
        ),
        input_transform=Normalize(3, bounds=BOUNDS),
        outcome_transform=Standardize(outputs),
    )
    model(X)
    jitter = 1e-6 * whitened * YS[:, :outputs].var(0)
    spec = assert_converts(shaken(model), jitter=jitter)
    assert noise_variances(spec) == pytest.approx(observation_noise(model))


def test_a_gpytorch_model_with_the_botorch_mixin():
    class Custom(Exact, GPyTorchModel):
        _num_outputs = 1

    assert_converts(shaken(Custom(UNIT, Y[:, 0] - 1000).double()), UNIT)


def test_from_gpytorch_does_not_lose_the_transforms():
    model = gp()
    assert from_gpytorch(model, model.likelihood) == from_botorch(model)


class Optimistic(SingleTaskGP):
    def posterior(self, X, **options):
        return super().posterior(X + 1, **options)


def standardised_then_logged():
    model = gp()
    model.outcome_transform = ChainedOutcomeTransform(a=model.outcome_transform, b=Log())
    return model


REFUSED = {
    "Standardize: comes before a Log": standardised_then_logged,
    "Warp: a spec can express only": lambda: gp(x=UNIT, input_transform=transforms.Warp(3, [0])),
    "Log10": lambda: gp(
        input_transform=transforms.ChainedInputTransform(a=Normalize(3), b=transforms.Log10([0]))
    ),
    "Round": lambda: gp(input_transform=transforms.Round([1])),
    "MultiTaskGP: correlates": lambda: MultiTaskGP(MIXED[:, :2], Y, 0),
    "KroneckerMultiTaskGP": lambda: KroneckerMultiTaskGP(UNIT, YS),
    "SaasFullyBayesianSingleTaskGP": lambda: SaasFullyBayesianSingleTaskGP.__new__(
        SaasFullyBayesianSingleTaskGP
    ),
    "LinearTruncatedFidelityKernel": lambda: SingleTaskMultiFidelityGP(
        UNIT, Y, data_fidelities=[2]
    ),
    "Optimistic: overrides .*posterior": lambda: Optimistic(UNIT, Y),
    "batch of GPs": lambda: SingleTaskGP(UNIT.repeat(2, 1, 1), Y.repeat(2, 1, 1)),
    "either categorical or numeric": lambda: gp(
        covar_module=kernels.RBFKernel() * CategoricalKernel(active_dims=[0])
    ),
    "own prediction fails": lambda: gp(YS, outcome_transform=Standardize(2, outputs=[0])),
    "goes to from_gpytorch": lambda: Exact(UNIT, Y[:, 0]),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals_name_the_part(message):
    model = REFUSED[message]()
    with pytest.raises(UnsupportedModel, match=message):
        from_botorch(model)
