"""A refit keeps the noise that was stated, and fits again the noise that was fitted."""

import numpy as np
import pytest
import torch
from botorch.models import SingleTaskGP
from gpytorch.likelihoods import FixedNoiseGaussianLikelihood, GaussianLikelihood
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel

import distill

X = np.linspace(0, 1, 25)[:, None]
Y = np.sin(3 * X) + np.random.default_rng(0).normal(0, 0.01, X.shape)
SPEC = {"kernel": {"type": "rbf"}, "x": X, "y": Y, "noise_variance": 0.04}


def refitted(model):
    return distill.Model.from_bytes(model.to_bytes()).redistill(refit=True, effort="fast")


def noise_of(model):
    return model.predict([0.5]).noise_variance.item()


def botorch(**keywords):
    return distill.from_botorch(SingleTaskGP(torch.tensor(X), torch.tensor(Y), **keywords))


def sklearn(white, **keywords):
    kernel = RBF(0.5, "fixed") + white
    return distill.from_sklearn(GaussianProcessRegressor(kernel, **keywords).fit(X, Y))


@pytest.mark.parametrize(
    ("source", "stated"),
    [
        (lambda: distill.Dataset(X, Y, noise_variance=0.04), 0.04),
        (lambda: distill.Dataset(X, Y, noise_variance=0), 0),
        (lambda: SPEC, 0.04),
        (lambda: botorch(train_Yvar=torch.full(Y.shape, 0.04, dtype=torch.float64)), 0.04),
        (lambda: sklearn(WhiteKernel(0.03, "fixed"), alpha=0.01), 0.04),
        (lambda: sklearn(WhiteKernel(0.03), alpha=0.01, optimizer=None), 0.04),
    ],
)
def test_a_stated_noise_stays(source, stated):
    model = refitted(distill.train(source(), effort="fast").observe([0.51], np.sin([1.53])))
    assert noise_of(model) == pytest.approx(stated, rel=1e-12)
    # 26 rows cannot know more than 26 measurements at one point would.
    assert model.predict([0.5]).variance.item() > stated / 26


@pytest.mark.parametrize("source", [lambda: distill.Dataset(X, Y), botorch])
def test_a_fitted_noise_follows_the_rows_but_not_those_that_state_their_own(source):
    rng, model = np.random.default_rng(1), distill.train(source(), effort="fast")
    x = rng.uniform(0, 1, 200)
    y = np.sin(3 * x) + rng.normal(0, 0.2, 200)
    assert noise_of(refitted(model.observe(x, y))) == pytest.approx(0.04, rel=0.35)
    assert noise_of(refitted(model.observe(x, y, noise_variance=0.04))) < 3e-4


def test_only_the_fitted_part_of_a_noise_moves():
    model = refitted(refitted(distill.train(SPEC | {"fitted_noise_variance": 0.03})))
    assert 0.01 < noise_of(model) < 0.012


def test_converters_say_what_was_fitted():
    spec = sklearn(WhiteKernel(), alpha=1e-5, normalize_y=True)
    assert spec["noise_variance"] - spec["fitted_noise_variance"] == pytest.approx(1e-5 * Y.var())
    fixed = torch.full((25,), 0.04, dtype=torch.float64)
    both = FixedNoiseGaussianLikelihood(fixed, learn_additional_noise=True)
    spec = botorch(likelihood=both)
    assert spec["fitted_noise_variance"] == pytest.approx(both.second_noise.item() * Y.var(ddof=1))
    assert spec["spec_version"] == 3
    for likelihood in (
        FixedNoiseGaussianLikelihood(fixed),
        GaussianLikelihood().requires_grad_(False),
    ):
        spec = botorch(likelihood=likelihood)
        assert "fitted_noise_variance" not in spec


def test_a_stated_noise_that_the_rows_contradict_is_kept_with_a_warning():
    rng = np.random.default_rng(0)
    spec = SPEC | {"x": np.repeat(np.linspace(0, 1, 30), 3)[:, None], "y": rng.normal(size=90)}
    with pytest.warns(distill.DistillWarning, match="kept the noise variance of 0.04 as stated"):
        assert noise_of(refitted(distill.train(spec))) == 0.04


def test_more_cannot_have_been_fitted_than_there_is():
    with pytest.raises(distill.DistillError, match=r"fitted_noise_variance: .* at most 0\.04"):
        distill.train(SPEC | {"fitted_noise_variance": 0.05})
