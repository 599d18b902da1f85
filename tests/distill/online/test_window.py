"""A model with a window, as its users meet it."""

import gc
import weakref
from dataclasses import replace
from unittest.mock import patch

import casadi
import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import distill
from distill.errors import InvalidInput
from distill.online import growing, sliding
from distill.pipeline.state import ModelState
from tests import oracle

WINDOW, NOISE = 48, 0.02
RBF = {"type": "rbf", "lengthscale": 0.9}
BOUNDS = [[-1, 1]] * 2


def plant(x, wear=0.0):
    drag = (1 + wear) * np.tanh(2 * x[:, 0])
    return np.column_stack([drag + x[:, 1] ** 2, np.sin(2 * x[:, 1]) - 0.5 * drag])


def rows(count, seed, wear=0.0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (count, 2))
    return x, plant(x, wear) + rng.normal(0, NOISE, (count, 2))


def trained(**options):
    x, y = rows(120, 0)
    specs = [{"kernel": RBF, "noise_variance": NOISE**2, "x": x, "y": own} for own in y.T]
    return distill.train(specs, BOUNDS, **options)


def one_by_one(model, x, y):
    for point, values in zip(x, y, strict=True):
        model = model.observe(point, values)
    return model


def moments(model, x):
    answer = model.predict(x, precision="float64")
    return np.array([answer.mean, answer.variance])


X = rows(200, 9)[0]


@pytest.fixture(scope="module")
def fresh():
    return trained(window=WINDOW)


@pytest.fixture(scope="module")
def worn(fresh):
    return one_by_one(fresh, *rows(70, 1, wear=0.5))


def test_the_bands_hold_a_plant_that_has_drifted(worn):
    def coverage(model):
        answer = model.predict(X)
        return np.mean(np.abs(answer.mean - plant(X, 0.5)) < 2 * answer.std)

    x, y = rows(70, 1, wear=0.5)
    assert coverage(worn) > 0.9
    assert coverage(trained().observe(x[-WINDOW:], y[-WINDOW:])) < 0.3


def test_without_drift_it_is_as_accurate_as_plain_conditioning(fresh):
    x, y = rows(WINDOW, 2)
    ours, plain = (moments(one.observe(x, y), X)[0] - plant(X) for one in (fresh, trained()))
    assert ours.std() < 1.15 * plain.std()


def test_it_keeps_only_the_latest_rows_and_is_never_due(worn):
    assert worn.rows()["id"] == [*range(120), *range(190 - WINDOW, 190)]
    assert (worn.observations_since_fit, worn.stale, worn.refit_due) == (WINDOW, False, False)
    assert worn.observe(*rows(3_000, 3)).rows()["id"][-WINDOW] == 3_190 - WINDOW


def test_it_answers_alike_after_saving_and_carries_on_from_there(worn):
    loaded, more = distill.Model.from_bytes(worn.to_bytes()), rows(9, 4, wear=0.7)
    assert loaded.describe()["options"]["window"] == WINDOW
    assert_allclose(moments(loaded, X), moments(worn, X), rtol=1e-7)
    later = [moments(one_by_one(one, *more), X) for one in (loaded, worn)]
    assert_allclose(*later, rtol=1e-7)


def test_a_step_lets_the_earlier_model_go(worn):
    earlier = worn.observe(*rows(1, 5, wear=0.5))
    later, gone = earlier.observe(*rows(1, 6, wear=0.5)), weakref.ref(earlier._state._streams[0])
    later.predict(X[0])
    del earlier
    gc.collect()
    assert gone() is None


def test_gradients_covariances_and_exports_include_the_discrepancy(worn):
    x, step = X[:5] * 1.1, np.array([1e-6, 0])
    answer = worn.predict(x, gradient=True, covariance=True, precision="float64")
    slopes = (moments(worn, x + step) - moments(worn, x - step)) / 2e-6
    ours = [answer.mean_gradient[..., 0], answer.variance_gradient[..., 0]]
    assert_allclose(ours, slopes, rtol=1e-4, atol=1e-7)
    assert np.linalg.eigvalsh(answer.covariance).min() > 0
    exported = onnxruntime.InferenceSession(worn.to_onnx()).run(None, {"x": x})
    assert_allclose(exported[:2], moments(worn, x), rtol=1e-6)
    assert_allclose(worn.sample(x, count=200).std(axis=0), answer.std, rtol=0.3)


