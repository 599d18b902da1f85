import numpy as np
import pytest
import torch
from scipy.optimize import minimize

import distill
from distill.backends.onnx_session import open_session
from distill.hosting import HostedModel
from tests import oracle
from tests.networks import small_network


def central_differences(model, x, step=1e-5):
    gradients = np.zeros((2, len(x), len(model.output_names), x.shape[1]))
    for i in HostedModel.of(model).inputs.numeric:
        shift = step * np.eye(x.shape[1])[i]
        above, below = (model.predict(x + s, precision="float64") for s in (shift, -shift))
        gradients[0, ..., i] = (above.mean - below.mean) / (2 * step)
        gradients[1, ..., i] = (above.variance - below.variance) / (2 * step)
    return gradients


def analytic(model, x, precision="float64"):
    prediction = model.predict(x, gradient=True, precision=precision)
    return np.array([prediction.mean_gradient, prediction.variance_gradient])


def test_gradients_equal_central_differences_inside_and_outside(model, points_in):
    x = points_in(model, 60, reach=1.2)
    expected = central_differences(model, x)
    np.testing.assert_allclose(analytic(model, x), expected, rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(analytic(model, x, "float32"), expected, rtol=1e-3, atol=2e-4)


def test_gradients_equal_autograd(model, points_in):
    x = points_in(model, 40, reach=1.2)
    tensor = torch.tensor(x[:, None], requires_grad=True)
    posterior = model.as_botorch().posterior(tensor)
    for gradients, values in zip(
        analytic(model, x), (posterior.mean, posterior.variance), strict=True
    ):
        for output in range(values.shape[-1]):
            (expected,) = torch.autograd.grad(values[..., output].sum(), tensor, retain_graph=True)
            np.testing.assert_allclose(gradients[:, output], expected[:, 0], rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("leaf", oracle.LEAVES, ids=lambda leaf: leaf["type"])
def test_every_kernel_has_its_gradient_also_at_a_training_point(leaf):
    scaling = {"input_scaling": {"shift": 1.0, "scale": [2, 1, -1]}, "output_scaling": {"scale": 3}}
    spec = oracle.spec_for(leaf, mean={"type": "linear", "weights": [1, 0, 2]}, **scaling)
    model = distill.train(spec)
    x = np.vstack([spec["x"][:3], spec["x"][:3] + 0.3])
    # At a training point a Matern 1/2 has a kink, whose two slopes differences average.
    tolerance = 1e-3 if leaf.get("nu") == 0.5 else 1e-6
    np.testing.assert_allclose(analytic(model, x), central_differences(model, x), atol=tolerance)


@pytest.mark.parametrize("activation", ["relu", "leaky_relu"])
def test_piecewise_linear_networks_have_gradients(spec, points_in, activation):
    model = small_network(spec, activation=activation, target_kl=0.1)
    x = points_in(model, 10)
    np.testing.assert_allclose(analytic(model, x), central_differences(model, x), atol=1e-6)


def test_the_one_point_specs_variance_gradient():
    prediction = distill.train(oracle.ONE_POINT).predict([-1], gradient=True)
    assert prediction.variance_gradient.item() == pytest.approx(-0.588607, abs=1e-6)


def test_a_level_has_no_gradient(mixed, points_in):
    gradients = analytic(mixed, points_in(mixed, 10, reach=1.2))
    assert not gradients[..., 1].any()
    assert gradients[..., 0].all()


def test_float64_makes_scipys_finite_differences_work(neural):
    def value(x):
        return neural.predict(x, precision="float64").mean.item() - 1000

    result = minimize(value, [-0.5, -0.5], bounds=neural.bounds)
    assert result.fun < -1.9
    assert np.abs(neural.predict(result.x, gradient=True).mean_gradient).max() < 1e-3


@pytest.mark.filterwarnings("ignore::distill.DistillWarning")
@pytest.mark.parametrize("rows", [129, 256, 300])
def test_a_matrix_of_several_strips_gives_the_dense_answers(rows, points_in):
    spec = oracle.spec_for({"type": "matern", "nu": 1.5, "lengthscale": 0.3}, rows=rows)
    model = distill.train(spec, features="kernel", target_kl=0)
    assert model.fidelity.size == rows
    x = points_in(model, 20, reach=1.2)
    exported = open_session(model.to_onnx()).run(["mean", "variance"], {"x": x})
    prediction = model.predict(x)
    for answers in (exported, (prediction.mean, prediction.variance)):
        np.testing.assert_allclose(np.squeeze(answers), oracle.moments(spec, x), atol=1e-10)
    np.testing.assert_allclose(analytic(model, x), central_differences(model, x), atol=1e-6)
