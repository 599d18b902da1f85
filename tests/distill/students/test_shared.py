"""Outputs that share a kernel, against a dense GP for each."""

import numpy as np
import onnxruntime
import pytest
import torch

import distill
from distill.errors import InvalidInput
from distill.hosting import HostedModel
from tests import oracle

P = 70
CHANNELS = np.linspace(0, 1, P)
RNG = np.random.default_rng(0)


def curves(x):
    """The last is a million times the first."""
    wave = np.sin(2 * x[:, [0]] + 3 * CHANNELS) + np.cos(x[:, [1]] * (1 + CHANNELS))
    return (5 + wave) * 1e6**CHANNELS


def measured(x, rng):
    return curves(x) + 0.05 * 1e6**CHANNELS * rng.standard_normal((len(x), P))


X = RNG.uniform(-2, 2, (90, 2))
X[-1] = X[0]
DATA = distill.Dataset(X, measured(X, RNG))
POINTS = RNG.uniform(-2, 2, (40, 2))


@pytest.fixture(scope="module")
def exact():
    return distill.train(DATA, shared_kernel=True, kernel="rbf", effort="fast")


@pytest.fixture(scope="module", params=["kernel", "neural"])
def shared(request, exact):
    if request.param == "kernel":
        return exact
    return distill.train(DATA, features="neural", shared_kernel=True, kernel="rbf", effort="fast")


def spec_of(model, j):
    teacher = model._state.distillation.output_teachers[j]
    prior, rows = teacher.prior, teacher.data
    kernel = {
        "type": "rbf",
        "lengthscale": np.multiply(prior.kernel.lengthscale, prior.input_scaling.scale),
        "variance": prior.kernel.variance * prior.output_scaling.scale**2,
    }
    mean = {"value": prior.output_scaling.shift}
    return {"kernel": kernel, "mean": mean, "x": X, "y": DATA.y[:, j], "noise_variance": rows.noise}


def test_every_output_follows_its_own_gp(shared):
    answer = shared.predict(POINTS)
    for j in (0, 31, P - 1):
        kl = oracle.kl(answer, *oracle.moments(spec_of(shared, j), POINTS), output=j).mean()
        assert kl < 0.01
    assert shared.fidelity.target_met and len(shared.fidelity.outputs) == P
    assert all(one.worst.kl >= one.kl_data for one in shared.fidelity.outputs)


def test_the_fit_finds_each_outputs_noise_and_is_calibrated(exact):
    answer, y = exact.predict(POINTS), measured(POINTS, np.random.default_rng(1))
    relative = np.sqrt(answer.noise_variance[0]) / (0.05 * 1e6**CHANNELS)
    assert 0.7 < relative.min() < relative.max() < 1.4
    inside = np.abs(y - answer.mean) < 1.96 * np.sqrt(answer.variance + answer.noise_variance)
    assert 0.92 < inside.mean() < 0.98


def test_the_held_out_score_is_that_of_leaving_each_input_out(exact):
    spec, errors = spec_of(exact, 31), []
    for point, y in zip(X, spec["y"], strict=True):
        rest = (point != X).any(axis=1)
        others = {**spec, **{key: spec[key][rest] for key in ("x", "y", "noise_variance")}}
        errors.append(y - oracle.moments(others, [point])[0])
    rmse = exact.fidelity.outputs[31].teacher.held_out.rmse
    assert rmse == pytest.approx(np.sqrt(np.mean(np.square(errors))), rel=1e-6)


@pytest.mark.parametrize("observed", [0, 3])
def test_gradients_are_those_of_finite_differences(shared, observed):
    model = shared.observe(POINTS[:3], curves(POINTS[:3])) if observed else shared
    x = np.vstack([POINTS[5:9], shared.bounds[:, 1] + 0.1])
    answer = model.predict(x, gradient=True, precision="float64")
    for i, step in enumerate(1e-5 * np.eye(2)):
        up, down = (model.predict(x + s * step, precision="float64") for s in (1, -1))
        for name, unit in (("mean", 1e6**CHANNELS), ("variance", 1e12**CHANNELS)):
            slope = (getattr(up, name) - getattr(down, name)) / 2e-5
            assert getattr(answer, f"{name}_gradient")[..., i] / unit == pytest.approx(
                slope / unit, abs=1e-5
            )


