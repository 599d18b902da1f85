import inspect
import json
import math
import subprocess
import sys
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import distill
from tests.versions import environment_with

with warnings.catch_warnings(action="ignore"):
    from ax.api.client import Client
    from ax.api.configs import ChoiceParameterConfig, RangeParameterConfig
    from ax.core.parameter_constraint import ParameterConstraint

    from distill.interop.ax_parameters import as_input_constraint

pytestmark = pytest.mark.filterwarnings("ignore")

PARAMETERS = [
    RangeParameterConfig("rate", (1e-5, 0.1), "float", scaling="log"),
    RangeParameterConfig("width", (200.0, 900.0), "float"),
    RangeParameterConfig("layers", (1, 30), "int"),
    RangeParameterConfig("units", (4, 512), "int", scaling="log"),
    ChoiceParameterConfig("alloy", ["steel", "brass", "tin"], "str", is_ordered=False),
    ChoiceParameterConfig("batch", [16, 32, 128], "int", is_ordered=True),
    ChoiceParameterConfig("coated", [False, True], "bool"),
    ChoiceParameterConfig("site", ["north"], "str"),
]


def drawn(rng):
    return {
        "rate": float(10 ** rng.uniform(-5, -1)),
        "width": float(rng.uniform(200, 900)),
        "layers": int(rng.integers(1, 31)),
        "units": int(rng.integers(4, 513)),
        "alloy": str(rng.choice(["steel", "brass", "tin"])),
        "batch": int(rng.choice([16, 32, 128])),
        "coated": bool(rng.integers(2)),
        "site": "north",
    }


def fitted(trials=24, **optimization):
    client, rng = Client(random_seed=0), np.random.default_rng(0)
    client.configure_experiment(PARAMETERS)
    client.configure_optimization(**optimization)
    client.configure_generation_strategy(initialization_budget=2, initialize_with_center=False)
    for _ in range(trials):
        p = drawn(rng)
        cost = 540 + 9 * (math.log10(p["rate"]) + 3) ** 2 + 20 * len(p["alloy"]) + p["batch"] / 9
        mass = p["width"] / 100 + p["layers"] / 9 + p["coated"] + math.log(p["units"])
        client.complete_trial(client.attach_trial(p), {"cost": cost, "mass": mass})
    if trials:  # It fits as `get_next_trials` does, without the search that takes most of that.
        fit(client)
    return client


def fit(client):
    client._generation_strategy_or_choose()._experiment = client._experiment
    client._generation_strategy._maybe_transition_to_next_node()
    client._generation_strategy._curr._fit(client._experiment)


def campaign(objective="score", **experiment):
    client = Client(random_seed=0)
    ranges = [RangeParameterConfig(name, (0.0, 1.0), "float") for name in "ab"]
    client.configure_experiment(ranges, **experiment)
    client.configure_optimization(objective=objective)
    client.configure_generation_strategy(initialization_budget=2, initialize_with_center=False)
    return client


def complete(client, x, y):
    for (a, b), value in zip(x.tolist(), y, strict=True):
        client.complete_trial(client.attach_trial({"a": a, "b": b}), {"score": value})


X = np.random.default_rng(1).uniform(0, 0.5, (16, 2))
Y = (X[:, 0] + np.sin(2 * X[:, 1])).tolist()


@pytest.mark.parametrize("objective", ["-cost", "-cost, -mass"])
def test_it_equals_the_clients_predictions_in_the_clients_own_terms(objective):
    client = fitted(objective=objective)
    model = distill.train(json.loads(json.dumps(distill.from_ax(client))), target_kl=1e-9)
    rng = np.random.default_rng(7)
    points = [drawn(rng) for _ in range(20)]
    ours, theirs = model.predict(points), client.predict(points)
    assert set(model.output_names) == set(theirs[0])
    mean, std = np.array([[one[name] for name in model.output_names] for one in theirs]).T
    assert_allclose(ours.mean, mean.T, rtol=1e-7)
    assert_allclose(ours.std, std.T, rtol=1e-5)
    described = model.describe()
    assert (described["log"], described["integer"]) == (["rate", "units"], ["layers", "units"])
    assert described["bounds"][:3] == [[1e-5, 0.1], [200, 900], [1, 30]]
    assert ours.in_domain.all()


def test_what_a_spec_cannot_say_is_refused():
    with pytest.raises(distill.DistillError, match=r"'mass'.*not affine.*from_posterior"):
        distill.from_ax(fitted(objective="-cost", outcome_constraints=["mass <= 12"]))
    with pytest.raises(distill.DistillError, match="complete more trials"):
        distill.from_ax(fitted(0, objective="-cost"))
    with pytest.raises(distill.DistillError, match="reads an ax"):
        distill.from_ax(object())


