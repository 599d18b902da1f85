import json
import math
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import distill

with warnings.catch_warnings(action="ignore"):
    from ax.api.client import Client
    from ax.api.configs import ChoiceParameterConfig, RangeParameterConfig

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
        client._generation_strategy_or_choose()._experiment = client._experiment
        client._generation_strategy._maybe_transition_to_next_node()
        client._generation_strategy._curr._fit(client._experiment)
    return client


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
