import copy
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import distill
from tests import oracle
from tests.oracle import FLOAT32


def test_shapes_follow_the_batch_dimensions(mixed, points_in):
    x = points_in(mixed, 24).reshape(2, 3, 4, 3)
    p = mixed.predict(x, gradient=True, covariance=True)
    assert p.mean.shape == p.variance.shape == p.std.shape == p.noise_variance.shape == (2, 3, 4, 2)
    assert p.in_domain.shape == (2, 3, 4)
    assert p.mean_gradient.shape == p.variance_gradient.shape == (2, 3, 4, 2, 3)
    assert p.covariance.shape == (2, 3, 2, 4, 4)
    alone = mixed.predict(x[1, 2], covariance=True)
    np.testing.assert_allclose(p.mean[1, 2], alone.mean, atol=FLOAT32)
    np.testing.assert_allclose(p.covariance[1, 2], alone.covariance, atol=FLOAT32)


def test_no_points_give_empty_answers(model):
    d, p = len(model.input_names), len(model.output_names)
    prediction = model.predict(np.empty((0, d)), gradient=True, covariance=True)
    assert prediction.mean.shape == (0, p)
    assert prediction.mean_gradient.shape == (0, p, d)
    assert prediction.covariance.shape == (p, 0, 0)
    assert model.sample(np.empty((0, d)), count=3).shape == (3, 0, p)


@pytest.mark.parametrize(
    "x",
    [
        [1, 2],
        np.array([1.0, 2.0]),
        np.array([[1, 2]], dtype=np.float32),
        np.array([[1.0, 9.0, 2.0]])[:, ::2],
        {"x1": 2, "x0": 1},
        [{"x1": 2, "x0": 1}],
        pd.DataFrame({"x1": [2], "note": ["a"], "x0": [1]}),
    ],
)
def test_a_point_may_come_in_many_forms(neural, x):
    np.testing.assert_array_equal(neural.predict(x).mean, neural.predict([[1.0, 2.0]]).mean)


def test_a_points_answer_does_not_depend_on_its_batch(model, points_in):
    x = points_in(model, 9000, reach=1.2)
    together = model.predict(x, threads=2)
    for i in (0, 511, 512, 1023, 1024, 8999):
        alone = model.predict(x[i])
        np.testing.assert_allclose(together.mean[i], alone.mean[0], atol=FLOAT32)
        np.testing.assert_allclose(together.variance[i], alone.variance[0], rtol=FLOAT32)
        assert together.in_domain[i] == alone.in_domain[0]


def test_memory_is_that_of_the_answer(kernel, points_in):
    x = points_in(kernel, 65_536)
    kernel.predict(x[:1])
    tracemalloc.start()
    kernel.predict(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * x.nbytes


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (np.array([[0.0, np.nan]]), {}, r"x\[0\]\[1\]: expected a finite number, got NaN"),
        (np.array([[0.0, 0.0], [np.inf, 0.0]]), {}, r"x\[1\]\[0\].*got inf"),
        (np.array([[1e300, 0.0]]), {}, "of size at most"),
        (np.zeros((2, 3)), {}, r"expected 2 inputs a point \(x0, x1\), got 3"),
        ([[1, 2], [3]], {}, "ragged"),
        ([0, 0], {"precision": "double"}, "precision: unknown value 'double'"),
        ([0, 0], {"out_of_domain": "raise"}, "out_of_domain: unknown value"),
        ([0, 0], {"threads": 0}, "threads: expected a whole number"),
        ([0, 9], {"out_of_domain": "error"}, r"x1 = 9 is outside the bounds \[-2.5, 2.5\]"),
        (np.zeros((5000, 2)), {"covariance": True}, "joint covariance: 5,000 is over the limit"),
    ],
)
def test_bad_calls_name_their_cause(neural, x, options, message):
    with pytest.raises(distill.DistillError, match=message):
        neural.predict(x, **options)


def test_an_encoded_level_must_be_an_index(mixed):
    with pytest.raises(distill.DistillError, match="level's index"):
        mixed.predict_encoded([[0, 3, 0]])


@pytest.mark.parametrize("reach", [1.02, 1.08, 1.5, 3, 100])
def test_outside_the_bounds_answers_are_flagged_and_cautious(spec, neural, points_in, reach):
    x = points_in(neural, 1000, reach=reach)
    prediction = neural.predict(x, gradient=True)
    np.testing.assert_array_equal(prediction.in_domain, (np.abs(x) <= 2.5).all(axis=1))
    mean, variance = oracle.moments(spec, x)
    assert (prediction.std[:, 0] > 0.7 * np.sqrt(variance)).all()
    assert (np.abs(prediction.mean[:, 0] - mean) < 2 * prediction.std[:, 0]).all()
    assert np.isfinite([prediction.mean_gradient, prediction.variance_gradient]).all()


def test_answers_are_smooth_across_the_bounds(neural):
    t = np.linspace(2.4, 2.9, 2001)
    p = neural.predict(np.column_stack([t, 0 * t]), gradient=True, precision="float64")
    for values, slopes in ((p.mean, p.mean_gradient), (p.variance, p.variance_gradient)):
        expected = np.gradient(values[:, 0], t, edge_order=2)
        np.testing.assert_allclose(slopes[:, 0, 0], expected, atol=1e-3)


def test_a_copy_answers_alike(model, points_in):
    x = points_in(model, 5)
    np.testing.assert_array_equal(model.predict(x).mean, copy.deepcopy(model).predict(x).mean)


def test_using_a_model_never_imports_torch(neural, tmp_path):
    neural.save(tmp_path / "model")
    script = """
import sys, distill
model = distill.load("model").observe([0, 0], 1000)
model.predict([[0, 0], [9, 9]], gradient=True, covariance=True)
model.sample([0, 0])
model.export_onnx("model.onnx")
distill.Client
assert not {"torch", "pandas", "fastapi", "sqlalchemy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
