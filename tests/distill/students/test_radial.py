"""The radial network on the teachers that a compact one cannot follow, against dense solves."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import distill
from tests import oracle
from tests.networks import trained_as

RNG = np.random.default_rng(0)
GRID = RNG.permutation(np.stack(np.meshgrid(*[np.linspace(0, 1, 8)] * 3), -1).reshape(-1, 3))
TWO_SCALES = [
    {"type": "rbf", "lengthscale": 1.2},
    {"type": "matern", "nu": 2.5, "lengthscale": [0.15, 2.0, 0.25], "variance": 0.02},
]
CENTRES = RNG.random((6, 3))[RNG.integers(6, size=512)]
CLUSTERS = CENTRES + 10 ** RNG.uniform(-2.5, -0.7, (512, 1)) * RNG.standard_normal((512, 3))
HARD = {
    "a grid with holes": (GRID, {"type": "sum", "kernels": TWO_SCALES}, 1e-4),
    "clusters": (CLUSTERS, {"type": "matern", "nu": 2.5, "lengthscale": 0.5}, 1e-5),
}


@pytest.fixture(scope="module", params=HARD)
def hard(request):
    x, kernel, noise = HARD[request.param]
    spec = {
        "kernel": kernel,
        "x": x[:380],
        "y": np.sin(3 * x[:380]).sum(1),
        "noise_variance": noise,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("distill.students.targets._CORRELATION_ERROR", 1.0)  # Not asked about here.
        model = trained_as(
            "radial", spec, np.column_stack([x.min(0), x.max(0)]), effort="fast", target_kl=0.015
        )
    return spec, model, x[380:]


def test_it_follows_the_teacher_at_rows_that_neither_has_seen(hard):
    spec, model, x = hard
    measured = oracle.kl(model.predict(x), *oracle.moments(spec, x)).mean()
    assert measured < 0.015
    assert measured < 0.003 or 0.5 * measured < model.fidelity.kl_data < 3 * measured


def test_the_worst_point_is_real_and_worse_than_any_of_many_random_ones(hard, points_in):
    spec, model, _ = hard
    worst, x = model.fidelity.outputs[0].worst, points_in(model, 2000)
    at = np.array([worst.x])
    assert model.predict(at).in_domain.all()
    assert oracle.kl(model.predict(at), *oracle.moments(spec, at))[0] == pytest.approx(
        worst.kl, rel=0.02
    )
    assert worst.kl >= oracle.kl(model.predict(x), *oracle.moments(spec, x)).max()


def test_the_mean_and_its_slope_cross_the_bounds_as_the_teachers_do(spec, neural):
    x = np.column_stack([np.linspace(2.3, 3.2, 200), np.full(200, 0.4)])
    answer, (mean, variance) = neural.predict(x, gradient=True), oracle.moments(spec, x)
    assert (np.abs(answer.mean[:, 0] - mean) < 0.05 * np.sqrt(variance)).all()
    slope = np.gradient(mean, x[:, 0], edge_order=2)
    assert_allclose(answer.mean_gradient[:, 0, 0], slope, atol=0.05 * np.abs(slope).max())
    assert (answer.variance[x[:, 0] > 2.75, 0] > 0.49 * variance[x[:, 0] > 2.75]).all()


def test_dense_rows_around_a_gap_leave_no_notch_and_no_ripples():
    rng = np.random.default_rng(0)
    rows = (rng.choice([-1, 1], 300) * rng.uniform(1, 3, 300))[:, None]
    kernel = {"type": "rbf", "lengthscale": 0.7}
    spec = {"kernel": kernel, "x": rows, "y": np.sin(rows[:, 0]), "noise_variance": 0.03}
    x = np.linspace(-2.9, 2.9, 6000)
    answer = trained_as("radial", spec, effort="fast").predict(x, gradient=True)
    variance = oracle.moments(spec, x[:, None])[1]
    assert_allclose(answer.std[:, 0], np.sqrt(variance), rtol=0.2)
    ours, theirs = answer.variance_gradient[:, 0, 0], np.gradient(variance, x)
    error = ours / answer.variance[:, 0] - theirs / variance
    assert np.linalg.norm(error) < 0.6 * np.linalg.norm(theirs / variance)


@pytest.mark.parametrize(("scale", "shift"), [(1e-30, 0.0), (1e30, 1e9)])
@pytest.mark.parametrize("kind", ["radial", "compact"])
def test_the_units_of_x_and_y_do_not_matter(kind, scale, shift):
    spec = oracle.spec_for({"type": "matern", "nu": 1.5, "lengthscale": 1.0}, rows=60, inputs=2)
    scaled = spec | {"x": spec["x"] + shift, "y": scale * spec["y"]}
    scaled |= {"kernel": spec["kernel"] | {"variance": scale**2}}
    scaled["noise_variance"] = spec["noise_variance"] * scale**2
    model = trained_as(kind, scaled, effort="fast", width=32, target_kl=0.03)
    x = np.random.default_rng(1).uniform(-2, 2, (200, 2))
    mean, variance = oracle.moments(spec, x)
    answer = model.predict(x + shift, gradient=True)
    assert oracle.kl(answer, scale * mean, scale**2 * variance).mean() < 0.03
    double = model.predict(x + shift, gradient=True, precision="float64")
    for name, unit in (("mean_gradient", scale), ("variance_gradient", scale**2)):
        assert_allclose(getattr(answer, name) / unit, getattr(double, name) / unit, atol=1e-3)


@pytest.mark.parametrize(("rows", "lengthscale", "most"), [(600, 1.5, 128), (310, 0.4, 200)])
def test_a_smooth_mean_takes_fewer_units_than_rows(rows, lengthscale, most):
    spec = oracle.spec_for({"type": "rbf", "lengthscale": lengthscale}, rows=rows, inputs=2)
    model = trained_as("radial", spec, effort="fast", target_kl=0.03)
    assert len(model._state.distillation.groups[0].student.mean.points) <= most
    assert model.fidelity.target_met
    assert distill.Model.from_bytes(model.to_bytes()).to_onnx() == model.to_onnx()
