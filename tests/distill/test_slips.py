"""Inputs far outside the bounds, an offset in y, and what keeps a verdict from being green."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import distill
from distill.hosting import HostedModel, trust_in
from tests.distill.test_rows import quietly, reopened

LOAD = np.linspace(100, 4900, 20)
SAG = np.sin(LOAD / 800) + 0.01 * np.random.default_rng(0).standard_normal(20)
FAST = {"kernel": "rbf", "effort": "fast"}


@pytest.fixture(scope="module")
def model():
    return distill.train(distill.Dataset({"load": LOAD}, SAG), [0, 5000], **FAST)


@pytest.fixture(scope="module")
def refitted(model):
    with pytest.warns(distill.DistillWarning, match=r"'load' = 2500000 lies far .*confirm=\[20\]"):
        slipped = model.observe([2_500_000], [0.3])
    assert not slipped.refit_due
    return reopened(reopened(slipped).redistill(refit=True))


def test_a_slip_in_an_input_is_flagged_and_kept_out_of_refits(model, refitted):
    clean, x = model.redistill(refit=True), [*LOAD, 2_500_000]
    for one in (refitted, refitted.redistill()):
        assert_allclose(one.predict(x).mean, clean.predict(x).mean, atol=1e-9)
        assert_allclose(one.predict(x).std, clean.predict(x).std, rtol=1e-6)
        assert one.describe()["surprising"] == [20] == one.rows()["id"][-1:]
        assert "Use this model with care" in repr(one)


@pytest.mark.parametrize("change", [{"confirm": [20]}, {"bounds": [0, 3e6]}])
def test_confirming_it_or_widening_the_bounds_takes_it_in(refitted, change):
    taken = quietly(refitted.redistill, **change)
    assert taken.describe()["surprising"] == []
    assert taken.fidelity.outputs[0].teacher.rows == 21
    assert taken.predict([2_500_000]).mean.item() == pytest.approx(0.3, abs=0.05)


def test_messages_give_a_date_as_a_date():
    days = np.datetime64("2025-01-01") + np.arange(20)
    model = distill.train(distill.Dataset({"day": days}, SAG), [days[0], days[-1]], **FAST)
    outside = r"2052-01-05 .*outside the bounds \[2025-01-01, 2025-01-20\]"
    with pytest.warns(distill.DistillWarning, match=outside):
        model.observe([["2052-01-05"]], [0.3])
    with pytest.raises(distill.DistillError, match=outside):
        model.predict([["2052-01-05"]], out_of_domain="error")
    with pytest.raises(distill.DistillError, match=outside):
        model.suggest(minimize="y0", fixed={"day": "2052-01-05"})


def test_contradictory_orders_are_refused(refitted):
    with pytest.raises(distill.DistillError, match="confirm: row 20 is forgotten"):
        refitted.redistill(confirm=[20], forget=[20])
    with pytest.raises(distill.DistillError, match="refit: the last refit left out row 20"):
        refitted.redistill(confirm=[20], refit=False)


def test_a_series_that_moves_on_is_no_slip(model):
    x = np.arange(6000.0, 60_000, 3000)
    mean = model.predict(x).mean
    assert model.observe(x[::-1], mean[::-1]).describe()["surprising"] == []
    for point, value in zip(x, mean, strict=True):
        model = model.observe([point], value)
    assert model.describe()["surprising"] == []
    assert quietly(model.observe, [-1e6], mean[-1]).describe()["surprising"] == [38]


def test_a_confirmed_surprise_leaves_the_list(model):
    slipped = quietly(model.observe, [2000], [1.5])
    assert quietly(slipped.redistill, confirm=[20]).describe()["surprising"] == []


def test_an_offset_in_y_changes_nothing_else(model):
    shifted = distill.train(distill.Dataset({"load": LOAD}, SAG + 1e9), [0, 5000], **FAST)
    x = np.linspace(0, 5000, 50)
    surprises = []
    for one, offset in ((model, 0), (shifted, 1e9)):
        observed, news = HostedModel.of(one).observed([2000], [50 + offset], None)
        assert observed.surprising == [20]
        surprises.append(news.surprise.item())
    assert surprises[1] == pytest.approx(surprises[0], rel=0.01)
    assert_allclose(shifted.predict(x).mean - 1e9, model.predict(x).mean, atol=1e-4)
    assert_allclose(shifted.predict(x).std, model.predict(x).std, rtol=0.01)


def test_a_doubt_about_the_data_outlasts_saving_and_refitting():
    data = distill.Dataset({"load": LOAD}, SAG)
    data.doubts = ("'load' may be no input",)
    doubted = reopened(quietly(distill.train, data, **FAST))
    for one in (doubted, reopened(quietly(doubted.redistill, refit=True))):
        assert one.fidelity.doubts == data.doubts == one.fidelity.warnings
        assert "'load' may be no input" in repr(one.fidelity).split("\n\n")[0]
        assert trust_in(one.describe() | {"stale": False}) == "caution"


def test_bounds_without_a_row_are_a_doubt_until_they_hold_one(model):
    beside = quietly(model.redistill, bounds=[6000, 7000])
    assert "No training row lies inside the bounds" in repr(beside)
    assert beside.redistill(bounds=[0, 7000]).fidelity.doubts == ()


def test_unstated_bounds_stop_at_zero_and_are_searched_only_between_rows():
    x = {"amount": LOAD, "debt": -(LOAD[::-1] ** 2), "stated": np.cos(LOAD)}
    model = quietly(distill.train, distill.Dataset(x, SAG), {"stated": [-2, None]}, **FAST)
    assert (model.bounds[0, 0], model.bounds[1, 1]) == (0, 0)

    def searched(model):
        model = HostedModel.of(reopened(model))
        return model._state.distillation.search_bounds(model.observations).tolist()

    most = np.cos(LOAD).max()
    assert searched(model) == [[100, 4900], [-(4900**2), -(100**2)], [-2, most]]
    grown = quietly(model.observe, [[50, -1e6, 0], [6000, -1e6, 0]], [0, 0])
    assert searched(grown)[0] == [50, model.bounds[0, 1]]
    assert searched(quietly(model.redistill, forget=[0]))[0] == [LOAD[1], 4900]
    assert searched(quietly(model.redistill, bounds={"amount": [0, None]}))[0] == [0, 4900]
