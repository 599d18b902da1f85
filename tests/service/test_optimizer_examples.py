"""The Optuna sampler and the Ax node, against a real service."""

import math
import runpy
import subprocess
import sys

import numpy as np
import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

import distill
from tests.service.harness import ROOT
from tests.versions import environment_with

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

SPACE = {
    "dropout": FloatDistribution(0.1, 0.7, step=0.15),
    "units": IntDistribution(16, 128, step=16),
    "norm": CategoricalDistribution(["none", "batch", None, 16, "1.0"]),
}
LIMIT = {"sum": {"dropout": 100, "units": 1}, "max": 130}


@pytest.fixture
def client(service):
    with distill.Client(service.url) as client:
        yield client


def sampler(client, name, **keywords):
    made = runpy.run_path(str(ROOT / "examples" / "optuna_sampler.py"))["DistillSampler"](
        client, name, SPACE, input_constraints=[LIMIT], **keywords
    )
    # Optuna calls this instead when it cannot use a suggestion.
    made.sample_independent = lambda *_: pytest.fail("a parameter was drawn at random")
    return made


def loss(trial):
    dropout = trial.suggest_float("dropout", 0.1, 0.7, step=0.15)
    units = trial.suggest_int("units", 16, 128, step=16)
    norm = trial.suggest_categorical("norm", SPACE["norm"].choices)
    value = (dropout - 0.4) ** 2 + abs(units - 64) / 100 + (norm is None)
    return {1: math.inf, 2: math.nan}.get(trial.number, value)


def values(client, name):
    return sorted(y for (y,) in client.rows(name)["y"] if y is not None)


def finite(study):
    return sorted(t.value for t in study.trials if t.value is not None and math.isfinite(t.value))


def test_optuna_keeps_steps_outlives_an_infinite_value_and_resumes(client):
    stored = {"storage": optuna.storages.InMemoryStorage(), "study_name": "s"}
    study = optuna.create_study(sampler=sampler(client, "study"), **stored)
    study.optimize(loss, n_trials=5)
    assert values(client, "study") == finite(study)
    assert client.rows("study")["failed"] == [False, True, True, False, False]
    for name, jobs in (("study", 1), ("study-elsewhere", 2)):
        study = optuna.load_study(sampler=sampler(client, name), **stored)
        study.optimize(loss, n_trials=2, n_jobs=jobs)
        assert values(client, name) == finite(study)
    assert len(finite(study)) == 7
    assert sum(client.rows("study-elsewhere")["failed"]) == 2
    assert all(100 * t.params["dropout"] + t.params["units"] <= 130 for t in study.trials)
    assert {t.params["dropout"] for t in study.trials} <= {0.1, 0.25, 0.4, 0.55, 0.7}
    assert len({tuple(t.params.values()) for t in study.trials[:7]}) == 7

    with pytest.raises(distill.DistillError, match="observations"):
        optuna.create_study(sampler=sampler(client, "study")).optimize(loss, n_trials=1)
    assert len(values(client, "study")) == 5


def test_ax_keeps_a_stated_sem_and_the_direction_and_learns_from_trials_that_have_ended(client):
    example = runpy.run_path(str(ROOT / "examples" / "ax_node.py"))
    ax = example["Client"]()
    ax.configure_experiment([example["RangeParameterConfig"]("width", (0.0, 4.0), "float")])
    ax.configure_optimization(objective="gain")
    widths, sems = [0.2, 1.0, 1.8, 2.6, 3.4], [0.01, 0.02, 0.03, None, 0.05]
    for width, sem in zip(widths, sems, strict=True):
        ax.complete_trial(
            ax.attach_trial({"width": width}), {"gain": (width, sem) if sem else width}
        )
    running = ax.attach_trial({"width": 0.5})
    ax.attach_data(running, {"gain": 99.0}, progression=1)
    for failures in range(2):  # The second node resumes the experiment under the same name.
        node = example["DistillNode"](client, "experiment", "gain")
        ax.set_generation_strategy(example["GenerationStrategy"](nodes=[node]))
        ((index, point),) = ax.get_next_trials(max_trials=1).items()
        ax.mark_trial_failed(index)
        rows = client.rows("experiment")
        assert np.ravel(rows["y"]).tolist() == widths + [None] * failures
        assert sum(rows["failed"]) == failures
        stated = np.ravel(rows["noise_variance"])[[0, 1, 2, 4]].tolist()
        assert stated == pytest.approx(np.square([0.01, 0.02, 0.03, 0.05]))
        assert point["width"] > 3.4 - failures


def test_ax_keeps_steps_and_constraints(client):
    example = runpy.run_path(str(ROOT / "examples" / "ax_node.py"))
    ax, config = example["Client"](), example["RangeParameterConfig"]
    space = [config("a", (0.0, 0.5), "float", step_size=0.1), config("b", (0.0, 1.0), "float")]
    ax.configure_experiment(space, parameter_constraints=["a + 2*b <= 0.6"])
    ax.configure_optimization(objective="gain")
    node = example["DistillNode"](client, "stepped", "gain")
    ax.set_generation_strategy(example["GenerationStrategy"](nodes=[node]))
    for _ in range(7):
        ((index, point),) = ax.get_next_trials(max_trials=1).items()
        assert point["a"] in np.arange(0, 0.65, 0.1)
        assert point["a"] + 2 * point["b"] <= 0.6 + 1e-9
        ax.complete_trial(index, {"gain": point["a"] + point["b"]})


def test_the_ax_node_works_on_the_oldest_ax():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "slow"]
    command += [__file__, "-k", "stated_sem"]
    done = subprocess.run(command, env=environment_with("ax-oldest"), capture_output=True)
    assert done.returncode == 0, done.stdout.decode()
