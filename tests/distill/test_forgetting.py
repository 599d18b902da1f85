"""A forgotten row leaves no trace: not in the fit, not in the bounds, and not in the file."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import distill
from distill.hosting import HostedModel
from tests.distill.test_rows import SPEC, quietly, reopened

X = np.linspace(0, 6, 30)
Y = np.sin(X) + 0.05 * np.random.default_rng(0).standard_normal(30)
GRID = np.linspace(0.2, 5.8, 9)
FAST = {"kernel": "rbf", "effort": "fast"}


def trained(x, y, noise=None, **options):
    return quietly(distill.train, distill.Dataset(x, y, noise_variance=noise), **FAST, **options)


def assert_same_answers(ours, theirs):
    ours, theirs = ours.predict(GRID), theirs.predict(GRID)
    for part in ("mean", "std", "noise_variance"):
        assert_allclose(getattr(ours, part), getattr(theirs, part), rtol=1e-4, atol=1e-7)


def slipped(values, row, factor):
    return np.where(np.arange(len(values)) == row, factor * values, values)


@pytest.fixture(scope="module")
def others():
    return trained(np.delete(X, 7), np.delete(Y, 7))


@pytest.fixture(scope="module")
def with_typo():
    return trained(X, slipped(Y, 7, 10))


def test_forgetting_a_typo_gives_the_model_of_the_other_rows(with_typo, others):
    assert "You can trust" not in repr(with_typo)
    mended = reopened(with_typo).redistill(forget=[7])
    assert_same_answers(mended, others)
    assert "You can trust" in repr(mended)


def test_a_fit_that_is_kept_stays_in_doubt_until_a_refit(with_typo, others):
    kept = reopened(quietly(with_typo.redistill, forget=[7], refit=False))
    assert kept.predict(GRID).noise_variance[0] == with_typo.predict(GRID).noise_variance[0]
    assert "rows that are now forgotten" in repr(quietly(kept.redistill, refit=False))
    assert_same_answers(kept.redistill(refit=True), others)


def test_an_observation_that_a_refit_took_in_is_forgotten_likewise(others):
    refitted = quietly(quietly(others.observe, [X[7]], [10 * Y[7]]).redistill, refit=True)
    assert_same_answers(refitted.redistill(forget=[29]), others)


@pytest.mark.parametrize(("rows", "noise"), [(4, None), (12, 0.0), (12, 0.01)])
def test_few_rows_and_a_stated_noise_lose_the_scale_of_a_huge_typo(rows, noise):
    x = np.linspace(0, 6, rows)
    mended = quietly(trained(x, slipped(np.sin(x), 1, 1e6), noise).redistill, forget=[1])
    assert_same_answers(mended, trained(np.delete(x, 1), np.delete(np.sin(x), 1), noise))


def test_outputs_that_share_a_kernel_are_fitted_from_scratch_too():
    y = np.column_stack([slipped(Y, 7, 1e3), np.cos(X)])
    mended = quietly(trained(X, y, shared_kernel=True).redistill, forget=[7])
    clean = trained(np.delete(X, 7), np.delete(y, 7, axis=0), shared_kernel=True)
    assert_same_answers(mended, clean)


def test_bounds_that_a_slip_had_stretched_come_back(others):
    mended = trained(slipped(X, 7, 1e3), Y).redistill(forget=[7])
    assert_allclose(mended.bounds, others.bounds)
    assert_same_answers(mended, others)


def test_hyperparameters_that_were_given_stay_but_are_in_doubt():
    model = distill.train(SPEC, [0, 3])
    assert "rows that are now forgotten" in repr(quietly(model.redistill, forget=[1]))
    assert not model.redistill(forget=[1], refit=False).fidelity.doubts


@pytest.mark.parametrize("distilled", [False, True])
def test_the_file_holds_nothing_of_a_forgotten_observation(distilled):
    secrets = np.array([1.2345678912345, 0.87654321987, 0.0123456789])
    x, y, noise = secrets.tolist()
    model = distill.train(SPEC, [0, 3]).observe([x], [y], noise_variance=noise).observe([2], [0])
    assert all(secret.tobytes() in model.to_bytes() for secret in secrets)
    mended = (model.redistill() if distilled else model).redistill(forget=[5])
    for file in (mended.to_bytes(), HostedModel.of(mended).student_file()):
        for secret in secrets:
            assert secret.tobytes() not in file
            assert str(secret).encode() not in file
    assert reopened(mended).observe([1], [0]).rows()["id"] == [0, 1, 2, 3, 4, 6, 7]


def test_an_output_may_be_without_rows():
    names = {"input_names": ["a"], "output_names": ["first", "second"]}
    empty = quietly(distill.train, distill.Dataset([], [], **names), [0, 1], **FAST)
    empty = quietly(empty.redistill, bounds=[0, 6])
    assert empty.bounds.tolist() == [[0, 6]]

    emptied = reopened(quietly(empty.observe([1.0], [[500, 7]]).redistill, forget=[0]))
    assert emptied.rows()["id"] == []
    assert_same_answers(emptied, empty)

    half = reopened(quietly(empty.observe(X[::3], [[y, None] for y in Y[::3]]).redistill))
    assert half.predict([X[9]]).mean[0, 0] == pytest.approx(Y[9], abs=0.15)
    whole = half.observe(X[1::3], [[None, 100 + y] for y in Y[1::3]])
    assert (whole.describe()["surprising"], whole.refit_due) == ([], True)
    mean = quietly(whole.redistill).predict([X[10]]).mean[0]
    assert_allclose(mean, np.sin(X[10]) + np.array([0, 100]), atol=0.15)


def test_every_row_of_a_first_table_may_be_forgotten():
    emptied = quietly(trained(X[:6], Y[:6]).redistill, forget=range(6))
    assert "Do not trust" in repr(emptied)
    assert quietly(reopened(emptied).observe, X[:6], Y[:6]).rows()["id"] == list(range(6, 12))
