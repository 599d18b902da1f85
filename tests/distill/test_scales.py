"""`log`, `integer` and rows that lack some outputs, against a GP of the logarithms."""

import json

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats

import distill
from distill.backends.onnx_session import open_session
from distill.hosting import plots_of
from tests import oracle
from tests.compilers import answers_of, library_of

KERNEL = {"type": "matern", "nu": 2.5, "lengthscale": [1.5, 2.0]}
INNER = [oracle.spec_for(KERNEL, rows=30, inputs=2, seed=seed) for seed in (0, 1)]
Z = np.random.default_rng(2).uniform(-1.8, 1.8, (7, 2))


def as_given(z):
    return np.column_stack([np.exp(z[:, 0]), z[:, 1]])


X = as_given(Z)
SHARED = {"input_names": ["rate", "angle"], "bounds": [[0.1, 10.0], [-2.5, 2.5]]}
SPECS = [
    INNER[0] | SHARED | {"x": as_given(INNER[0]["x"]), "y": np.exp(INNER[0]["y"])}
    | {"output_name": "life", "log": ["rate", "life"]},
    INNER[1] | SHARED | {"x": as_given(INNER[1]["x"]), "log": ["rate"]},
]  # fmt: skip


@pytest.fixture(scope="module")
def model():
    return distill.train(SPECS, target_kl=1e-9)


def expected(inner=INNER, z=Z):
    """The log-normal and the normal distributions at the points."""
    (a, u), (b, v) = (oracle.moments(spec, z) for spec in inner)
    return stats.lognorm(np.sqrt(u), scale=np.exp(a)), stats.norm(b, np.sqrt(v))


def assert_follows(mean, variance, truth, rtol=1e-7):
    assert_allclose(np.transpose(mean), [one.mean() for one in truth], rtol=rtol, atol=rtol)
    assert_allclose(np.transpose(variance), [one.var() for one in truth], rtol=rtol)


def test_moments_quantiles_and_noise_are_the_log_normals(model):
    loaded = distill.Model.from_bytes(model.to_bytes())
    answer, truth = loaded.predict(X), expected()
    assert_follows(answer.mean, answer.variance, truth)
    assert_allclose(answer.quantile(0.05).T, [one.ppf(0.05) for one in truth], rtol=1e-7)
    mean, variance = oracle.moments(INNER[0], Z)
    measured = stats.lognorm(np.sqrt(variance + 0.05), scale=np.exp(mean))
    assert_allclose((answer.variance + answer.noise_variance)[:, 0], measured.var(), rtol=1e-7)
    assert_allclose(answer.noise_variance[:, 1], 0.05)
    alone = loaded.predict(X, variance=False, gradient=True)
    assert_allclose([alone.mean, alone.noise_variance], [answer.mean, answer.noise_variance])
    assert (alone.variance, alone.mean_gradient.shape) == (None, (7, 2, 2))
    assert loaded.bounds.tolist() == SHARED["bounds"]
    assert loaded.describe()["log"] == ["rate", "life"]
    assert "'life', as its logarithm" in str(loaded.fidelity)
    assert loaded.predict(loaded.fidelity.outputs[0].worst.x).in_domain.all()


def test_gradients_are_by_the_users_inputs(model):
    answer = model.predict(X, gradient=True)
    for i, step in enumerate(1e-6 * np.eye(2)):
        after, before = model.predict(X + step), model.predict(X - step)
        for name in ("mean", "variance"):
            slope = (getattr(after, name) - getattr(before, name)) / 2e-6
            assert_allclose(
                getattr(answer, f"{name}_gradient")[..., i], slope, rtol=1e-5, atol=1e-7
            )


def test_the_covariance_is_that_of_the_draws_which_are_positive(model):
    mean, covariance = oracle.posterior(INNER[0], Z)
    m = np.exp(mean + covariance.diagonal() / 2)
    ours = model.predict(X, covariance=True).covariance[0]
    assert_allclose(ours, np.outer(m, m) * np.expm1(covariance), rtol=1e-6, atol=1e-10)
    scores = (np.log(model.sample(X, count=300)[..., 0]) - mean) / np.sqrt(covariance.diagonal())
    assert np.abs(scores.mean(0)).max() < 0.25
    assert 0.8 < scores.std() < 1.2


