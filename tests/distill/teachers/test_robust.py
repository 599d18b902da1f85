import warnings

import numpy as np
import pytest

import distill
from benchmarks import scenes
from benchmarks.problems import hartmann
from distill import limits
from distill.teachers import propagation

RNG = np.random.default_rng(0)
X = np.sort(RNG.uniform(-3, 3, 100))
NOISE = RNG.standard_normal(100)
Y = np.sin(2 * X) + 0.1 * NOISE


def shifted(y, rows, by):
    y = y.copy()
    y[rows] += by
    return y


def robust(data, kernel="matern52"):
    with warnings.catch_warnings(action="ignore", category=distill.DistillWarning):
        return distill.train(data, robust=True, kernel=kernel)


def named(model, output=0):
    return list(model.fidelity.outputs[output].teacher.outliers.rows)


@pytest.fixture(scope="module")
def repaired():
    return robust(distill.Dataset(X, shifted(Y, [7, 40], 3)))


@pytest.mark.parametrize("seed", [0, 1])
def test_the_notebooks_outliers_are_named_and_cost_little(seed):
    x, clean = scenes.rows("plain", seed)
    y, grid = scenes.rows("outliers", seed)[1], np.linspace(*scenes.BOUNDS, 200)
    with pytest.warns(distill.DistillWarning, match="left out as outlying"):
        model = distill.train(distill.Dataset(x, y), robust=True)
    size = np.abs(y - scenes.truth(x))
    assert set(np.flatnonzero(size > 0.6)) <= set(named(model)) <= set(np.flatnonzero(size > 0.3))
    ours, best = model.predict(grid), distill.train(distill.Dataset(x, clean)).predict(grid)
    error, least = (np.abs(p.mean[:, 0] - scenes.truth(grid)) for p in (ours, best))
    assert np.linalg.norm(error) <= 1.5 * np.linalg.norm(least)
    assert np.mean(error < 1.96 * ours.std[:, 0]) > 0.85
    assert ours.noise_variance[0, 0] == pytest.approx(0.01, rel=0.3)


def test_an_outlier_is_found_far_from_the_other_rows():
    x = np.append(X, 4.0)
    assert named(robust(distill.Dataset(x, np.append(Y, 9)))) == [100]


def test_the_extremes_of_a_sparsely_sampled_function_are_kept():
    x = np.random.default_rng(0).random((120, 6))
    assert named(robust(distill.Dataset(x, hartmann(x)))) == []


@pytest.mark.parametrize(
    "y",
    [
        Y,
        np.sin(2 * X) + np.where(X > 1, 0.5, 0.03) * NOISE,
        (X > 0) + 0.02 * NOISE,
        3 * np.exp(-((X / 0.2) ** 2)) + 0.05 * NOISE,
    ],
    ids=["even noise", "uneven noise", "a step", "a narrow peak"],
)
def test_no_row_of_clean_data_is_named(y):
    model = robust(distill.Dataset(X, y))
    assert (named(model), model.fidelity.warnings) == ([], ())


@pytest.mark.parametrize(
    ("rows", "by"),
    [
        ([5, 30, 31, 70], [1e12, -1e5, 1.0, -1.0]),
        (list(range(2, 100, 5)), RNG.uniform(1.5, 4, 20) * RNG.choice([-1, 1], 20)),
    ],
    ids=["of every size", "a fifth"],
)
def test_the_model_is_that_of_the_other_rows(rows, by):
    model = robust(distill.Dataset(X, shifted(Y, rows, by)))
    assert named(model) == rows
    others = distill.train(distill.Dataset(*np.delete([X, Y], rows, axis=1)), kernel="matern52")
    ours, theirs = model.predict(X), others.predict(X)
    np.testing.assert_allclose([ours.mean, ours.std], [theirs.mean, theirs.std], atol=1e-3)


def test_each_output_has_its_own_outliers_and_copies_do_not_vouch_for_one():
    rows = [*range(100), 9, 9]
    x = {"a": X[rows], "b": NOISE[::-1][rows], "level": ["uv"[i % 2] for i in rows]}
    y = np.column_stack([shifted(Y, [9], 3), shifted(Y + np.arange(100) % 2, [60], -3)])[rows]
    model = robust(distill.Dataset(x, y))
    assert (named(model, 0), named(model, 1)) == ([9, 100, 101], [60])


