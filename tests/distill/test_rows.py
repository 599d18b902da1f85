"""Ids, forgetting, surprises, new bounds and refits."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import distill
from tests import oracle

X = np.linspace(0, 3, 20)
Y = np.sin(2 * X) + 0.01 * np.random.default_rng(0).standard_normal(20)
SPEC = {"kernel": {"type": "rbf"}, "noise_variance": 0.1, "x": X[:5, None], "y": Y[:5]}


def quietly(call, *arguments, **keywords):
    with warnings.catch_warnings(action="ignore", category=distill.DistillWarning):
        return call(*arguments, **keywords)


def reopened(model):
    return distill.Model.from_bytes(model.to_bytes())


@pytest.fixture(scope="module")
def sine():
    return distill.train(distill.Dataset(X, Y), kernel="rbf")


@settings(max_examples=10)
@given(st.sets(st.integers(0, 7)), st.sets(st.integers(0, 9), max_size=9))
def test_forgetting_equals_never_having_seen(first, second):
    model = distill.train(SPEC, [0, 3]).observe(X[5:8], Y[5:8])
    model = reopened(quietly(model.redistill, forget=sorted(first)))
    model = reopened(quietly(model.observe(X[8:10], Y[8:10]).redistill, forget=sorted(second)))
    kept = sorted(set(range(10)) - first - second)
    rows = model.rows()
    assert (rows["id"], rows["x"], rows["y"]) == (
        kept,
        X[kept, None].tolist(),
        Y[kept, None].tolist(),
    )
    mean, variance = oracle.moments(SPEC | {"x": X[kept, None], "y": Y[kept]}, X[:, None])
    assert_allclose(model.predict(X).mean[:, 0], mean, atol=1e-7)
    assert_allclose(model.predict(X).variance[:, 0], variance, atol=1e-7)


def test_rows_come_back_in_the_users_units_with_their_gaps():
    x = {"rate": [1e-3, 0.01, 0.1], "alloy": ["tin", "brass", "tin"]}
    y = {"life": [20.0, None, 0.3], "cost": [None, 2.0, 3.0]}
    data = distill.Dataset(x, y, log=["rate", "life"], noise_variance=0.01)
    model = quietly(distill.train, data).observe([[0.02, "tin"]], [[5, None]], noise_variance=0.5)
    rows = reopened(model).rows()
    assert rows["x"] == [[1e-3, "tin"], [0.01, "brass"], [0.1, "tin"], [0.02, "tin"]]
    assert rows["y"] == [[20, None], [None, 2], [0.3, 3], [5, None]]
    noise = [[0.01, np.nan], [np.nan, 0.01], [0.01, 0.01], [0.5, np.nan]]
    assert_allclose(np.array(rows["noise_variance"], float), noise)
    assert quietly(model.redistill, forget=[1]).rows()["id"] == [0, 2, 3]


def test_outputs_that_share_a_kernel_forget_together():
    y = np.column_stack([Y, 3 * np.cos(X)])
    model = quietly(distill.train, distill.Dataset(X, y), shared_kernel=True, kernel="rbf")
    before, slipped = model.predict([1.0]).mean, quietly(model.observe, [1.0], [[90, 0]])
    mended = quietly(slipped.redistill, forget=[0, 20])
    assert mended.rows()["y"] == y[1:].tolist()
    assert_allclose(mended.predict([1.0]).mean, before, atol=0.02)
    assert len(mended.suggest(minimize="y1", count=2).x) == 2


def test_a_slip_is_kept_and_named_until_it_is_forgotten(sine):
    with pytest.warns(
        distill.DistillWarning, match=r"row 1 \(id 21\): 'y0' = 90.9 .*forget=\[21\]"
    ):
        slipped = sine.observe([0.5, 1.0], [np.sin(1), 90.9])
    assert slipped.rows()["y"][-1] == [90.9]
    assert (sine.refit_due, slipped.refit_due) == (False, True)
    refitted = reopened(quietly(slipped.redistill, refit=True))
    for model in (slipped, quietly(slipped.redistill), refitted):
        assert model.describe()["surprising"] == [21]
        assert "id 21 is surprising" in repr(model)
    assert not refitted.refit_due
    for model in (slipped, refitted):
        mended = model.redistill(forget=[21])
        assert "You can trust" in repr(mended)
        assert mended.predict([1.0]).mean.item() == pytest.approx(np.sin(2), abs=0.02)


def test_a_refit_explains_what_only_the_kernel_had_wrong():
    stiff = SPEC | {"kernel": {"type": "rbf", "lengthscale": 30}, "noise_variance": 1e-4}
    model = quietly(distill.train(stiff, [0, 3]).observe, X[5:], Y[5:])
    assert len(model.describe()["surprising"]) > 5
    assert model.redistill(refit=True).describe()["surprising"] == []


@pytest.mark.parametrize("forget", [[20], [-1], ["3"], [1.5], [True]])
def test_what_is_no_id_is_refused(sine, forget):
    with pytest.raises(distill.DistillError, match="forget: "):
        sine.redistill(forget=forget)


def test_new_bounds_follow_a_series(sine):
    grown = quietly(sine.observe, [3.5, 4.0], np.sin([7, 8]))
    assert not grown.predict([4.0]).in_domain.item()
    moved = quietly(grown.redistill, bounds={"x0": [None, 5]})
    assert moved.bounds.tolist() == [[sine.bounds[0, 0], 5]]
    assert moved.predict([4.0]).in_domain.item()
    with pytest.raises(distill.DistillError, match="above high"):
        sine.redistill(bounds={"x0": [9, None]})


def test_the_warning_of_an_unfitted_kernel_lasts_until_it_is_fitted():
    model = quietly(distill.train, distill.Dataset(X[::6], Y[::6]))
    model = quietly(model.observe, X, Y, repeats="keep")
    with pytest.warns(distill.DistillWarning, match="still has its starting values"):
        model = model.redistill()
    assert "has not been fitted" in repr(model)
    assert model.refit_due
    assert "You can trust" in repr(model.redistill(refit=True))


def test_auto_refit_is_for_datasets_unless_it_is_stated(sine):
    assert sine.describe()["options"]["auto_refit"] is True
    assert distill.train(SPEC).describe()["options"]["auto_refit"] is False
    assert distill.train(SPEC, auto_refit=True).redistill().describe()["options"]["auto_refit"]


def test_a_table_of_results_is_matched_by_name(sine, tmp_path):
    path = tmp_path / "day.csv"
    path.write_text("Monday\n\nwho;Y0;x0;SEM\nab;0,84;0,5;0,1\ncd;;0,7;0,1\nef;0,91;1,0;0,2\n")
    with pytest.warns(distill.DistillWarning, match="left out 1 of 3 rows .*line 5"):
        rows = sine.observe(path, noise_std="sem").rows()
    assert (rows["x"][20:], rows["y"][20:]) == ([[0.5], [1.0]], [[0.84], [0.91]])
    assert_allclose(rows["noise_variance"][20:], [[0.01], [0.04]])
    path.write_text("x0,other\n1,2\n")
    with pytest.raises(distill.DistillError, match=r"lacks the outputs \('y0',\)"):
        sine.observe(path)
    with pytest.raises(distill.DistillError, match="y: is required"):
        sine.observe([1.0])