def test_observations_come_in_the_users_units_and_may_lack_outputs(model):
    rows = [[2.0, None], [np.nan, 0.3], [0.5, -1.0]]
    noise = [[4 * np.expm1(0.05), None], [None, 0.05], [0.25 * np.expm1(0.05), 0.05]]
    inner = [
        oracle.with_rows(INNER[0], Z[[0, 2]], np.log([2.0, 0.5])),
        oracle.with_rows(INNER[1], Z[[1, 2]], [0.3, -1.0]),
    ]
    observed = distill.Model.from_bytes(model.observe(X[:3], rows).to_bytes())
    for one in (observed, model.observe(X[:3], rows, noise_variance=noise), observed.redistill()):
        answer = one.predict(X)
        assert_follows(answer.mean, answer.variance, expected(inner))
    for j, y in enumerate(([2.0, None], [None, 0.3])):  # The same shapes, for another output.
        inner = list(INNER)
        inner[j] = oracle.with_rows(INNER[j], Z[:1], [np.log(2.0), 0.3][j])
        answer = model.observe(X[0], y).predict(X)
        assert_follows(answer.mean, answer.variance, expected(inner))


def test_every_export_takes_and_gives_the_users_units(model, tmp_path):
    truth, x = expected(), np.vstack([X, [[0.0, 0.0], [-1.0, 0.0], [np.nan, 0.0]]])
    flags, slopes = [True] * 7 + [False] * 3, model.predict(X, gradient=True).variance_gradient
    for dtype, rtol in (("float64", 1e-7), ("float32", 1e-3)):
        file = model.to_onnx(graph="gradient", dtype=dtype)
        mean, variance, inside, _, ours = open_session(file).run(None, {"x": x.astype(dtype)})
        assert_follows(mean[:7], variance[:7], truth, rtol)
        assert_allclose(ours[:7], slopes, atol=10 * rtol)
        assert inside.tolist() == flags
        assert np.isfinite(variance[7:9]).all()
        alone = open_session(model.to_onnx(graph="mean", dtype=dtype)).run(
            None, {"x": X.astype(dtype)}
        )
        assert_allclose(alone[0], mean[:7], rtol=rtol)
    model.export_c(tmp_path / "m.c")
    library = library_of(tmp_path / "m.c")
    inside, mean, variance = answers_of(library.model_predict, x, 2, 2)
    assert_follows(mean[:7], variance[:7], truth)
    assert (inside, library.model_check()) == (flags, 1)
    assert_follows(*(one.full().T for one in model.as_casadi()(X.T)), truth)


def test_botorch_gets_a_log_normal_posterior(model):
    posterior = model.as_botorch().posterior(torch.tensor(X))
    assert_follows(posterior.mean.numpy(), posterior.variance.numpy(), expected(), 1e-6)
    draws = posterior.rsample(torch.Size([200]))
    assert draws[..., 0].min() > 0 > draws[..., 1].min()
    with pytest.raises(distill.DistillError, match=r"'rate'.*above 0"):
        model.as_botorch().posterior(torch.zeros(1, 2))


def test_a_network_and_its_plots_work_in_log_space():
    model = distill.train(SPECS[0], features="neural", effort="fast")
    assert_allclose(model.predict(X).mean[:, 0], expected()[0].mean(), rtol=0.02)
    plots = json.loads(plots_of(model.to_bytes(), 0, through=[1.0, 0.5]))
    line = plots["slices"][0]
    assert [*plots["through"], line["x"][0], line["x"][-1]] == pytest.approx([1.0, 0.5, 0.1, 10])
    z = np.column_stack([np.log(line["x"]), np.full(len(line["x"]), 0.5)])
    assert_allclose(np.log(line["teacher"]["median"]), oracle.moments(INNER[0], z)[0], atol=1e-8)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda m: m.predict(np.array([[0.0, 1.0]])), r"x\['rate'\]\[0\].*above 0, got 0"),
        (lambda m: m.predict({"rate": -1, "angle": 0}), "'rate'.*above 0"),
        (lambda m: m.sample([-1, 0]), "'rate'.*above 0"),
        (lambda m: m.observe([1, 0], [-2, 1]), r"y\['life'\].*above 0, got -2"),
        (lambda m: m.observe([1, 0], [None, None]), "at least one output"),
        (lambda m: m.predict([1, 0]).quantile(1), "between 0 and 1"),
        (lambda m: m.predict([20.0, 0], out_of_domain="error"), r"rate = 20 .*\[0.1, 10\]"),
        (lambda _: distill.train(SPECS, {"rate": [0, 1]}), "bounds.*above 0"),
        (lambda _: distill.train([SPECS[0], SPECS[1] | {"log": []}]), "differ between outputs"),
        (lambda _: distill.Dataset([1, 0], [1, 2], log=["x0"]), r"x\['x0'\]\[1\].*above 0"),
        (lambda _: distill.Dataset([1, 2], [1, 2], log="x1"), "log: unknown input or output"),
        (lambda _: distill.Dataset([1, 2], [1, 2], integer="y0"), "integer: unknown input"),
        (lambda _: distill.Dataset(["a", "b"], [1, 2], log="x0"), "is categorical"),
        (lambda _: distill.Dataset([1, 2], [1, None]), r"y\[1\]: expected a finite number"),
        (lambda _: distill.Dataset([1, 2], [[1, None], [2, None]]), "missing in every row"),
        (
            lambda _: distill.train(
                distill.Dataset([1, 2], [[1, None], [2, 3]]), shared_kernel=True
            ),
            "with shared_kernel all outputs have the same rows",
        ),
    ],
)
def test_what_cannot_be_right_is_refused_by_name(model, call, words):
    with pytest.raises(distill.DistillError, match=words):
        call(model)


