import casadi
import numpy as np
import pytest

import distill
from tests import oracle
from tests.compilers import build


def derivatives(function, kind):
    """Of the first output: its mean and variance, their gradients, and their Hessians."""
    x = kind.sym("x", function.size1_in(0))
    values = [one[0] for one in function(x)]
    hessians, gradients = zip(*(casadi.hessian(value, x) for value in values), strict=True)
    return casadi.Function("derivatives", [x], [*values, *gradients, *hessians])


def test_values_gradients_and_hessians_inside_and_outside_the_bounds(model, points_in):
    function, x = model.as_casadi(), points_in(model, 6, reach=1.15)
    assert (function.name_in(), function.name_out()) == (["x"], ["mean", "variance"])
    expected = model.predict(x, gradient=True, precision="float64")
    mean, variance = function(x.T)
    np.testing.assert_allclose(mean.full().T, expected.mean, rtol=1e-9)
    np.testing.assert_allclose(variance.full().T, expected.variance, rtol=1e-7)

    def slopes(points):
        answer = model.predict(points, gradient=True, precision="float64")
        return np.array([answer.mean_gradient[:, 0], answer.variance_gradient[:, 0]])

    second, step = derivatives(function, casadi.MX), 1e-6 * np.eye(x.shape[1])[0]
    hessian_rows = (slopes(x + step) - slopes(x - step)) / 2e-6
    for i, point in enumerate(x):
        _, _, *gradients, of_mean, of_variance = (one.full() for one in second(point))
        np.testing.assert_allclose(np.squeeze(gradients), slopes(x)[:, i], rtol=1e-6, atol=1e-7)
        ours = [of_mean[0], of_variance[0]]
        np.testing.assert_allclose(ours, hessian_rows[:, i], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["mixed", "kernel"])
def test_sx_gives_what_mx_does(name, points_in, request):
    model = request.getfixturevalue(name)
    function, point = model.as_casadi(), points_in(model, 1)[0]
    sx, mx = (derivatives(function, kind)(point) for kind in (casadi.SX, casadi.MX))
    for ours, theirs in zip(sx, mx, strict=True):
        np.testing.assert_allclose(ours.full(), theirs.full(), rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("leaf", [one for one in oracle.LEAVES if one.get("nu") != 0.5], ids=str)
def test_the_hessian_is_right_on_a_training_row(leaf):
    spec = oracle.spec_for(leaf, rows=8)
    row, h = spec["x"][0], 1e-4
    ours = derivatives(distill.train(spec).as_casadi(), casadi.MX)(row)[4:]
    moments = np.array(oracle.moments(spec, row + np.outer([-h, 0, h], [1, 0, 0])))
    expected = moments @ [1, -2, 1] / h**2
    np.testing.assert_allclose([float(one[0, 0]) for one in ours], expected, rtol=5e-3, atol=1e-4)


def test_generated_code_builds_and_agrees(neural, tmp_path):
    function = derivatives(neural.as_casadi(), casadi.MX)
    generator = casadi.CodeGenerator("generated")
    generator.add(function)
    source = generator.generate(f"{tmp_path}/")
    build("gcc", "-shared", "-fPIC", source, "-o", tmp_path / "generated.so", "-lm")
    built = casadi.external("derivatives", str(tmp_path / "generated.so"))
    for ours, theirs in zip(built([0.3, -1.0]), function([0.3, -1.0]), strict=True):
        np.testing.assert_allclose(ours.full(), theirs.full(), rtol=1e-9)


def test_levels_go_by_value_or_by_index_and_what_is_no_level_gives_nan():
    codes = {"kernel": {"type": "categorical"}, "noise_variance": 0, "x": [1, 2, 3]}
    model = distill.train(codes | {"y": [10, 20, 30]})
    x = np.array([[0, 1, 1.5, 2, 3]])
    for levels, expected in ((None, [0, 10, 0, 20, 30]), ("index", [10, 20, 0, 30, 0])):
        mean, variance = (one.full()[0] for one in model.as_casadi(levels=levels)(x))
        np.testing.assert_allclose(mean, [value or np.nan for value in expected])
        assert np.array_equal(np.isnan(variance), np.isnan(mean))


def test_the_native_function_has_the_values_and_jacobians_of_the_expression(model, points_in):
    x = points_in(model, 3, reach=1.15).T
    points = casadi.MX.sym("points", *x.shape)
    answers = []
    for native in (False, True):
        results = casadi.vertcat(*model.as_casadi(native=native, points=3)(points))
        answers.append(
            casadi.Function("f", [points], [results, casadi.jacobian(results, points)])(x)
        )
    for ours, theirs in zip(*answers, strict=True):
        np.testing.assert_allclose(ours.full(), theirs.full(), rtol=1e-6, atol=1e-7)


def test_ipopt_reaches_the_same_optimum_with_the_native_function(neural):
    x, found = casadi.MX.sym("x", 2), []
    for native in (False, True):
        mean, variance = neural.as_casadi(native=native)(x)
        cost = (mean - 1000.3) ** 2 + variance + 0.1 * casadi.sumsqr(x - 0.5)
        quiet = {"print_time": False, "ipopt": {"print_level": 0, "sb": "yes"}}
        found.append(casadi.nlpsol("s", "ipopt", {"x": x, "f": cost}, quiet)(x0=0.5)["x"].full())
    np.testing.assert_allclose(*found, atol=1e-5)
