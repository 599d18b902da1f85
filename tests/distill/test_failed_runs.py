"""A run that gave no result is a row with an id, which no teacher sees."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import distill
from distill.errors import InvalidInput
from distill.hosting import dump_observations, load_observations
from distill.pipeline.results import parse_results

pytestmark = pytest.mark.filterwarnings("ignore::distill.errors.DistillWarning")

X = np.random.default_rng(0).uniform(0, 1, (12, 2)).round(3)
Y = np.sin(3 * X).sum(axis=1).round(3)
FAILED = np.isin(range(12), [0, 5])
WORDS = ["Failed" if failed else y for y, failed in zip(Y.tolist(), FAILED, strict=True)]
SHEET = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": WORDS})


def train(data, **options):
    return distill.train(data, [[0, 1]] * 2, effort="fast", **options)


def reopened(model):
    return distill.Model.from_bytes(model.to_bytes())


@pytest.fixture(scope="module")
def model():
    return train(distill.Dataset(SHEET, SHEET["y"]))


@pytest.fixture(scope="module")
def two():
    specs = [
        {"kernel": {"type": "rbf"}, "noise_variance": 1, "x": X, "y": Y, "output_name": name}
        for name in ("p", "q")
    ]
    return distill.train(specs)


@pytest.mark.parametrize(
    ("y", "failed"),
    [
        (WORDS, None),
        ({"y": WORDS}, None),
        (SHEET[["y"]], None),
        (np.where(FAILED, np.nan, Y), FAILED),
        (np.where(FAILED, 0.0, Y), FAILED.astype(int).tolist()),
        (pd.Series(Y), pd.Series(FAILED)[::-1]),
    ],
)
def test_every_way_to_say_it_gives_one_dataset(y, failed):
    data = distill.Dataset(X, y, failed=failed)
    assert_array_equal(data.failed, FAILED)
    assert_array_equal(data.y[:, 0], np.where(FAILED, np.nan, Y))


@pytest.mark.parametrize("failed", [[0, 5], "yes", [None] * 12, ["False"] * 12])
def test_other_values_are_not_taken_for_flags(failed):
    with pytest.raises(InvalidInput, match="failed: expected true or false"):
        distill.Dataset(X, Y, failed=failed)


def test_a_gap_is_not_a_failure():
    with pytest.raises(InvalidInput, match="mark it in `failed`"):
        distill.Dataset(X, np.where(FAILED, np.nan, Y))


@pytest.mark.parametrize(
    ("text", "failed", "y"),
    [
        ("a,y\n1, FAILED\n2,\n3,4.5\n5,6\n", [1, 0, 0], [np.nan, 4.5, 6]),
        ("a,y\n1,failed\n2,failed\n4,Failed\n7,2\n", [1, 1, 1, 0], [np.nan] * 3 + [2]),
        ("a,y\n1,failed\n3,failed\n", [1, 1], [np.nan] * 2),
        ("kind,y\nC,failed\nA,1\nB,2\nA,3\nB,5\n", [1, 0, 0, 0, 0], [np.nan, 1, 2, 3, 5]),
        ("a,y\n1,pass\n3,failed\n4,fail\n", [0, 1, 0], [1, np.nan, 0]),
        ("a,status,y\n1,failed,failed\n3,pruned,1\n4,complete,2\n", [1, 0], [np.nan, 2]),
        ("a,y,y_std\n1,2,0.1\n3,failed,failed\n4,5,0.2\n", [0, 1, 0], [2, np.nan, 5]),
    ],
)
def test_the_word_in_a_table(tmp_path, text, failed, y):
    (tmp_path / "runs.csv").write_text(text)
    data = distill.read_table(tmp_path / "runs.csv")
    assert len(data.input_names) == 1 and data.output_names == ("y",)
    assert_array_equal(data.failed, failed)
    assert_array_equal(data.y[:, 0], y)


def test_the_word_is_no_gap_in_an_input(tmp_path):
    (tmp_path / "runs.csv").write_text("a,y\n1,2\nfailed,3\n4,5\n6,1\n")
    with pytest.raises(InvalidInput, match="line 3, column 'a': says that the run failed"):
        distill.read_table(tmp_path / "runs.csv")


def test_the_teacher_never_sees_a_failed_run(model):
    without = train(distill.Dataset(X[~FAILED], Y[~FAILED]))
    assert_allclose(model.predict(X).mean, without.predict(X).mean, atol=1e-6)
    rows = reopened(model).rows()
    assert rows["id"] == list(range(12)) and rows["failed"] == FAILED.tolist()
    assert rows["x"] == X.tolist() and rows["y"][5] == [None]


def test_observed_failures_are_kept_and_change_no_answer(model):
    later = model.observe([[0.9, 0.9], [0.8, 1]], failed=True).observe([0.7, 1], "failed")
    later = reopened(later.observe(pd.DataFrame({"b": [1.0], "a": [0.6]}), failed=[True]))
    assert later.rows()["failed"][12:] == [True] * 4 and not later.refit_due
    assert_array_equal(later.predict(X).variance, model.predict(X).variance)
    points = [*X[FAILED].tolist(), [0.9, 0.9], [0.8, 1], [0.7, 1], [0.6, 1]]
    assert later.redistill(refit=True)._state.failed_points.tolist() == points
    assert load_observations(dump_observations(later._state.observations)).failed.all()


@pytest.mark.parametrize(
    ("y", "failed", "kept"),
    [
        ([[1, 2], None], [False, True], [None, None]),
        ([{"q": 2, "p": 1}, "failed"], None, [None, None]),
        ({"q": [2, 3], "p": [1, "failed"]}, None, [None, 3]),
        ([[1, 2], [None, 3]], [False, True], [None, 3]),
    ],
)
def test_a_failed_run_keeps_what_it_measured(two, y, failed, kept):
    rows = reopened(two.observe([[0.1, 0.2], [0.3, 0.4]], y, failed=failed)).rows()
    assert rows["y"][12:] == [[1, 2], kept] and rows["failed"][12:] == [False, True]


def test_a_growing_sheet_counts_each_failure_once(model):
    grown = pd.concat([SHEET, pd.DataFrame({"a": [0.5, 0.5], "b": [1, 1], "y": ["failed"] * 2})])
    later = model.observe(grown)
    assert later.rows()["failed"][12:] == [True, True]
    assert later.observe(grown) is later
    assert len(later.observe([0.5, 1], failed=True).rows()["id"]) == 15


def test_a_forgotten_failure_leaves_no_trace_and_needs_no_refit(model):
    later = reopened(model.observe([0.123456, 1], failed=True).redistill(forget=[0, 12]))
    assert later._state.failed_points.tolist() == [X[5].tolist()]
    assert np.float64(0.123456).tobytes() not in later.to_bytes()
    assert later.describe()["hyperparameters"] == model.describe()["hyperparameters"]
    assert later.rows()["id"] == list(range(1, 12))


def test_a_first_table_may_hold_only_failures():
    model = reopened(train(distill.Dataset(X[:3], [None] * 3, failed=True, noise_variance=0.01)))
    assert model.rows()["failed"] == [True] * 3 and len(model.suggest(maximize="y0").x) == 1
    model = model.observe(X[3:], Y[3:]).redistill()
    assert_allclose(model.predict(X[3:]).mean[:, 0], Y[3:], atol=0.3)
    assert_allclose(model.describe()["noise_variance"], 0.01)


def test_outputs_that_share_a_kernel_fail_together():
    data = distill.Dataset(X, np.c_[Y, Y**2], failed=FAILED)
    model = train(data, shared_kernel=True).observe([1, 1], failed=True)
    rows = reopened(model.redistill()).rows()
    assert rows["failed"] == [*FAILED, True] and rows["y"][6] == pytest.approx([Y[6], Y[6] ** 2])


def test_a_column_of_trials_is_neither_an_input_nor_a_result(model, tmp_path):
    text = "distill_trial,a,b,y\n999,0.1,0.2,failed\n7,0.3,0.3,\n,0.4,0.1,1.2\n"
    (tmp_path / "runs.csv").write_text(text)
    assert distill.read_table(tmp_path / "runs.csv").input_names == ("a", "b")
    results = parse_results(text.encode(), "runs.csv", model._state.distillation, None, None, {})
    assert_array_equal(results.trials, [999, np.nan])
    assert_array_equal(results.failed, [True, False])