def test_pending_suggestions_lower_the_variance_and_keep_the_mean(worn):
    state = worn._state
    sites = type(state.pending).of(X[:1], moments(worn, X[:1])[0], np.zeros((1, 2)))
    mean, variance = state.fantasized(0, sites).moments(X[:9])
    assert_allclose(mean, moments(worn, X[:9])[0, :, 0], atol=1e-7)
    assert variance[0] < 1e-9


def test_distilling_again_leaves_the_window_pending_and_can_forget_from_it(worn):
    again = worn.redistill(forget=[189])
    assert (again.observations_since_fit, again.rows()["id"][-1]) == (WINDOW, 188)
    assert_allclose(moments(again, X)[0], moments(worn, X)[0], atol=0.05)
    loaded = distill.Model.from_bytes(again.observe(*rows(WINDOW, 7)).to_bytes())
    assert loaded.rows()["id"][120:] == list(range(190, 190 + WINDOW))
    assert worn.redistill(window=None).observations_since_fit == 0


def test_a_window_can_be_added_to_a_model_that_has_observations():
    model = trained().observe(*rows(5, 1)).redistill().observe(*rows(20, 2)).redistill(window=8)
    assert model.rows()["id"][120:] == [*range(120, 125), *range(137, 145)]


@pytest.mark.parametrize("order", [1, -1])
def test_rows_that_have_left_do_not_come_back_with_a_growing_sheet(fresh, order):
    x, y = rows(61, 1)
    with pytest.warns(distill.DistillWarning, match="skipped 60 rows"):
        model = fresh.observe(x[:60], y[:60]).observe(x[::order], y[::order])
    assert model.rows()["x"][120:] == x[-WINDOW:].tolist()


def test_outputs_that_share_a_kernel_or_have_gaps_are_tracked():
    shared = distill.train(distill.Dataset(*rows(80, 0)), BOUNDS, window=WINDOW, shared_kernel=True)
    x, y = rows(60, 1, wear=0.5)
    gaps = np.where(np.arange(120).reshape(60, 2) % 7 == 0, np.nan, y)
    for model in (one_by_one(shared, x, y), one_by_one(trained(window=WINDOW), x, gaps)):
        answer = model.predict(X)
        assert np.mean(np.abs(answer.mean - plant(X, 0.5)) < 2 * answer.std) > 0.85


def test_exact_rows_may_repeat_and_change():
    spec = {"kernel": RBF, "noise_variance": 0, "x": X[:20], "y": plant(X[:20])[:, 0]}
    model = distill.train(spec, BOUNDS, window=16)
    for value in np.repeat([0.0, 1.0], 20):
        model = model.observe([0.3, 0.3], value)
        assert model.predict([0.3, 0.3]).mean.item() == pytest.approx(value, abs=0.2)


def test_what_cannot_be_tracked_is_refused():
    x, y = rows(30, 0)
    with pytest.raises(InvalidInput, match="pass/fail"):
        distill.train(distill.Dataset(x, y[:, 0] > 0), window=9)
    with pytest.raises(InvalidInput, match=r"options\.window: needs"):
        distill.train(distill.Dataset(x[:2], y[:2]), window=9)
    with pytest.raises(InvalidInput, match="window"):
        distill.train(distill.Dataset(x, y), window=10**6)
    for call in (distill.Model.parameters, lambda model: model.as_casadi(parametric=True)):
        with pytest.raises(InvalidInput, match="needs a model with a `window`"):
            call(trained())


def test_a_run_of_surprises_on_one_side_is_called_drift_unless_there_is_a_window(fresh):
    def warnings_of(model, offsets):
        with pytest.warns(distill.DistillWarning) as caught:
            one_by_one(model, X[:3], plant(X[:3]) + np.outer(offsets, [0, 1]))
        return " ".join(str(one.message) for one in caught)

    assert "below the prediction of 'y1', which looks like drift" in warnings_of(
        trained(), [-1] * 3
    )
    assert "`window`" in warnings_of(trained(), [1, 1, 1])
    assert "drift" not in warnings_of(trained(), [1, -1, 1])
    assert "drift" not in warnings_of(fresh, [1, 1, 1])