@pytest.mark.parametrize("fitted_after", [0, 12, 16])
@pytest.mark.parametrize("third", [Y[3], -50.0])
def test_the_rows_are_all_completed_trials_as_they_were_measured(fitted_after, third):
    client, y = campaign(), [*Y[:3], third, *Y[4:]]
    complete(client, X[:fitted_after], y[:fitted_after])
    if fitted_after:
        fit(client)
    complete(client, X[fitted_after:], y[fitted_after:])
    failed, running = (client.attach_trial({"a": a, "b": 0.9}) for a in (0.8, 0.9))
    for index in (failed, running):
        client.attach_data(index, {"score": 7.0})
    client.mark_trial_failed(failed)
    before = client._generation_strategy.adapter
    spec = distill.from_ax(client)
    assert (spec["x"], spec["y"]) == (X.tolist(), y)
    assert client._generation_strategy.adapter is before


def test_a_stated_sem_stays_with_its_row_and_a_progression_gives_its_last_value():
    client, sem = campaign(), np.linspace(0.02, 0.1, 16)
    for (a, b), *result in zip(X.tolist(), Y, sem.tolist(), strict=True):
        index = client.attach_trial({"a": a, "b": b})
        client.attach_data(index, {"score": (9.0, 1.0)}, progression=1)
        client.complete_trial(index, {"score": tuple(result)}, progression=2 + index % 2)
    fit(client)
    rows = distill.train(distill.from_ax(client)).rows()
    assert np.ravel(rows["y"]).tolist() == Y
    assert_allclose(np.ravel(rows["noise_variance"]), sem**2, rtol=1e-6)


def test_a_parameter_constraint_is_carried_over_and_the_predictions_are_the_clients():
    client = campaign(parameter_constraints=["a + b <= 1"])
    complete(client, X, Y)
    fit(client)
    model = distill.train(distill.from_ax(client), target_kl=1e-9)
    assert model.predict([[0.5, 0.5], [0.6, 0.6]]).in_domain.tolist() == [True, False]
    points = [{"a": 0.7, "b": 0.2}, {"a": 0.1, "b": 0.8}]
    mean, std = np.array([one["score"] for one in client.predict(points)]).T
    assert_allclose(model.predict(points).mean[:, 0], mean, rtol=1e-6)
    assert_allclose(model.predict(points).std[:, 0], std, rtol=1e-4)


@pytest.mark.skipif(
    "equality" not in inspect.signature(ParameterConstraint).parameters,
    reason="this Ax has no equalities",
)
def test_an_equality_keeps_both_of_its_sides():
    carried = as_input_constraint(ParameterConstraint(equality="a + 2*b == 1"))
    assert carried == {"sum": {"a": 1.0, "b": 2.0}, "min": 1.0, "max": 1.0}


def test_a_step_size_is_carried_over():
    client, rng = Client(random_seed=0), np.random.default_rng(0)
    client.configure_experiment(
        [
            RangeParameterConfig("temp", (40, 120), "int", step_size=10),
            RangeParameterConfig("equiv", (1.0, 3.0), "float", step_size=0.25),
            RangeParameterConfig("dose", (1.0, 400.0), "float", step_size=1.0),
        ]
    )
    client.configure_optimization(objective="score")
    client.configure_generation_strategy(initialization_budget=2, initialize_with_center=False)
    points = [
        {"temp": int(40 + 10 * i), "equiv": float(1 + j / 4), "dose": float(1 + 40 * k)}
        for i, j, k in rng.integers(9, size=(14, 3))
    ]
    for point in points[:10]:
        score = math.sin(point["temp"] / 30) + point["equiv"] + point["dose"] / 300
        client.complete_trial(client.attach_trial(point), {"score": score})
    fit(client)
    model = distill.train(distill.from_ax(client), target_kl=1e-9)
    assert model.describe()["steps"] == {"temp": 10, "equiv": 0.25, "dose": 1}
    assert model.describe()["bounds"] == [[40, 120], [1, 3], [1, 400]]
    mean = [one["score"][0] for one in client.predict(points[10:])]
    assert_allclose(model.predict(points[10:]).mean[:, 0], mean, rtol=1e-6)


def test_an_infinite_result_is_refused_by_its_trial():
    client = campaign()
    complete(client, X[:4], [1.0, 2.0, math.inf, 3.0])
    with pytest.raises(distill.DistillError, match="infinite in the completed trial 2"):
        distill.from_ax(client)


@pytest.mark.slow
def test_all_of_this_holds_on_the_oldest_ax():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
    done = subprocess.run(command, env=environment_with("ax-oldest"), capture_output=True)
    assert done.returncode == 0, done.stdout.decode()