def test_observing_and_distilling_again_agree_with_the_gp_of_all_rows(exact):
    x, y, j = POINTS[:5], measured(POINTS[:5], np.random.default_rng(2)), 40
    spec = spec_of(exact, j)
    spec = oracle.with_rows({**spec, "noise_variance": spec["noise_variance"][0]}, x, y[:, j])
    observed = exact.observe(x, y)
    for model in (observed, observed.redistill()):
        assert (
            oracle.kl(model.predict(POINTS), *oracle.moments(spec, POINTS), output=j).max() < 0.01
        )
    refitted = observed.redistill(refit=True)
    assert np.abs(refitted.predict(POINTS).mean / curves(POINTS) - 1).mean() < 0.01


def test_a_noise_that_the_outputs_cannot_share_is_refused(exact):
    own, y = exact.predict(POINTS[:1]).noise_variance, curves(POINTS[:1])
    certain = exact.observe(POINTS[:1], y, noise_variance=0)
    assert certain.predict(POINTS[:1], precision="float64").mean == pytest.approx(y)
    assert exact.observe(POINTS[:1], y, noise_variance=4 * own).observations_since_fit == 1
    with pytest.raises(InvalidInput, match="one multiple"):
        exact.observe(POINTS[:1], y, noise_variance=0.1)
    with pytest.raises(InvalidInput, match="noise_variance: shared_kernel"):
        distill.train(distill.Dataset(X, DATA.y, noise_variance=0.1), shared_kernel=True)


def test_the_file_the_graphs_draws_and_botorch_agree_with_predict(shared):
    model = shared.observe(POINTS[:2], curves(POINTS[:2]))
    x, answer = POINTS[:3], model.predict(POINTS[:3], covariance=True)
    assert np.array_equal(
        HostedModel.from_bytes(model.to_bytes()).tried().predict(x).mean, answer.mean
    )
    assert len(model.to_bytes()) < 600_000
    mean, variance, _ = onnxruntime.InferenceSession(model.to_onnx()).run(None, {"x": x})
    assert mean == pytest.approx(answer.mean, rel=1e-3)
    assert variance == pytest.approx(answer.variance, rel=1e-3)
    features, means, factors = onnxruntime.InferenceSession(model.to_onnx(graph="features")).run(
        None, {"x": x}
    )
    assert np.einsum("npf,pf->np", features, means) == pytest.approx(answer.mean, rel=1e-3)
    spread = (np.einsum("npf,pfk->npk", features, factors) ** 2).sum(-1)
    assert spread == pytest.approx(answer.variance, rel=1e-3)
    posterior = model.as_botorch().posterior(torch.tensor(x), output_indices=[P - 1])
    assert posterior.covariance_matrix.numpy() == pytest.approx(answer.covariance[-1], rel=1e-2)
    scores = (model.sample(x, count=4) - answer.mean) / answer.std
    assert 0.85 < scores.std() < 1.15


def test_what_is_said_of_many_outputs_is_short():
    y = np.column_stack([RNG.standard_normal((40, 30)), np.ones(40)])
    with pytest.warns(distill.DistillWarning) as caught:
        model = distill.train(distill.Dataset(X[:40], y), shared_kernel=True, effort="fast")
    assert len(caught) <= 6 and "likewise 29 more" in str(caught[0].message)
    assert len(repr(model).splitlines()) < 12 and len(str(model.fidelity).splitlines()) < 110


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (DATA, {}, "With the option shared_kernel"),
        (DATA, {"shared_kernel": True, "robust": True}, "robust treats each"),
        (oracle.ONE_POINT, {"shared_kernel": True}, "is for datasets"),
    ],
)
def test_refusals_name_the_cause(source, options, cause):
    with pytest.raises(distill.DistillError, match=cause):
        distill.train(source, **options)
