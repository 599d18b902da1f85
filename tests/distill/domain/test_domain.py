"""A point a rounding error outside its bound is inside."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import distill
from distill.backends.numpy_ops import NUMPY
from distill.backends.onnx_session import open_session
from distill.data.inputs import Input, Inputs
from distill.domain.domain import Domain


@pytest.mark.parametrize(
    ("bounds", "inside", "outside"),
    [
        ([-1, 1], [1 + 6e-8, -1 - 6e-8], [1 + 3e-6, -1 - 3e-6]),
        ([1000.1, 1000.2], np.float32([1000.1, 1000.2]), [1000.201]),
        ([1e9, 1e9 + 1], [1e9 - 1e-6], [1e9 - 0.01]),
        ([0, 1e-9], [-1e-16], [-1e-11]),
        ([1, 1 + 1e-14], [1 - 2e-16], [1 - 1e-14]),
        ([0.1, 0.1], np.float32([0.1]), [0.100001]),
        ([0, 0], [1e-8], [1e-6]),
    ],
)
def test_the_tolerance_suits_the_bounds(bounds, inside, outside):
    box = Domain(Inputs((Input(name="x"),)), np.array([bounds], float))
    assert not box.squared_distance_outside(NUMPY, np.array(inside, float)[:, None]).any()
    assert box.squared_distance_outside(NUMPY, np.array(outside)[:, None]).all()


def test_every_way_of_asking_agrees_and_nothing_jumps(model, points_in):
    x = points_in(model, 1).repeat(5, axis=0)
    low, high = model.bounds[0]
    x[:, 0] = high + (high - low) * np.array([0, 3e-8, 0.999e-6, 1.001e-6, 3e-6])
    answer = model.predict_encoded(x, covariance=True, gradient=True, precision="float64")
    mean, _, inside = open_session(model.to_onnx(precision="float64")).run(None, {"x": x})
    assert answer.in_domain.tolist() == inside.tolist() == [True] * 3 + [False] * 2
    in_torch = model.as_botorch().posterior(torch.tensor(x[:3])).mean
    assert_allclose([mean[:3], in_torch], [answer.mean[:3]] * 2, atol=1e-9)
    for values in (answer.mean, answer.variance, answer.covariance[0], model.sample(x)[0]):
        assert_allclose(values[2], values[3], atol=1e-5)
    assert_allclose(answer.mean_gradient[2], answer.mean_gradient[3], atol=1e-4)
    model.predict(x[:3], out_of_domain="error")
    x[2, -1] = 99
    with pytest.raises(distill.DistillError, match=rf"x\[2\]: {model.input_names[-1]} = 99"):
        model.predict(x, out_of_domain="error")
