"""Bounded and pass/fail outputs."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import distill
from tests.distill.test_rows import quietly, reopened

RNG = np.random.default_rng(0)
X = np.linspace(0, 6, 40)
YIELD = np.clip(50 + 70 * np.sin(X) + RNG.normal(0, 2, 40), 0, 100)
LOAD = np.linspace(-3, 3, 80)
CRACKED = RNG.random(80) < special.ndtr(1.5 * LOAD)


@pytest.fixture(scope="module")
def bounded():
    return reopened(distill.train(distill.Dataset(X, {"yield": YIELD}), {"yield": [0, 100]}))


@pytest.fixture(scope="module")
def binary():
    return reopened(distill.train(distill.Dataset({"load": LOAD}, {"cracked": CRACKED})))


def test_means_quantiles_and_draws_stay_inside_the_bounds(bounded):
    x = np.linspace(-1, 7, 200)
    answer = bounded.predict(x)
    quantiles = (answer.quantile(q, noisy=True) for q in (0.001, 0.999))
    for values in (answer.mean, *quantiles, bounded.sample(x, count=5)):
        assert values.min() >= 0 and values.max() <= 100
    truth = np.clip(50 + 70 * np.sin(X), 0, 100)
    assert_allclose(bounded.predict(X).mean[:, 0], truth, atol=4)
    assert bounded.rows()["y"] == YIELD[:, None].tolist()


def test_censored_rows_do_not_pass_for_exact_ones(bounded):
    assert bounded.predict([3.0]).noise_variance.item() == pytest.approx(1.8, rel=0.5)  # As drawn.
    assert bounded.predict([1.5]).log_likelihood([100]).item() == pytest.approx(0, abs=0.05)
    observed = bounded.observe([1.5], [100])
    assert observed.describe()["surprising"] == []
    assert_allclose(observed.predict(X).mean, bounded.predict(X).mean, atol=0.05)


def test_bounds_can_be_stated_later(bounded):
    plain = quietly(distill.train, distill.Dataset(X, {"yield": YIELD}))
    later = plain.redistill(bounds={"yield": [0, 100]})
    assert_allclose(later.predict(X).mean, bounded.predict(X).mean, atol=1e-3)


def test_the_mean_is_the_probability_of_passing(binary):
    x = np.array([-2.5, -0.5, 0.5, 2.5])
    answer = binary.predict(x)
    assert binary.describe()["binary"] == ["cracked"]
    assert (np.abs(answer.mean[:, 0] - special.ndtr(1.5 * x)) < 0.05 + 2 * answer.std[:, 0]).all()
    assert_allclose(answer.variance + answer.noise_variance, answer.mean * (1 - answer.mean), 1e-6)
    assert_allclose(np.exp(answer.log_likelihood([True] * 4)), answer.mean, 1e-6)
    draws = binary.sample(x, count=2000)
    assert_allclose([draws.mean(axis=0), draws.std(axis=0)], [answer.mean, answer.std], atol=0.015)


def test_one_observed_result_updates_the_probability_as_bayes_rule_does(binary):
    before = binary.predict([0.0])
    mean, variance = before.mean.item(), before.variance.item()
    for result, expected in ((True, mean + variance / mean), (False, mean - variance / (1 - mean))):
        observed = binary.observe([0.0], [result])
        for model in (observed, observed.redistill()):
            assert model.predict([0.0]).mean.item() == pytest.approx(expected, abs=0.006)


def test_a_campaign_may_start_without_rows_and_ask_for_a_likely_pass():
    empty = distill.Dataset(
        [], [], input_names=["load"], output_names=["ok", "cost"], binary=["ok"]
    )
    model = quietly(distill.train, empty, [-3, 3])
    assert model.predict([0.0]).mean[0, 0] == pytest.approx(0.5)
    model = quietly(model.observe, LOAD, np.column_stack([CRACKED, LOAD]))
    model = quietly(model.redistill, refit=True)
    found = model.suggest(minimize="cost", constraints={"ok": [0.8, None]}, acquisition="mean")
    assert 0.5 < found.x[0]["load"] < 2 and found.feasibility[0] > 0.9


def test_rows_that_all_pass_make_a_pass_likely_but_not_certain():
    model = quietly(distill.train, distill.Dataset(X[:10], [True] * 10))
    assert 0.8 < model.predict([0.7]).mean.item() < 0.99


@pytest.mark.parametrize("name", ["bounded", "binary"])
def test_gradients_and_exports_go_through_the_link(name, request):
    model, x = request.getfixturevalue(name), np.array([[0.7], [2.3]])
    answer, (up, down) = (
        model.predict(x, gradient=True),
        (model.predict(x + h) for h in (1e-5, -1e-5)),
    )
    assert_allclose(answer.mean_gradient[..., 0], (up.mean - down.mean) / 2e-5, 1e-4, 1e-7)
    assert_allclose(
        answer.variance_gradient[..., 0], (up.variance - down.variance) / 2e-5, 1e-3, 1e-7
    )
    for dtype in ("float64", "float32"):
        session = onnxruntime.InferenceSession(model.to_onnx(dtype=dtype))
        mean, variance, _ = session.run(None, {"x": x.astype(dtype)})
        assert_allclose([mean, variance], [answer.mean, answer.variance], rtol=0.02)
    assert_allclose(model.as_casadi()(0.7)[0], answer.mean[:1])
    joint = model.predict([0.7, 0.8], covariance=True).covariance[0]
    assert_allclose(joint, np.cov(model.sample([0.7, 0.8], count=3000)[..., 0].T), rtol=0.15)


@pytest.mark.parametrize("words", [("TRUE", "FALSE"), ("yes", "No"), ("Pass", "fail")])
def test_a_files_words_are_outcomes(tmp_path, binary, words):
    lines = ["load,cracked", *(f"{x},{words[not y]}" for x, y in zip(LOAD, CRACKED, strict=True))]
    (path := tmp_path / "rows.csv").write_text("\n".join(lines))
    data = distill.read_table(path)
    assert (data.binary, data.y[:, 0].tolist()) == (("cracked",), CRACKED.tolist())
    assert distill.read_table(path, binary=[]).binary == ()
    assert binary.observe(path, repeats="keep").rows()["y"][80:] == data.y.tolist()


def test_only_booleans_are_pass_fail_by_default():
    frame = pd.DataFrame({"a": CRACKED, "b": CRACKED.astype(int), "c": [None, *CRACKED[1:]]})
    assert distill.Dataset(LOAD, frame).binary == ("a", "c")
    assert distill.Dataset(LOAD, frame, binary=["b"]).binary == ("b",)


@pytest.mark.parametrize(
    ("marks", "given", "cause"),
    [
        ({}, {"bounds": {"y0": [0, 90]}}, "outside the output's bounds"),
        ({}, {"bounds": {"y0": [5, 5]}}, "must be below high"),
        ({}, {"bounds": {"y0": [0, 100]}, "method": "last_layer"}, "bounded or pass/fail"),
        ({"binary": ["y0"]}, {}, "must be true or false"),
        ({"noise_variance": 1.0}, {"noise": "varying"}, "states it"),
        ({}, {"robust": "yes"}, "options.robust: unknown value 'yes'"),
    ],
)
def test_what_cannot_be_meant_is_refused(marks, given, cause):
    with pytest.raises(distill.DistillError, match=cause):
        distill.train(distill.Dataset(X, YIELD, **marks), **given)


def test_an_impossible_observation_is_refused(bounded, binary):
    for model, value, cause in ((bounded, 101, "outside the output's"), (binary, 0.5, "true or")):
        with pytest.raises(distill.DistillError, match=cause):
            model.observe([1.0], [value])
