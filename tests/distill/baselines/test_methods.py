"""The comparison methods as a user meets them. The shared `model` fixture tests their answers."""

from functools import cache
from typing import get_args

import numpy as np
import onnxruntime
import pytest
import torch
from numpy.testing import assert_allclose

import distill
from benchmarks import scenes
from distill import limits
from distill.baselines import paper
from distill.options import Method
from tests import oracle

pytestmark = pytest.mark.filterwarnings("ignore::distill.DistillWarning")

METHODS = [method for method in get_args(Method) if method != "fkl"]
# The functional losses take the most steps. `trained` keeps each model for all of its tests.
LONG = ("paper_fkl", "felbo_gp", "felbo_white")
TRAINED = [pytest.param(one, marks=[pytest.mark.slow] if one in LONG else []) for one in METHODS]
QUICK = {"effort": "fast", "width": 8}

X, Y = scenes.rows("gap")
SPEC = {"kernel": {"type": "rbf", "lengthscale": 0.6, "variance": 0.4}, "noise_variance": 0.01}
SPEC |= {"x": X[:, None], "y": Y, "bounds": [scenes.BOUNDS]}
IN_GAP = np.linspace(*scenes.GAP, 101)[:, None]


@cache
def trained(method):
    return distill.train(SPEC, method=method, effort="fast")


@pytest.fixture
def few_steps(monkeypatch):
    """For tests of what a method does with its input, rather than of how far it gets."""
    monkeypatch.setattr(paper, "_ML_STEPS", 1000)
    monkeypatch.setattr(paper, "_FUNCTIONAL_STEPS", 1000)


def features(model, x):
    session = onnxruntime.InferenceSession(model.to_onnx(graph="features", precision="float64"))
    return session.run(["features"], {"x": x})[0][:, 0, : model.fidelity.size]


@pytest.mark.parametrize("features", ["auto", "neural"])
def test_in_the_gap_the_default_students_std_is_within_15_percent_of_the_gps(features):
    model = distill.train(SPEC, features=features)
    assert model.fidelity.features == {"auto": "kernel", "neural": "neural"}[features]
    ratio = model.predict(IN_GAP).std[:, 0] / np.sqrt(oracle.moments(SPEC, IN_GAP)[1])
    assert np.abs(ratio - 1).max() < 0.15


@pytest.mark.parametrize("method", TRAINED)
def test_each_method_fits_the_rows_and_learns_its_own_noise(method):
    model = trained(method)
    prediction = model.predict(X)
    assert np.sqrt(np.mean((prediction.mean[:, 0] - scenes.truth(X)) ** 2)) < 0.12
    assert 0.08 < np.sqrt(prediction.noise_variance[0, 0]) < 0.25
    assert prediction.noise_variance[0, 0] != pytest.approx(SPEC["noise_variance"])
    assert model.fidelity.size == (100 if method == "last_layer" else 50)
    again = distill.Model.from_bytes(model.to_bytes())
    assert again.describe() == model.describe()
    assert again.to_onnx() == model.to_onnx()


@pytest.mark.parametrize("method", TRAINED)
def test_the_report_is_honest_and_there_is_no_gate(method):
    model, x = trained(method), np.linspace(*scenes.BOUNDS, 801)[:, None]
    ours, (mean, variance) = model.predict(x), oracle.moments(SPEC, x)
    ratio = ours.variance[:, 0] / variance
    kl = np.mean((ours.mean[:, 0] - mean) ** 2 / variance + ratio - 1 - np.log(ratio)) / 2
    assert model.fidelity.kl_domain == pytest.approx(kl, rel=0.15)
    assert not model.fidelity.target_met
    assert f"{method!r} is for comparison" in model.fidelity.warnings[-1]


@pytest.mark.slow
def test_the_marginal_likelihood_is_overconfident_in_the_gap_where_the_fkl_is_not():
    gp = np.sqrt(oracle.moments(SPEC, IN_GAP)[1][50])
    assert trained("marginal_likelihood").predict(0).std < 0.5 * gp
    assert trained("marginal_likelihood").fidelity.kl_domain > 0.5  # Above the gate.
    assert trained("paper_fkl").predict(0).std == pytest.approx(gp, rel=0.3)


def test_thorough_takes_the_chosen_steps_anew_on_all_rows(monkeypatch):
    descents, descend = [], paper.descend

    def counted(learner, rows, pool, run):
        descents.append([len(rows), 0])
        for step in descend(learner, rows, pool, run):
            descents[-1][1] = step
            yield step

    monkeypatch.setattr(paper, "descend", counted)
    monkeypatch.setattr(paper, "_ML_STEPS", 200)
    model = distill.train(SPEC, method="marginal_likelihood", effort="thorough", width=8)
    assert descents == [[180, 200], [200, model.fidelity.outputs[0].curve[0][0]]]


