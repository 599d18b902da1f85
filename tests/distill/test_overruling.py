"""`redistill` overrules the logarithms and the relations that a fit chose."""

from functools import cache

import numpy as np
import pytest

import distill
from distill.errors import InvalidInput, UnsupportedModel
from tests.service import samples
from tests.service.samples import quietly

RNG = np.random.default_rng(0)
RATE, HEAT = 10 ** RNG.uniform(-4, 0, 24), RNG.uniform(1, 3, 24)
LIFE = np.exp(np.log(RATE) + np.sin(HEAT) + RNG.normal(0, 0.05, 24))
AT = {"rate": [1e-3, 0.02, 0.5], "heat": [1.5, 2.0, 2.5]}


@cache
def trained(log=None, noise=None):
    data = distill.Dataset(
        {"rate": RATE, "heat": HEAT}, {"life": LIFE}, noise_variance=noise, log=log
    )
    return quietly(distill.train, data, kernel="rbf")


def reopened(model):
    return distill.Model.from_bytes(model.to_bytes())


def assert_alike(model, other):
    assert model.describe()["log"] == other.describe()["log"]
    assert model.fidelity.outputs[0].teacher.choices == other.fidelity.outputs[0].teacher.choices
    np.testing.assert_allclose(model.bounds, other.bounds, rtol=1e-9)
    ours, theirs = model.predict(AT), other.predict(AT)
    np.testing.assert_allclose(ours.mean, theirs.mean, atol=0.02 * theirs.std.min(), rtol=1e-4)
    np.testing.assert_allclose(ours.std, theirs.std, rtol=0.02)


@pytest.mark.parametrize(
    ("before", "after", "noise"),
    [
        (None, (), None),
        pytest.param(None, ("heat", "life"), None, marks=pytest.mark.slow),
        pytest.param((), ("rate", "life"), 1e-10, marks=pytest.mark.slow),
        pytest.param(("heat",), None, None, marks=pytest.mark.slow),
    ],
)
def test_other_logarithms_give_the_model_that_training_with_them_does(before, after, noise):
    assert trained().describe()["log"] == ["rate", "life"]
    model = quietly(trained(before, noise).redistill, log="auto" if after is None else after)
    assert_alike(reopened(model), trained(after, noise))
    np.testing.assert_allclose(model.rows()["x"], np.column_stack([RATE, HEAT]), rtol=1e-13)
    assert model.rows()["y"] == LIFE[:, None].tolist()


@pytest.mark.slow
def test_the_choice_outlasts_the_file_and_refits_and_keeps_the_observations():
    model = quietly(trained().observe, [[0.01, 2.0]], [0.025])
    model = reopened(quietly(model.redistill, log="rate"))
    model = quietly(model.redistill, refit=True, forget=[3])
    assert model.describe()["log"] == ["rate"] and model.rows()["y"][-1] == [0.025]
    with pytest.raises(InvalidInput, match="must be above 0"):
        model.predict([0.0, 2.0])


@pytest.mark.slow
def test_a_value_without_a_logarithm_is_refused_until_it_is_forgotten():
    model = quietly(trained(()).observe, [[0.0, 2.0]], [-0.001])
    for name in ("rate", "life"):
        with pytest.raises(InvalidInput, match=f"log: '{name}' must be above 0, but a row has"):
            model.redistill(log=[name])
    model = quietly(quietly(model.redistill, forget=[24]).redistill, log=["rate", "life"])
    assert_alike(reopened(model), trained(("rate", "life")))


def test_what_cannot_be_overruled_is_refused():
    for model, keywords, words in (
        (trained(), {"log": ["rat"]}, "did you mean 'rate'"),
        (trained(), {"log": [], "refit": False}, "needs a refit"),
        (trained(), {"log": ["heat"], "bounds": {"heat": [0, 3]}}, "lower bound is 0"),
        (trained(), {"log": ["life"], "bounds": {"life": [0, 9]}}, "is bounded"),
        (trained(), {"relations": "no"}, "expected true or false"),
    ):
        with pytest.raises(InvalidInput, match=words):
            model.redistill(**keywords)
    with pytest.raises(UnsupportedModel, match="fitted to a dataset"):
        samples.one_point().redistill(log=[])


@pytest.mark.slow
def test_a_found_relation_is_dropped_for_good_and_a_stated_constraint_stays():
    x = {"a": HEAT, "b": 4 - HEAT, "c": np.log(RATE)}
    stated = [{"sum": ["a", "c"], "max": 3}]
    data = distill.Dataset(x, np.sin(HEAT), input_constraints=stated)
    model = quietly(distill.train, data, kernel="rbf")

    def found(model):
        return [one["found"] for one in model.describe()["input_constraints"]]

    assert found(model) == [False, True] and not model.predict([2, 1.5, -3]).in_domain
    dropped = quietly(reopened(quietly(model.redistill, relations=False)).redistill, refit=True)
    assert found(dropped) == [False] and dropped.predict([2, 1.5, -3]).in_domain
    assert found(quietly(dropped.redistill, relations=True)) == [False, True]
