"""A sheet that grows is counted once, and a replicate is counted again."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import distill
from distill.hosting import HostedModel
from tests import oracle
from tests.distill.test_rows import quietly, reopened

X = np.random.default_rng(0).uniform(0, 3, 40)
Y = np.sin(2 * X)
SPEC = {"kernel": {"type": "rbf"}, "noise_variance": 0.5, "x": X[:20, None], "y": Y[:20]}


@pytest.fixture(scope="module")
def model():
    return distill.train(SPEC, [0, 3])


def count(model):
    return len(model.rows()["id"])


@settings(max_examples=15)
@given(st.lists(st.integers(0, 4), min_size=1, max_size=5), st.randoms())
def test_a_growing_sheet_in_any_order_gives_the_gp_of_its_rows(model, growth, random):
    rows = 20
    for more in growth:
        order = random.sample(range(rows + more), rows + more)
        model, news = HostedModel.of(reopened(model)).observed(X[order], Y[order], None)
        assert model.receipt(news)["skipped"] == rows
        assert model.receipt(news)["ids"] == list(range(rows, rows + more))
        rows += more
    mean, variance = oracle.moments(SPEC | {"x": X[:rows, None], "y": Y[:rows]}, X[:, None])
    assert_allclose(model.predict(X).mean[:, 0], mean, atol=1e-7)
    assert_allclose(model.predict(X).variance[:, 0], variance, atol=1e-7)


def test_a_file_that_a_spreadsheet_has_rounded_is_recognised(model, tmp_path):
    path = tmp_path / "sheet.csv"
    path.write_text("x0,y0\n" + "".join(f"{X[i]:.15g},{Y[i]:.15g}\n" for i in range(21)))
    with pytest.warns(distill.DistillWarning, match="skipped 20 rows .* added 1"):
        assert count(model.observe(path)) == 21
    assert count(model.observe(path, repeats="keep")) == 41
    with pytest.raises(distill.DistillError, match="repeats: "):
        model.observe(path, repeats="drop")


def test_a_sheet_of_results_alone_may_grow_from_one_row(model):
    for end in (21, 22, 25):
        model = quietly(model.observe, X[20:end], Y[20:end]).redistill()
    assert count(model) == 25


def test_equal_rows_without_the_rest_of_their_batch_are_replicates(model):
    assert count(model.observe(X[:1], Y[:1]).observe(X[:1], Y[:1])) == 22
    assert count(model.observe(X[17:23], Y[17:23])) == 26
    again = [*range(20), 3]
    assert quietly(model.observe, X[again], Y[again]).rows()["x"][20:] == [[X[3]]]


def test_a_corrected_or_deleted_row_does_not_double_the_others(model):
    y = np.where(np.arange(40) == 4, 0.5, Y)
    assert quietly(model.observe, X[1:21], y[1:21]).rows()["y"][20:] == [[0.5], [Y[20]]]


def test_results_that_repeat_by_chance_are_kept():
    passed = (Y[:20] > 0).astype(float)
    again = np.where(np.arange(20) == 4, 1 - passed, passed)
    assert count(distill.train(SPEC | {"y": passed}).observe(X[:20], again)) == 40


def test_an_output_that_is_filled_in_later_is_added_once():
    model = distill.train([SPEC, SPEC], [0, 3]).observe(X[20:22], [[0.1, None], [0.2, 0.3]])
    for _ in range(2):
        model = quietly(model.observe, X[20:22], [[0.1, 0.4], [0.2, 0.3]])
    assert model.rows()["y"][20:] == [[0.1, None], [0.2, 0.3], [None, 0.4]]
