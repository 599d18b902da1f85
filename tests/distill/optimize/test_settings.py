"""Suggestions can be run: they lie on the steps, and meet the input constraints exactly."""

import itertools
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import distill
from distill.domain.search_space import SearchSpace

pytestmark = pytest.mark.filterwarnings("ignore::distill.DistillWarning")

SLOW = pytest.mark.slow
SHARES = {name: [0, 100] for name in "abcde"}
WHOLE = {"sum": list(SHARES), "min": 100, "max": 100}
SPACES = {
    "continuous": (SHARES, {"input_constraints": [WHOLE, {"sum": {"a": 2, "b": -1}, "max": 0}]}),
    "steps": (SHARES, {"steps": dict.fromkeys(SHARES, 5), "input_constraints": [WHOLE]}),
    "unequal steps and a remainder": (
        SHARES,
        {
            "steps": {"a": 10, "b": 0.1, "c": 2.5},
            "input_constraints": [WHOLE, {"sum": ["a", "b", "d"], "min": 12, "max": 33.3}],
        },
    ),
    "a logarithm": (
        {"a": [0, 1], "b": [1e-4, 1], "c": [-0.3, 0.7]},
        {"log": ["b"], "steps": {"c": 0.1}, "input_constraints": [{"sum": [*"abc"], "max": 0.5}]},
    ),
    "whole numbers that rounding misses": (
        {"a": [0, 900], "b": [0, 900], "c": [0, 1]},
        {
            "integer": ["a", "b"],
            "input_constraints": [{"sum": {"a": 101, "b": 97}, "min": 60_000, "max": 60_000}],
        },
    ),
}


@pytest.fixture(scope="module")
def models(start):
    return {name: start(bounds, **stated) for name, (bounds, stated) in SPACES.items()}


def points(suggestion):
    return np.array([list(point.values()) for point in suggestion.x])


@pytest.mark.parametrize("name", [*list(SPACES)[:-1], pytest.param([*SPACES][-1], marks=SLOW)])
@settings(max_examples=3)
@given(seed=st.integers(0, 99), acquisition=st.sampled_from(["ei", "mean", "variance"]))
def test_designs_and_suggestions_are_settings_as_typed(models, name, seed, acquisition):
    (bounds, stated), design = SPACES[name], models[name].suggest(count=6, seed=seed).x
    model = models[name].observe(design, np.random.default_rng(seed).normal(size=6))
    fixed = {"c": design[0]["c"]} if seed % 2 else {}
    found = model.suggest(minimize="y", count=2, fixed=fixed, acquisition=acquisition, seed=seed).x
    assert len({tuple(point.values()) for point in design}) == 6
    assert all(point.items() >= fixed.items() for point in found)
    assert model.predict(design + found).in_domain.all()
    for point in design + found:
        for key, step in stated.get("steps", {}).items():
            assert not (Decimal(repr(point[key])) - Decimal(repr(bounds[key][0]))) % Decimal(
                f"{step}"
            )
        for one in stated["input_constraints"]:
            weights = one["sum"] if isinstance(one["sum"], dict) else dict.fromkeys(one["sum"], 1)
            total = sum(weight * point[key] for key, weight in weights.items())
            assert one.get("min", -np.inf) - 1e-8 <= total <= one["max"] + 1e-8


@pytest.mark.parametrize("name", ["continuous", "steps"])
def test_the_best_mean_is_that_of_every_recipe(models, name):
    parts = np.array([p for p in itertools.product(range(21), repeat=4) if sum(p) <= 20])
    recipes = 5.0 * np.column_stack([parts, 20 - parts.sum(axis=1)])
    recipes = recipes[models[name].predict(recipes).in_domain]
    x = recipes[np.random.default_rng(0).choice(len(recipes), 30)]
    model = models[name].observe(x, np.sin(x @ [0.05, -0.03, 0.02, 0, 0.04]))
    best = model.predict(recipes).mean.min()
    assert model.suggest(minimize="y", acquisition="mean").mean[0, 0] <= best + 1e-6 * abs(best)


def test_a_design_covers_the_inside_of_a_mixture_one_by_one_as_in_a_batch(start):
    model = start(SHARES, input_constraints=[WHOLE])
    x = points(model.suggest(count=12))
    assert x.min() > 0
    assert (x.max(axis=0) > 40).all()
    assert_allclose(points(model.suggest(pending=x[:3])), x[3:4])


