import numpy as np
import pytest

import distill
from distill.hosting import HostedModel
from tests import oracle
from tests.oracle import FLOAT64


def news(model, points_in, count, seed=2):
    x = points_in(model, count, seed=seed)
    return x, 1000 + np.sin(x).sum(1)


def test_kernel_features_observe_exactly(spec, kernel, points_in):
    x, y = news(kernel, points_in, 6)
    points = points_in(kernel, 20, reach=2)
    prediction = kernel.observe(x, y).predict(points, covariance=True)
    mean, covariance = oracle.posterior(oracle.with_rows(spec, x, y), points)
    np.testing.assert_allclose(prediction.mean[:, 0], mean, atol=FLOAT64)
    np.testing.assert_allclose(prediction.covariance[0], covariance, atol=FLOAT64)


def test_a_network_follows_its_teacher_after_observing(spec, neural, points_in):
    x, y = news(neural, points_in, 7)
    points = np.vstack([x, points_in(neural, 300)])
    expected = oracle.moments(oracle.with_rows(spec, x, y), points)
    assert oracle.kl(neural.observe(x, y).predict(points), *expected).mean() < 0.03


@pytest.mark.parametrize("reach", [1, 3])
def test_the_variance_collapses_at_the_new_points(model, points_in, reach):
    x = points_in(model, 3, seed=4, reach=reach)
    before = model.predict(x)
    after = model.observe(x, before.mean + before.std, noise_variance=1e-8).predict(x)
    assert (after.variance < 2e-8).all()
    np.testing.assert_allclose(after.mean, before.mean + before.std, atol=1e-4)
    np.testing.assert_array_equal(model.predict(x).variance, before.variance)


def test_an_observation_lands_where_it_was_made():
    spec = {**oracle.ONE_POINT, "x": [[0.2]], "input_scaling": {"scale": 10.0}}
    spec["kernel"] = {"type": "rbf", "lengthscale": 0.1}
    model, grid = distill.train(spec, bounds=[[0, 10]]), np.arange(11.0)
    change = model.observe([7], [5]).predict(grid).mean - model.predict(grid).mean
    assert change.argmax() == 7


def test_order_does_not_matter(neural, points_in):
    x, y = news(neural, points_in, 5)
    x[3] = x[0]
    one_by_one = neural
    for i in (3, 1, 4, 0, 2):
        one_by_one = one_by_one.observe(x[i], y[i])
    points = points_in(neural, 20)
    ours, theirs = one_by_one.predict(points), neural.observe(x, y).predict(points)
    np.testing.assert_allclose(
        [ours.mean, ours.variance], [theirs.mean, theirs.variance], atol=1e-9
    )
    assert one_by_one.observations_since_fit == 5


def test_one_point_takes_a_flat_y_of_its_outputs(mixed):
    after = mixed.observe([0.5, 1, 0.5], [3, -3], noise_variance=[1e-8, 1e-8])
    np.testing.assert_allclose(after.predict([0.5, 1, 0.5]).mean, [[3, -3]], atol=1e-3)


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        ([0, 0], np.nan, {}, r"y\[0\]: expected a finite number"),
        ([[0, 0], [1, 1]], [1], {}, "y: has 1 rows, but x has 2"),
        ([0, 0], [[1, 2]], {}, "y: expected 1 output"),
        ([0, 0], 1, {"noise_variance": -1}, "noise_variance: a variance cannot be negative"),
        (np.empty((0, 2)), [], {}, "x: expected one or more rows"),
        (np.zeros((3000, 2)), np.zeros(3000), {}, "distil again"),
    ],
)
def test_bad_observations_name_their_cause(kernel, x, y, options, message):
    with pytest.raises(distill.DistillError, match=message):
        kernel.observe(x, y, **options)


@pytest.mark.slow
def test_a_long_loop_loses_nothing_and_its_model_grows_slower_than_its_rows(
    spec, neural, points_in
):
    x, y = news(neural, points_in, 1000)
    model = neural
    for i in range(1000):
        model = model.observe(x[i], y[i])
    assert model.stale
    model = model.redistill()
    assert (model.observations_since_fit, model.stale) == (0, False)
    assert model.fidelity.outputs[0].teacher.rows == 1120
    assert len(model.to_onnx()) < 1120 / 120 / 2 * len(neural.to_onnx())
    points = points_in(model, 300)
    expected = oracle.moments(oracle.with_rows(spec, x, y), points)
    assert oracle.kl(model.predict(points), *expected).mean() < 0.02


@pytest.mark.parametrize("mean", [{"type": "constant"}, {"type": "linear", "weights": 0.5}])
def test_refitting_repairs_wrong_hyperparameters(mean):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 100, 90)
    y = 40 * np.sin(x / 5) + rng.standard_normal(90)
    kernel = {"type": "rbf", "lengthscale": 90.0, "variance": 900.0}
    spec = {"kernel": kernel, "mean": mean, "x": x[:2, None], "y": y[:2], "noise_variance": 25.0}
    spec["fitted_noise_variance"] = 25.0
    model = distill.train(spec, bounds=[[0, 100]]).observe(x[2:], y[2:]).redistill(refit=True)
    grid = np.linspace(5, 95, 50)
    prediction = model.predict(grid)
    np.testing.assert_allclose(prediction.mean[:, 0], 40 * np.sin(grid / 5), atol=2)
    assert prediction.noise_variance[0, 0] == pytest.approx(1, rel=0.4)


def test_a_variational_teacher_takes_observations_but_no_refit():
    inducing = {"x": [[0.0]], "mean": [0.8], "covariance": [[0.2]], "whitened": False}
    model = distill.train({"kernel": {"type": "rbf"}, "noise_variance": 0.25, "inducing": inducing})
    observed = model.observe([1.5], [-1.0])
    prediction = observed.redistill().predict([0, 1, 2])
    expected = oracle.moments(oracle.with_rows(oracle.ONE_POINT, [[1.5]], -1), [[0], [1], [2]])
    np.testing.assert_allclose(
        [prediction.mean[:, 0], prediction.variance[:, 0]], expected, atol=1e-9
    )
    with pytest.raises(distill.DistillError, match="does not keep its training rows"):
        observed.redistill(refit=True)


def test_named_outputs_win_over_their_order():
    specs = [oracle.ONE_POINT | {"output_name": name} for name in "uv"]
    newer = distill.train(specs).observe([[1.0]], {"v": 2.0, "u": 1.0})
    assert HostedModel.of(newer).observations.y.tolist() == [[1.0, 2.0]]