def test_default_bounds_take_their_margin_in_log_space_and_are_whole():
    x = np.column_stack([np.geomspace(1e-6, 1e4, 12), np.arange(12) * 9])
    data = distill.Dataset(x, np.log(x[:, 0]) + x[:, 1] / 20, log=["x0"], integer=["x1"])
    model = distill.train(data, kernel="rbf", effort="fast")
    assert_allclose(model.bounds, [[10**-6.5, 10**4.5], [0, 99]])
    assert model.predict([1.0, 2.5]).in_domain.all()
    assert "holds 1.5" in distill.Dataset([1.5, 2], [1, 2], integer="x0").warnings[0]


def test_an_output_keeps_the_rows_that_another_lacks(tmp_path):
    x = np.linspace(0, 1, 21)
    charge, energy = np.where(x > 0.4, 10 * (x - 0.4) ** 2, 0.0), np.exp(x)
    lines = [f"{a};{b};{c if a > 0.41 else ''}" for a, b, c in zip(x, charge, energy, strict=True)]
    (tmp_path / "t.csv").write_text("\n".join(["x;charge;Energy", *lines, "0.5;;"]))
    data = distill.read_table(tmp_path / "t.csv", target=["charge", "energy"], log="energy")
    assert (len(data), data.log, "dropped 1 of 22" in data.warnings[0]) == (21, ("Energy",), True)
    with pytest.warns(distill.DistillWarning, match="dropped"):
        model = distill.train(data, effort="fast")
    assert [one.teacher.rows for one in model.fidelity.outputs] == [21, 12]
    assert_allclose(model.predict([0.1, 0.7]).mean[[0, 1], [0, 1]], [0, np.exp(0.7)], atol=0.02)
    listed = [SPECS[0] | {"y": [None, *SPECS[0]["y"][1:]]}, SPECS[1]]
    assert distill.train(listed).fidelity.outputs[0].teacher.rows == 29


def test_an_exponential_gets_its_logarithm():
    rng = np.random.default_rng(0)
    x, fresh = rng.random((50, 2)), rng.random((300, 2))
    y = np.exp(x @ [9, -4]) * (1 + 0.05 * rng.standard_normal(50))
    mean = distill.train(distill.Dataset(x, y)).predict(fresh).mean[:, 0]
    assert np.median(np.abs(mean / np.exp(fresh @ [9, -4]) - 1)) < 0.03


@pytest.mark.parametrize("growth", [0.0, 3.0])
def test_noise_may_vary_along_an_input_that_the_mean_ignores(growth):
    rng = np.random.default_rng(1)
    x = rng.random((150, 2))
    y = np.sin(5 * x[:, 0]) + 0.02 * np.exp(growth * x[:, 1]) * rng.standard_normal(150)
    model, points = (
        distill.train(distill.Dataset(x, y), kernel="rbf"),
        np.array([[0.5, 0.1], [0.5, 0.9]]),
    )
    std = np.sqrt(model.predict(points).noise_variance[:, 0])
    assert_allclose(std, 0.02 * np.exp(growth * points[:, 1]), rtol=0.3)
    profile = model._state.distillation.likelihoods[0].noise_profile
    assert (profile is not None) == bool(growth)
    if profile:
        up, down = (np.log(profile.at(points + np.array([0, h]))) for h in (1e-6, -1e-6))
        assert_allclose(profile.log_gradient(points)[:, 1], (up - down) / 2e-6, rtol=1e-4)
