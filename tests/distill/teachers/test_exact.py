import numpy as np
import pytest
import torch
from hypothesis import given

import distill
from distill.backends.torch_ops import TorchOps
from distill.teachers.spec import parse_spec
from tests import oracle
from tests.oracle import FLOAT64, ONE_POINT

POINTS = np.random.default_rng(5).uniform(-4, 4, (15, 3))


@given(oracle.kernel_trees)
def test_every_kernel_tree_equals_a_dense_solve_in_numpy_and_torch(kernel):
    spec = oracle.spec_for(kernel, mean={"type": "linear", "weights": [1, -2, 0.5], "bias": 3})
    teacher = parse_spec(spec).teachers[0]
    expected = np.array(oracle.moments(spec, POINTS))
    tolerance = FLOAT64 * max(oracle.gram(kernel, POINTS, POINTS).max(), 1)
    np.testing.assert_allclose(teacher.moments(POINTS), expected, atol=tolerance)
    in_torch = teacher.moments(POINTS, TorchOps(torch.device("cpu")))
    np.testing.assert_allclose(in_torch, expected, atol=tolerance)


def test_the_one_point_spec_gives_its_printed_figures():
    prediction = distill.train(ONE_POINT).predict([0, 1, 10])
    np.testing.assert_allclose(prediction.mean[:, 0], [0.8, 0.485225, 0], atol=1e-6)
    np.testing.assert_allclose(prediction.variance[:, 0], [0.2, 0.705696, 1], atol=1e-6)
    np.testing.assert_array_equal(prediction.noise_variance, [[0.25]] * 3)


@pytest.mark.parametrize("spacing", [0, 1e-9])
def test_repeated_inputs_count_as_often_as_they_come(spacing):
    spec = {**ONE_POINT, "x": spacing * np.arange(4)[:, None], "y": [0.5, 1.5, 0.0, 2.0]}
    prediction = distill.train(spec).predict([0])
    assert prediction.mean.item() == pytest.approx(0.941176, abs=1e-6)
    assert prediction.variance.item() == pytest.approx(0.058824, abs=1e-6)


def test_per_row_noise_equals_a_dense_solve():
    noise = np.geomspace(0.004, 0.5, 20)
    spec = oracle.spec_for(oracle.LEAVES[0], noise=noise)
    spec["x"][1] = spec["x"][15]
    points = np.vstack([POINTS, spec["x"]])
    prediction = distill.train(spec).predict(points)
    mean, variance = oracle.moments(spec, points)
    assert (prediction.variance > 0).all()
    np.testing.assert_allclose(prediction.mean[:, 0], mean, atol=FLOAT64)
    np.testing.assert_allclose(prediction.variance[:, 0], variance, atol=FLOAT64)
    np.testing.assert_allclose(prediction.noise_variance, noise.mean())


def test_exact_measurements_are_interpolated_even_when_the_matrix_is_singular():
    x = np.repeat(np.linspace(0, 1, 60), 2)
    spec = {**ONE_POINT, "x": x[:, None], "y": np.sin(3 * x), "noise_variance": 0}
    model = distill.train(spec)
    prediction = model.predict([0.123, 0.5])
    np.testing.assert_allclose(prediction.mean[:, 0], np.sin([0.369, 1.5]), atol=1e-5)
    assert ((prediction.variance > 0) & (prediction.variance < 1e-10)).all()
    assert model.fidelity.target_met


def test_a_spec_that_contradicts_its_check_fails():
    check = {"x": [[1.0]], "mean": [0.485225], "variance": [0.955696]}
    with pytest.raises(distill.DistillError, match=r"variance of 0\.7056.* gave 0\.9556") as error:
        distill.train({**ONE_POINT, "check": check})
    assert error.value.code == "check_failed"


def test_a_kernel_that_overflows_is_refused():
    kernel = {"type": "polynomial", "degree": 16, "lengthscale": 1e-30}
    with pytest.raises(distill.DistillError, match="overflows"):
        distill.train(oracle.spec_for(kernel))
