"""Whole loops on the kinds of problem that users report against optimizers."""

import numpy as np
import pytest

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::distill.DistillWarning")]


def cube(names):
    return {name: [0, 1] for name in names}


@pytest.mark.parametrize(("sign", "goal"), [(1, "minimize"), (-1, "maximize")])
def test_a_cliff_does_not_hide_the_bowl_beside_it(start, campaign, sign, goal):
    def loss(a, b, c):
        bowl = (a - 0.3) ** 2 + (b - 0.6) ** 2 + (c - 0.45) ** 2
        return sign * (bowl - 5 + 50 * max(0, a + c - 1.1) ** 0.5)

    for seed in range(2):
        y = campaign(start(cube("abc")), loss, 30, **{goal: "y"}, seed=seed)[2]
        assert (sign * y).min() + 5 < 0.005  # Random search gets 0.03.


def test_few_runs_fail_and_the_optimum_on_their_edge_is_found(start, campaign):
    def loss(a, b):
        return np.nan if a + b > 1.2 else (a - 0.8) ** 2 + (b - 0.7) ** 2

    runs = [campaign(start(cube("ab")), loss, 25, minimize="y", seed=seed)[2] for seed in range(3)]
    assert np.isnan(runs)[:, 10:].mean() <= 1 / 3
    assert np.nanmin(runs, axis=1).max() < 0.045 + 0.01


def test_failures_by_chance_seldom_fence_off_the_optimum(start, campaign):
    rng = np.random.default_rng(0)

    def loss(a, b):
        return np.nan if rng.random() < 0.25 else (a - 0.3) ** 2 + (b - 0.6) ** 2

    runs = [campaign(start(cube("ab")), loss, 20, minimize="y", seed=seed)[2] for seed in range(3)]
    assert np.median(np.nanmin(runs, axis=1)) < 1e-3  # A run of bad luck does look like a region.


def test_two_objectives_spread_over_a_concave_front(start, campaign):
    def both(a, b, c, d):
        g = 1 + 3 * (b + c + d)
        return [a, g * (1 - (a / g) ** 2)]

    for seed in (3, 4):
        y = campaign(start(cube("abcd"), "pq"), both, 30, minimize=["p", "q"], seed=seed)[2]
        p, q = np.minimum(y, 1.1)[np.argsort(y[:, 0])].T
        assert np.diff(p, append=1.1) @ (1.1 - np.minimum.accumulate(q)) > 0.45  # Of 0.543.


def test_most_runs_hit_a_target_and_others_trace_where_it_is_crossed(start, campaign):
    rng = np.random.default_rng(0)

    def thickness(a, b, c):
        return 420 + 160 * a * b + 70 * np.sin(2 * c) + 30 * a + rng.normal(0, 0.3)

    first = campaign(start(cube("abc")), thickness, 6, acquisition="variance")[0]
    assert (np.abs(campaign(first, thickness, 10, target={"y": 550})[2] - 550) < 1.5).sum() >= 5
    model = campaign(first, thickness, 16, target={"y": 550}, acquisition="variance")[0]
    x = rng.random((2_000, 3))
    assert ((model.predict(x).mean[:, 0] > 550) == (thickness(*x.T) > 550)).mean() > 0.98


def test_batches_on_a_grid_never_repeat_a_setting(start, campaign):
    rng = np.random.default_rng(0)

    def result(temp, equiv):
        return 90 * np.exp(-(((temp - 84) / 35) ** 2) - ((equiv - 2.1) / 1.1) ** 2) + rng.normal()

    model = start({"temp": [40, 120], "equiv": [1, 3]}, steps={"temp": 10, "equiv": 0.25})
    x = campaign(model, result, 6, maximize="y", count=4)[1]
    assert len(np.unique(x, axis=0)) == 24
    assert not (x % [10, 0.25]).any()
    assert [80, 2] in x.tolist()


def test_a_campaign_whose_first_results_are_all_0_finds_the_peak(start, campaign):
    def result(a, b):
        return max(0.0, 1 - ((a - 0.42) ** 2 + (b - 0.66) ** 2) / 0.13**2)

    y = campaign(start(cube("ab")), result, 45, maximize="y")[2]
    assert not y[:6].any()
    assert y.max() > 0.9
