"""Training on a CUDA device that may fail, and under the settings of the calling program."""

from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

import distill
from distill.backends.torch_settings import training_settings
from distill.students import descent, distillation_data
from distill.students.worst_case import Budget
from distill.teachers.fit import search
from tests import oracle
from tests.networks import small_network
from tests.service.samples import quietly
from tests.simulated_card import SimulatedCard

SPEC = oracle.spec_for({"type": "matern", "nu": 1.5}, rows=12, inputs=2)
X = np.asarray(SPEC["x"])
DATA = distill.Dataset(X, np.column_stack([np.sin(X[:, 0]), X[:, 1] ** 2]))
BLACK_BOX = distill.from_posterior(
    lambda x: (np.sin(x[..., :1]), np.exp(-np.square(x[:, :, None] - x[:, None]).sum(-1))[:, None]),
    X,
)
QUICK = {"effort": "fast", "max_kl": None}
NETWORK = {**QUICK, "width": 4, "depth": 1, "target_kl": 0}
TRAININGS = {
    "network": lambda **options: small_network(SPEC, inducing=4, block=4, **NETWORK, **options),
    "black box": lambda **options: small_network(BLACK_BOX, inducing=4, **NETWORK, **options),
    **{
        method: lambda method=method, **options: distill.train(
            SPEC, method=method, **NETWORK, **options
        )
        for method in ("felbo_gp", "last_layer")
    },
}


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    monkeypatch.setitem(descent._STEPS, "fast", 12)
    monkeypatch.setitem(search._BUDGETS, "fast", replace(search._BUDGETS["fast"], iterations=4))
    monkeypatch.setitem(distillation_data._POINTS, "fast", 600)
    for name, value in {
        "students.distillation_data._FIRST_POINTS": 600,
        "students.distillation_data._VALIDATION_POINTS": 128,
        "students.worst_case.THOROUGH": Budget(64, 16, (2, 2)),
        "report.measure._POINTS": 128,
        "baselines.paper._FUNCTIONAL_STEPS": 250,
        "baselines.dropout._EPOCHS": {"fast": 5},
        "teachers.fit.evidence._MOST_FOR_DIFFERENCES": 0,  # So that a small fit uses autograd.
        "teachers.fit.search.has_few_rows": lambda *_: False,
    }.items():
        monkeypatch.setattr(f"distill.{name}", value)


@pytest.fixture
def has_card(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    # The optimisers ask these before each step.
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)


def answers(model):
    prediction = model.predict(X[:5] + 0.1, covariance=True)
    return np.concatenate([prediction.mean.ravel(), prediction.covariance.ravel()])


def fit(**options):
    return quietly(distill.train, DATA, kernel="rbf", **QUICK, **options)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["network", "black box", "felbo_gp"])
def test_a_network_trains_on_the_card_as_on_the_cpu(has_card, kind):
    with SimulatedCard() as card:
        model = quietly(TRAININGS[kind], device="cuda")
    assert card.operations > 100
    expected = answers(quietly(TRAININGS[kind], device="cpu"))
    np.testing.assert_allclose(answers(model), expected, rtol=0.02, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"shared_kernel": True}, {"sparse": True}])
def test_a_teacher_is_fitted_and_refitted_on_the_card_as_on_the_cpu(has_card, monkeypatch, options):
    if options.get("sparse"):
        monkeypatch.setattr("distill.limits.EXACT_ROWS", 8)

    def run(device):
        model = fit(device=device, shared_kernel="shared_kernel" in options)
        model = model.observe(X[0] + 0.3, model.predict(X[0] + 0.3).mean)
        return quietly(model.redistill, refit="sparse" not in options)

    with SimulatedCard() as card:
        model = run("cuda")
    assert card.operations > 100
    np.testing.assert_allclose(answers(model), answers(run("cpu")), rtol=1e-3, atol=1e-5)


def test_the_simulated_card_refuses_what_a_real_one_does():
    with SimulatedCard():
        there = torch.ones(2, device=torch.device("cuda"))
        assert (there * torch.tensor(2.0))[torch.arange(2)].cpu().numpy().tolist() == [2, 2]
        for mistake in (there.numpy, lambda: there + torch.ones(2), lambda: there * np.ones(2)):
            with pytest.raises((TypeError, RuntimeError)):
                mistake()


NO_MEMORY = torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
FAULT = RuntimeError("CUDA error: unspecified launch failure\nFor debugging consider passing")


@pytest.mark.parametrize(("error", "share"), [(FAULT, 0), (NO_MEMORY, 0.2), (FAULT, 0.95)])
def test_auto_finishes_on_the_cpu_whenever_the_card_fails(has_card, caplog, error, share):
    with SimulatedCard() as sound:
        expected = answers(fit())
    fails_at, steps = int(share * sound.operations), []
    with SimulatedCard(error, fails_at) as card:
        model = fit(progress=steps.append)
    assert card.operations == fails_at + 1  # It is never tried again.
    np.testing.assert_allclose(answers(model), expected, rtol=1e-3, atol=1e-5)
    assert model.describe()["options"]["device"] == "auto"
    assert [step.fraction for step in steps] == sorted(step.fraction for step in steps)
    assert caplog.text.count(str(error).splitlines()[0]) == 1


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that cannot start CUDA")
def test_auto_survives_a_card_that_torch_reports_and_cannot_start(has_card):
    assert answers(fit()).tolist() == answers(fit(device="cpu")).tolist()


@pytest.mark.parametrize(
    ("error", "code", "cause"),
    [
        (NO_MEMORY, "out_of_memory", "ran out of memory"),
        (FAULT, "training_failed", "launch failure"),
    ],
)
def test_cuda_names_the_cause_when_the_card_fails(has_card, error, code, cause):
    with SimulatedCard(error, 50), pytest.raises(distill.DistillError, match=cause) as refusal:
        fit(device="cuda")
    assert refusal.value.code == code
    assert "options.device" in str(refusal.value)


def test_a_progress_callback_that_raises_is_not_taken_for_a_failing_card(has_card):
    errors = [RuntimeError("stop")]

    def progress(step):
        if errors:
            raise errors.pop()

    with SimulatedCard(), pytest.raises(RuntimeError, match="stop"):
        fit(progress=progress)


def settings_now():
    return (
        torch.get_default_dtype(),
        torch.get_default_device(),
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.is_autocast_enabled("cpu"),
        torch.get_float32_matmul_precision(),
        torch.get_rng_state().tolist(),
        np.geterr(),
    )


@contextmanager
def unusual_settings():
    with ExitStack() as stack:
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        stack.callback(torch.set_float32_matmul_precision, "highest")
        torch.set_default_dtype(torch.float64)
        torch.set_float32_matmul_precision("medium")
        with (
            torch.device("meta"),
            torch.autocast("cpu"),
            torch.inference_mode(),
            np.errstate(all="raise"),
        ):
            yield


@pytest.mark.parametrize("kind", [*TRAININGS, "fit"])
def test_the_callers_settings_neither_change_the_model_nor_are_changed(kind):
    training = TRAININGS.get(kind, fit)
    expected = answers(quietly(training))
    with unusual_settings():
        before = settings_now()
        model = quietly(training)
        assert settings_now() == before
    np.testing.assert_array_equal(answers(model), expected)


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="needs torch 2.9")
def test_a_precision_that_is_set_for_one_back_end_is_raised_and_restored(request):
    matmul = torch.backends.mkldnn.matmul
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = "bf16"
    with training_settings():
        assert matmul.fp32_precision == "ieee"
    assert matmul.fp32_precision == "bf16"
