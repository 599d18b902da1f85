"""Teachers of few rows are honest, and those of many are no worse than those of fewer."""

from dataclasses import replace

import numpy as np
import pytest

import distill
from distill import limits
from distill.options import Options
from distill.pipeline.task import prepare
from distill.run import Run
from distill.teachers import sparse
from distill.teachers.approximation import prepare_within
from tests import oracle

pytestmark = pytest.mark.filterwarnings("ignore::distill.DistillWarning")


def teacher_of(model):
    return model.fidelity.outputs[0].teacher


def on_fresh_rows(model, x, y):
    """R^2, and the share in the 95% interval."""
    answer = model.predict(x)
    squares = (answer.mean[:, 0] - y) ** 2
    inside = squares < 1.96**2 * (answer.variance + answer.noise_variance)[:, 0]
    return 1 - squares.mean() / y.var(), inside.mean()


def test_the_report_on_few_rows_is_what_fresh_rows_show():
    results = []
    for seed in range(3):
        x = np.random.default_rng(seed).random((525, 9))
        y = np.sin(5 * x).sum(axis=1)
        model = distill.train(distill.Dataset(x[:25], y[:25]), [[0, 1]] * 9, kernel="matern")
        results.append([*on_fresh_rows(model, x[25:], y[25:]), teacher_of(model).held_out.r2])
    true, coverage, reported = np.median(results, axis=0)
    assert coverage > 0.88
    assert reported < true + 0.15


def test_the_few_inputs_that_matter_are_still_found():
    x = np.random.default_rng(0).random((330, 10))
    y = np.sin(4 * x[:, 0]) + x[:, 1] ** 2
    model = distill.train(distill.Dataset(x[:30], y[:30]), kernel="rbf")
    assert on_fresh_rows(model, x[30:], y[30:])[0] > 0.98


@pytest.mark.parametrize("levels", [False, True])
def test_pure_noise_is_never_trusted_even_when_distilled_again(levels):
    rng = np.random.default_rng(0)
    x = np.tile(rng.choice(list("abc"), (20, 3)), (4, 1)) if levels else rng.random((20, 12))
    model = distill.train(distill.Dataset(x, rng.standard_normal(len(x))))
    assert any("teacher itself is poor" in warning for warning in model.fidelity.warnings)
    loaded = distill.Model.from_bytes(model.to_bytes())
    for one in (model, loaded.redistill(), loaded.observe(x[:1], [0.3]).redistill(refit=True)):
        assert -0.4 < teacher_of(one).held_out.r2 < 0.15
        assert "with care" in repr(one)


def test_repeats_of_levels_are_left_out_one_at_a_time():
    rng = np.random.default_rng(0)
    x, y = np.arange(12)[:, None] % 3, rng.normal(size=12)
    spec = {
        "kernel": {"type": "categorical"},
        "x": x,
        "y": y,
        "noise_variance": rng.uniform(0.1, 1, 12),
    }

    def without(i):
        rest = {key: np.delete(spec[key], i, axis=0) for key in ("x", "y", "noise_variance")}
        return oracle.moments(spec | rest, x[[i]])[0][0]

    errors = y - [without(i) for i in range(12)]
    assert teacher_of(distill.train(spec)).held_out.rmse == pytest.approx(
        np.sqrt(np.mean(errors**2))
    )


def test_a_grouped_teacher_is_calibrated_on_a_new_measurements_noise(monkeypatch):
    """The rows' own noise covers their errors, as sites do, but a new row's is far too small."""
    monkeypatch.setattr(limits, "EXACT_ROWS", 300)
    monkeypatch.setitem(sparse._INDUCING_POINTS, "balanced", 10)
    rng = np.random.default_rng(0)
    x = rng.random((4_000, 2))
    y = np.sin(14 * x[:, 0]) * np.cos(11 * x[:, 1]) + 0.3 * rng.standard_normal(4_000)
    kernel = {"type": "rbf", "lengthscale": 0.12, "variance": 0.3}
    given = {"kernel": kernel, "x": x[:2_000], "y": y[:2_000], "noise_variance": 0.1}
    task = prepare(given, options=Options())
    gp = replace(task.source.teachers[0], noise_variance=0.001, fitted_noise=0.001)
    run, domain = Run(task.options), task.domain
    teacher = prepare_within(gp, 300, domain, run, lambda x: np.full(len(x), 0.001)).teacher
    mean, variance = teacher.moments(x[2_000:])
    squares = (y[2_000:] - mean) ** 2 / (variance + teacher.noise_variance)
    assert 0.7 < squares.mean() < 1.5


def test_more_rows_of_a_detailed_function_give_a_better_teacher(monkeypatch):
    monkeypatch.setattr(limits, "EXACT_ROWS", 300)
    monkeypatch.setitem(sparse._INDUCING_POINTS, "fast", 40)
    rng = np.random.default_rng(0)
    x, level = rng.random((3_000, 2)), rng.integers(2, size=3_000)
    y = np.sin(14 * x[:, 0]) * np.cos(11 * x[:, 1]) + level + 0.3 * rng.standard_normal(3_000)
    x, options = np.column_stack([x, level]), {"kernel": "rbf", "effort": "fast"}
    models = [
        distill.train(distill.Dataset(x[:n], y[:n], categories={"x2": [0, 1]}), **options)
        for n in (300, 330, 2_000)
    ]
    assert [teacher_of(model).kind for model in models] == ["exact", "grouped", "grouped"]
    largest = (
        distill.Model.from_bytes(models[-1].to_bytes()).observe(x[2_000], y[2_000]).redistill()
    )
    few, more, all_ = (on_fresh_rows(m, x[2_001:], y[2_001:]) for m in (*models[:2], largest))
    assert few[0] - 0.01 < more[0] < all_[0] - 0.03
    assert 0.92 < all_[1] < 0.98
    assert "grouped GP on 2,000 rows" in str(largest.fidelity)
    with pytest.raises(distill.DistillError, match="does not keep its training rows"):
        largest.redistill(refit=True)