@settings(max_examples=6)
@given(st.lists(st.integers(-3, 3), min_size=3, max_size=3), st.integers(0, 2), st.integers(0, 215))
def test_a_small_space_lists_exactly_its_settings(start, weights, room, inside):
    grid = np.array(list(itertools.product(range(6), repeat=3)))
    sums = grid @ [*weights[:2], weights[2] or 1]
    low, named = sums[inside], dict(zip("abc", [*weights[:2], weights[2] or 1], strict=True))
    one = {"sum": {k: w for k, w in named.items() if w}, "min": low / 10, "max": (low + room) / 10}
    model = start(
        {k: [0, 0.5] for k in "abc"}, steps=dict.fromkeys("abc", 0.1), input_constraints=[one]
    )
    domain = model._state.distillation.domain
    expected = grid[(low <= sums) & (sums <= low + room)] / 10
    assert SearchSpace.of(domain, domain.bounds, {}).every_point.tolist() == expected.tolist()


def test_candidates_that_cannot_be_run_are_left_out_and_counted(models):
    pool = [[20, 20, 20, 20, 25], [21, 19, 20, 20, 20], [100, 0, 0, 0, 0]]
    found = models["steps"].suggest(candidates=pool)
    assert points(found).tolist() == pool[2:]
    assert "2 candidates" in found.warnings[0]
    with pytest.raises(distill.DistillError, match=r"only 1 different point.*`steps`"):
        models["steps"].suggest(candidates=pool, count=2)


@pytest.mark.parametrize(
    ("name", "fixed", "cause"),
    [
        ("steps", {"a": 12}, "from 0 in steps of 5"),
        ("steps", {"a": 60, "b": 45}, "fixed: no setting meets"),
        ("continuous", {"a": 40}, "fixed: no setting meets"),
        ("continuous", {"a": 0, "b": 10, "c": 20, "d": 30}, "too narrow"),
        ("steps", {"a": 0, "b": 10, "c": 20, "d": 30}, "only 1 different point"),
    ],
)
def test_fixed_values_that_leave_no_batch_are_refused(models, name, fixed, cause):
    with pytest.raises(distill.DistillError, match=cause):
        models[name].suggest(fixed=fixed, count=2)


def test_shares_that_add_up_in_the_rows_add_up_in_suggestions():
    rng = np.random.default_rng(0)
    x = np.round(rng.dirichlet([1] * 4, 30) * 100, 1)  # Rounding leaves sums of 99.9 to 100.1.
    y = x[:, :3] @ [0.5, 0.2, 0.3] + 0.02 * x[:, 0] * x[:, 1] + rng.normal(0, 0.5, 30)
    model = distill.train(distill.Dataset(x, y), effort="fast")
    found = model.suggest(maximize="y0", count=4)
    assert_allclose(points(found).sum(axis=1), 100, atol=1e-8)
    assert points(found).min() >= 0
    assert found.mean.max() < 90
    assert not model.suggest(maximize="y0", acquisition="mean", candidates=x).warnings


def test_a_factor_that_is_given_twice_agrees_with_itself():
    coded = np.array(list(itertools.product([-1.0, 1], repeat=4)))
    middle, half = np.array([60, 2, 75, 300]), np.array([20, 0.5, 25, 100])
    y = 50 + coded @ [9, 0, 4, 6] + np.random.default_rng(0).normal(0, 3, 16)
    model = distill.train(distill.Dataset(np.c_[coded, middle + half * coded], y), effort="fast")
    x = points(model.suggest(maximize="y0", count=4, fixed={"x4": 66}))
    assert_allclose((x[:, 4:] - middle) / half, x[:, :4], atol=1e-9)
    assert x[:, 0].tolist() == [0.3] * 4


def test_amounts_that_are_never_negative_are_not_suggested_below_0():
    rng = np.random.default_rng(0)
    x = {"salt": rng.choice([0, 0, 2, 5, 10], 24), "water": rng.choice([0, 10, 20, 40], 24)}
    y = 80 - 3 * x["salt"] - 0.5 * x["water"] + rng.normal(0, 1, 24)
    model = distill.train(distill.Dataset(x, y), effort="fast")
    assert points(model.suggest(maximize="y0", count=3)).min() == 0