def test_a_step_factorises_nothing_and_gives_the_exact_posterior(fresh):
    (first_x, first_y), (x, y) = rows(120, 0), rows(90, 1)
    spec = {"kernel": RBF, "noise_variance": NOISE**2, "x": first_x, "y": first_y[:, 0]}
    model = distill.train(spec, BOUNDS, target_kl=1e-12).observe(x[:60], y[:60, 0])
    tracking = fresh.observe(x[:60], y[:60])
    model.predict(X), tracking.predict(X)
    with patch.object(growing, "whiten", None), patch.object(sliding, "whiten", None):
        ours = moments(one_by_one(model, x[60:], y[60:, 0]), X)[..., 0]
        moments(one_by_one(tracking, x[60:62], y[60:62]), X)
    spec |= {"x": np.vstack([first_x, x]), "y": np.append(first_y[:, 0], y[:, 0])}
    assert_allclose(ours, oracle.moments(spec, X), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("native", [False, True])
def test_one_casadi_function_follows_every_later_model(fresh, worn, native):
    function, x = fresh.as_casadi(parametric=True, native=native, points=4), X[:4] * 1.1
    points, vector = casadi.MX.sym("x", 2, 4), casadi.MX.sym("p", len(fresh.parameters()))
    results = [casadi.vec(one) for one in function(points, vector)]
    slopes = [casadi.jacobian(one, points) for one in results]
    outer = casadi.Function("outer", [points, vector], [*results, *slopes])
    del function, results, slopes
    gc.collect()
    fresh.as_casadi(native=True)  # This drops the callbacks that are no longer in use.
    for model in (worn, fresh, fresh.observe(X[0], [0.1, np.nan]), worn):
        answer = model.predict(x, gradient=True, precision="float64")
        mean, variance, *slopes = (one.full() for one in outer(x.T, model.parameters()))
        assert_allclose([mean.reshape(4, 2), variance.reshape(4, 2)], moments(model, x), rtol=1e-6)
        ours = [np.einsum("ipid->ipd", one.reshape(4, 2, 4, 2)) for one in slopes]
        assert_allclose(ours, [answer.mean_gradient, answer.variance_gradient], atol=1e-7)


@pytest.mark.parametrize("native", [False, True])
def test_the_parameters_of_another_student_give_nan(fresh, native):
    function = fresh.as_casadi(parametric=True, native=native)
    other = fresh.redistill(bounds=[[-2, 2]] * 2).parameters()
    loaded = distill.Model.from_bytes(fresh.to_bytes()).parameters()
    assert np.isnan(function(X[0], np.resize(other, len(loaded)))[0].full()).all()
    assert np.isfinite(function(X[0], loaded)[0].full()).all()


@pytest.mark.parametrize("name", ["mixed", "comparison"])
def test_a_network_is_tracked_alike_in_every_back_end(name, request, points_in, monkeypatch):
    plain = request.getfixturevalue(name)._state
    options = plain.distillation.options.updated({"window": 8})
    fresh = distill.Model(
        ModelState(replace(plain.distillation, options=options), plain.observations)
    )
    x, seen = points_in(fresh, 3, reach=1.1), points_in(fresh, 11, seed=2)
    model = one_by_one(fresh, seen, fresh.predict(seen).mean + 3)
    loaded, expected = distill.Model.from_bytes(model.to_bytes()), moments(model, x)
    for native in (False, True):
        function = fresh.as_casadi(parametric=True, native=native, points=3)
        ours = [one.full().T for one in function(x.T, loaded.parameters())]
        assert_allclose(ours, expected, rtol=1e-6)
    monkeypatch.setenv("DISTILL_RUNTIME", "onnxruntime")
    assert_allclose(moments(distill.Model.from_bytes(model.to_bytes()), x), expected, rtol=1e-6)


def test_with_robust_a_lone_mistake_counts_for_nothing_and_a_jump_is_still_followed():
    model = distill.train(distill.Dataset(*rows(80, 0)), BOUNDS, window=WINDOW, robust=True)
    assert_allclose(moments(model.observe(X[0], [50, 50]), X), moments(model, X))
    answer = one_by_one(model, *rows(70, 1, wear=0.5)).predict(X)
    assert np.mean(np.abs(answer.mean - plant(X, 0.5)) < 2 * answer.std) > 0.85


def test_a_log_output_with_a_varying_noise_is_tracked():
    rng = np.random.default_rng(0)

    def measured(x, level):
        return np.exp(level + np.sin(2 * x) + 0.02 * np.exp(x) * rng.standard_normal(len(x)))

    x, later, grid = rng.uniform(-1, 1, 80), rng.uniform(-1, 1, 60), np.linspace(-1, 1, 30)
    data = distill.Dataset(x, measured(x, 0), log=["y0"])
    model = distill.train(data, [[-1, 1]], window=WINDOW, noise="varying", kernel="rbf")
    answer = one_by_one(model, later[:, None], measured(later, 0.5)[:, None]).predict(grid)
    assert (np.abs(answer.mean[:, 0] - np.exp(0.5 + np.sin(2 * grid))) < 4 * answer.std[:, 0]).all()
    assert (answer.std / answer.mean).max() < 0.05