def test_a_row_is_judged_by_its_stated_noise():
    noise = shifted(np.full(100, 0.01), [20], 4)
    assert named(robust(distill.Dataset(X, shifted(Y, [20, 50], 2), noise_variance=noise))) == [50]


@pytest.mark.parametrize("y", [[1.0], [1, 2, 90, 4, 5], [3.0] * 20])
def test_too_few_rows_or_values_are_all_kept(y):
    assert named(robust(distill.Dataset(np.arange(len(y)), y))) == []


def test_a_files_rows_are_named_by_their_lines(tmp_path):
    lines = ["# A comment", "load,sag", "1.5,", ""]
    lines += [f"{x},{y}" for x, y in zip(X, shifted(Y, [10], 30), strict=True)]
    (tmp_path / "rows.csv").write_text("\n".join(lines))
    model = robust(distill.read_table(tmp_path / "rows.csv"))
    assert named(model) == [15]
    assert "output 'sag': left out as outlying: 1 row (line 15)" in model.fidelity.warnings[1]


def test_many_rows_are_screened_in_blocks_before_a_sparse_teacher_is_built(monkeypatch):
    monkeypatch.setattr(limits, "EXACT_ROWS", 500)
    monkeypatch.setattr(propagation, "_LARGEST_BLOCK", 400)
    rng = np.random.default_rng(1)
    x, wrong = rng.uniform(-2, 2, (900, 2)), list(range(0, 900, 30))
    y = np.sin(x.sum(axis=1)) + 0.1 * rng.standard_normal(900)
    model = robust(distill.Dataset(x, shifted(y, wrong, 2)), "rbf")
    assert model.fidelity.outputs[0].teacher.kind == "sparse"
    assert set(wrong) <= set(named(model)) and len(named(model)) <= 31
    with pytest.warns(distill.DistillWarning, match=r"1 observation \(0, counted from 0\)"):
        newer = model.observe([0.0, 0.0], [5.0]).redistill()
    assert abs(newer.predict([0.0, 0.0]).mean[0, 0]) < 0.04
    apart = [[-1.9, -1.9], [1.9, 1.9]]  # Two slips that are alike do not bear each other out.
    with pytest.warns(distill.DistillWarning, match="counts for nothing"):
        slipped = model.observe(apart, [5.0, 5.0])
    np.testing.assert_allclose(slipped.predict(apart).mean, model.predict(apart).mean)


@pytest.mark.parametrize("refit", [False, True])
def test_distilling_again_screens_the_observations_and_still_names_the_rows(repaired, refit):
    x = np.array([-1.0, 0.5, 2.0])
    model = distill.Model.from_bytes(repaired.to_bytes()).observe(x, shifted(np.sin(2 * x), 1, 9))
    told = r"2 rows \(7, 40, counted from 0\) and 1 observation \(1, counted from 0\)"
    with pytest.warns(distill.DistillWarning, match=told):
        newer = model.redistill(refit=refit)
    np.testing.assert_allclose(newer.predict(x).mean[:, 0], np.sin(2 * x), atol=0.12)
    with pytest.warns(distill.DistillWarning, match="the teacher itself is|the option `robust`"):
        plain = newer.redistill(robust=False)
    assert plain.predict([0.5]).mean[0, 0] > 1.3
    assert plain.fidelity.outputs[0].teacher.outliers is None


def test_a_plain_fit_points_to_the_option_which_a_refit_then_applies():
    data = distill.Dataset(X, shifted(Y, [7, 40], 3))
    with pytest.warns(distill.DistillWarning, match="the option `robust`"):
        model = distill.train(data, kernel="rbf", robust=False, noise="constant")
    assert model.fidelity.outputs[0].teacher.outliers is None
    with pytest.warns(distill.DistillWarning, match="left out as outlying"):
        assert named(model.redistill(robust=True, refit=True)) == [7, 40]


def test_a_spec_is_refused(spec):
    with pytest.raises(distill.DistillError, match=r"options\.robust: is for datasets"):
        distill.train(spec, robust=True)
