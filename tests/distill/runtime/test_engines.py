"""Which runtime answers, and that a user can tell them apart only by their speed."""

import numpy as np
import pytest

import distill
from distill.backends import onnx_session
from distill.backends.native import _core, lowering
from distill.gp.kernels import RBF
from distill.gp.prior import Prior
from distill.hosting import runtime_name
from distill.posterior.kernel import KernelPosterior
from distill.runtime.runner import Runtime
from tests import oracle
from tests.random_models import BOX, INPUTS, points

FIELDS = ("mean", "variance", "mean_gradient", "variance_gradient", "in_domain")


def fresh(model):
    return distill.Model.from_bytes(model.to_bytes())


def calls_of(monkeypatch, module, name):
    calls, original = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: calls.append(name) or original(*given))
    return calls


def test_onnx_runtime_gives_the_same_answers_and_draws(model, points_in, monkeypatch):
    x = points_in(model, 30, reach=1.2)

    def answers(model):
        both = model.predict(x, gradient=True, precision="float64")
        alone = model.predict(x, variance=False, gradient=True, precision="float64")
        return [*(getattr(both, name) for name in FIELDS), alone.mean_gradient, model.sample(x)]

    native = answers(model)
    monkeypatch.setenv("DISTILL_RUNTIME", "onnxruntime")
    monkeypatch.setattr(lowering, "Program", None)
    for ours, theirs in zip(native, answers(fresh(model)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-8, strict=True)


def test_an_unknown_runtime_is_refused_by_name(monkeypatch):
    assert runtime_name() == "native"
    monkeypatch.setenv("DISTILL_RUNTIME", "onxruntime")
    with pytest.raises(distill.DistillError, match=r"DISTILL_RUNTIME.*'onnxruntime'"):
        runtime_name()


@pytest.mark.parametrize("runtime", ["native", "onnxruntime"])
def test_a_loop_of_observations_builds_one_graph(spec, runtime, points_in, monkeypatch):
    model = distill.train(spec, features="kernel", target_kl=1e-12)
    monkeypatch.setenv("DISTILL_RUNTIME", runtime)
    sessions = calls_of(monkeypatch, onnx_session, "open_session")
    programs = calls_of(monkeypatch, lowering, "Program")
    x, y, versions = points_in(model, 9), 1000 + np.arange(9.0) / 9, []
    for i in range(8):
        versions.append(model := model.observe(x[i], y[i]))
        model.predict(x, gradient=True)
    assert (len(programs), len(sessions)) == ((1, 0) if runtime == "native" else (0, 1))
    for i, version in enumerate(versions, 1):  # Each keeps its own observations.
        answer = version.predict(x, gradient=True)
        expected = oracle.moments(oracle.with_rows(spec, x[:i], y[:i]), x)
        np.testing.assert_allclose([answer.mean[:, 0], answer.variance[:, 0]], expected, atol=1e-5)


def test_only_a_large_call_on_large_matrices_goes_to_onnx_runtime(neural, points_in, monkeypatch):
    rng, prior = np.random.default_rng(0), Prior(kernel=RBF()).resolve(INPUTS, "")
    m, x = 2_000, points(rng, 400)
    whitener, none = np.triu(rng.normal(size=(m, m))) / m, np.empty((m, 0))
    large = KernelPosterior(prior, points(rng, m), np.ones(m), whitener, np.ones(m), none)
    monkeypatch.setattr(_core, "HAS_AVX2", 1)
    monkeypatch.setattr(_core, "HAS_AVX512", 0)
    sessions, runtime = (
        calls_of(monkeypatch, onnx_session, "open_session"),
        Runtime.latent([large], BOX),
    )
    fresh(neural).predict(points_in(neural, 5_000))
    few = runtime.run(x[:10])[1]
    assert not sessions
    np.testing.assert_allclose(runtime.run(x)[1][:10], few, rtol=1e-9)
    assert len(sessions) == 1


def test_the_mean_alone_is_the_mean(model, points_in):
    x = points_in(model, 24, reach=1.2).reshape(2, 12, -1)
    both, alone = (model.predict(x, variance=flag, gradient=True) for flag in (True, False))
    assert alone.variance is alone.std is alone.variance_gradient is None
    for name in ("mean", "mean_gradient", "in_domain", "noise_variance"):
        np.testing.assert_allclose(
            getattr(alone, name), getattr(both, name), atol=oracle.FLOAT32, strict=True
        )
    with pytest.raises(distill.DistillError, match="covariance"):
        model.predict(x, variance=False, covariance=True)


def test_a_draw_asked_again_has_the_same_digits_and_is_not_drawn_again(
    model, points_in, monkeypatch
):
    x = points_in(model, 3, reach=1.2)
    first = model.sample(x, seed=77)
    monkeypatch.setattr(np.random, "SeedSequence", None)
    assert np.array_equal(model.sample(x, seed=77), first)