def test_the_notebooks_covariance_is_its_formula_in_standardised_units():
    model, x = trained("last_layer"), np.linspace(-4, 4, 9)[:, None]
    seen, asked = features(model, X[:, None]), features(model, x)
    prediction = model.predict(x, covariance=True, precision="float64")
    precision = seen.T @ seen / (prediction.noise_variance[0, 0] / Y.var()) + np.eye(100)
    expected = Y.var() * (asked @ np.linalg.solve(precision, asked.T) + 1e-5)
    assert_allclose(prediction.covariance[0], expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("method", ["marginal_likelihood", "last_layer"])
@pytest.mark.usefixtures("few_steps")
def test_the_seed_alone_decides_and_units_do_not(method):
    def mean(scale=1, seed=0):
        spec = {**SPEC, "x": scale * X[:40, None], "y": scale * Y[:40], "bounds": None}
        model = distill.train(spec, method=method, seed=seed, **QUICK)
        return model.predict(scale * X[:40]).mean / scale

    state = torch.get_rng_state()
    first = mean()
    assert torch.equal(torch.get_rng_state(), state)
    assert_allclose(mean(scale=1024), first, atol=1e-6)
    assert not np.allclose(mean(seed=1), first, atol=1e-3)


def test_levels_outputs_and_each_rows_noise_are_used(monkeypatch):
    monkeypatch.setattr(paper, "_ML_STEPS", 2500)
    rng = np.random.default_rng(0)
    x, level, poor = rng.uniform(-1, 1, 90), np.arange(90) % 3, np.arange(90) >= 60
    truth = np.column_stack([x + (level == 1), 50 - x])
    y = truth + 0.05 * rng.standard_normal((90, 2)) + 3 * poor[:, None]
    noise = np.where(poor, 9.0, 0.0025)[:, None].repeat(2, axis=1)
    rows = [[value, "abc"[i]] for value, i in zip(x, level, strict=True)]
    data = distill.Dataset(rows, y, noise_variance=noise)
    model = distill.train(data, method="marginal_likelihood", kernel="rbf", **QUICK)
    assert_allclose(model.predict(rows).mean, truth, atol=0.15)


def test_distilling_again_keeps_the_method_and_takes_in_the_observations():
    x = np.linspace(-1, 1, 40)
    observed = trained("marginal_likelihood").observe(x, scenes.truth(x))
    model = observed.redistill()
    assert model.describe()["options"]["method"] == "marginal_likelihood"
    assert (model.observations_since_fit, model.fidelity.size) == (0, 50)
    assert model.fidelity.outputs[0].teacher.rows == len(X) + len(x)
    # Against the model without them, since the step at which it stops hangs on rounding.
    before, after = (
        np.abs(one.predict(x).mean[:, 0] - scenes.truth(x)).mean()
        for one in (trained("marginal_likelihood"), model)
    )
    assert after < before
    ours = observed.redistill(method="fkl")
    assert ours.fidelity.target_met
    assert ours.predict(0).noise_variance == pytest.approx(SPEC["noise_variance"])


@pytest.mark.parametrize("effort", ["balanced", "thorough"])
@pytest.mark.parametrize("method", ["paper_fkl", "last_layer"])
def test_out_of_time_the_best_so_far_is_kept(method, effort):
    model = distill.train(SPEC, method=method, effort=effort, max_seconds=1e-3)
    assert model.fidelity.outputs[0].curve == ((50, model.fidelity.outputs[0].kl),)


@pytest.mark.parametrize("method", ["felbo_gp", "last_layer"])
@pytest.mark.usefixtures("few_steps")
def test_one_exact_row_gives_finite_answers_however_far_away(method):
    spec = {**oracle.ONE_POINT, "noise_variance": 0}
    prediction = distill.train(spec, [-3, 3], method=method, **QUICK).predict([0, 2, 1e70])
    assert np.isfinite(prediction.mean).all()
    assert (prediction.variance > 0).all()
    assert prediction.mean[0] == pytest.approx(1, abs=0.05)
    assert prediction.variance[2] == pytest.approx(1)


def test_what_a_method_cannot_do_is_refused():
    inducing = {"x": [[0.0]], "mean": [1.0], "covariance": [[0.2]], "whitened": True}
    variational = {"kernel": {"type": "rbf"}, "noise_variance": 0.1, "inducing": inducing}
    with pytest.raises(distill.DistillError, match="'felbo_gp' learns from training rows"):
        distill.train(variational, method="felbo_gp")
    with pytest.raises(distill.DistillError, match="'last_layer' learns from training rows"):
        distill.train(variational).redistill(method="last_layer")
    with pytest.raises(distill.DistillError, match="trains a network, but features is 'kernel'"):
        distill.train(SPEC, method="paper_fkl", features="kernel")
    x = np.arange(limits.EXACT_ROWS + 1.0)
    with pytest.raises(distill.DistillError, match=r"10,001 is over the limit.*use 'fkl'"):
        distill.train(distill.Dataset(x, x), method="paper_fkl")
