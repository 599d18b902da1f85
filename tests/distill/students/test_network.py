"""What an optimizer finds in a network, against dense solves."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import distill
from distill.backends.numpy_ops import NUMPY
from tests import oracle
from tests.networks import small_network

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
    "kinks": (RNG.random((512, 3)), {"type": "matern", "nu": 0.5, "lengthscale": 0.8}, 1e-4),
}


@pytest.fixture(
    scope="module", params=["auto", *(pytest.param(name, marks=pytest.mark.slow) for name in HARD)]
)
def case(request):
    """A spec, its network with the default options, and rows that neither has seen."""
    if request.param == "auto":
        unseen = np.random.default_rng(1).uniform(-1.9, 1.9, (200, 3))
        return request.getfixturevalue("rough_spec"), request.getfixturevalue("rough"), unseen
    x, kernel, noise = HARD[request.param]
    spec = {
        "kernel": kernel,
        "x": x[:380],
        "y": np.sin(3 * x[:380]).sum(1),
        "noise_variance": noise,
    }
    return (
        spec,
        distill.train(spec, np.column_stack([x.min(0), x.max(0)]), features="neural"),
        x[380:],
    )


def test_it_follows_the_teacher_at_rows_that_neither_has_seen(case):
    spec, model, x = case
    assert (model.fidelity.features, model.fidelity.warnings) == ("neural", ())
    measured = oracle.kl(model.predict(x), *oracle.moments(spec, x)).mean()
    assert measured < 0.005
    assert measured < 0.001 or 0.6 * measured < model.fidelity.kl_data < 3 * measured


def test_the_gradient_of_its_std_is_the_teachers_and_the_report_says_how_nearly(case):
    spec, model, x = case
    std, answer = oracle.std_of(spec), model.predict(x, gradient=True)
    theirs = np.transpose([(std(x + h) - std(x - h)) / 2e-5 for h in 1e-5 * np.eye(3)])
    ours = answer.variance_gradient[:, 0] / (2 * answer.std)
    error = np.median(np.linalg.norm(ours - theirs, axis=1) / np.linalg.norm(theirs, axis=1))
    assert error < 0.3
    assert np.mean((ours * theirs).sum(axis=1) < 0) <= 0.02
    assert model.fidelity.outputs[0].slope_error == pytest.approx(error, abs=0.1)


def test_a_search_of_its_own_finds_no_std_much_under_the_reports_least(case, points_in):
    spec, model, _ = case
    std, rng, (low, high) = oracle.std_of(spec), np.random.default_rng(0), model.bounds.T
    x, least = np.vstack([spec["x"][:100], points_in(model, 100)]), np.full(200, np.inf)
    for step in np.geomspace(0.1, 0.001, 60):
        tried = (x + step * (high - low) * rng.standard_normal(x.shape)).clip(low, high)
        ratio = model.predict(tried).std[:, 0] / std(tried)
        x[ratio < least], least = tried[ratio < least], np.minimum(least, ratio)
    assert least.min() > max(0.7, model.fidelity.outputs[0].std_ratio.min - 0.05)


def test_the_worst_point_is_real_and_worse_than_any_of_many_random_ones(case, points_in):
    spec, model, _ = case
    worst, x = model.fidelity.outputs[0].worst, points_in(model, 600)
    at = np.array([worst.x])
    assert model.predict(at).in_domain.all()
    kl = oracle.kl(model.predict(at), *oracle.moments(spec, at))[0]
    assert kl == pytest.approx(worst.kl, rel=0.02)
    assert worst.kl >= oracle.kl(model.predict(x), *oracle.moments(spec, x)).max()


def test_near_new_observations_it_follows_the_conditioned_teacher(case):
    spec, model, x = case
    rng, (low, high), (mean, variance) = (
        np.random.default_rng(0),
        model.bounds.T,
        oracle.moments(spec, x[:9]),
    )
    y = mean + np.sqrt(variance) * rng.standard_normal(9)
    near = (x[:9].repeat(20, 0) + 0.03 * (high - low) * rng.normal(size=(180, 3))).clip(low, high)
    expected = oracle.moments(oracle.with_rows(spec, x[:9], y), near)
    assert oracle.kl(model.observe(x[:9], y).predict(near), *expected).mean() < 0.1


@pytest.mark.parametrize("reach", [1.05, 1.3, 3, 1e6])
def test_outside_the_bounds_its_mean_is_the_teachers_and_its_std_is_safe(case, points_in, reach):
    spec, model, _ = case
    x = points_in(model, 400, reach=reach)
    answer, (mean, variance) = model.predict(x), oracle.moments(spec, x)
    assert (answer.std[:, 0] > 0.7 * np.sqrt(variance)).all()
    assert (np.abs(answer.mean[:, 0] - mean) < 0.5 * answer.std[:, 0]).all()


def test_its_suggestion_is_nearly_as_good_as_the_exact_gps(rough_spec, rough, points_in):
    best, candidates = rough_spec["y"].min(), points_in(rough, 1000)
    mean, variance = oracle.moments(rough_spec, candidates)
    at_rows = oracle.moments(rough_spec, rough_spec["x"])[0]
    draws = mean + np.sqrt(variance) * np.random.default_rng(0).normal(size=(2000, 1))
    improvement = (max(best, at_rows.min()) - draws).clip(0).mean(axis=0)
    chosen = rough.suggest(minimize="y0", candidates=candidates).x[0]
    assert improvement[(candidates == [*chosen.values()]).all(axis=1)] >= 0.95 * improvement.max()


def test_shallow_dips_get_a_student_without_local_gps_which_is_stored_as_such(rough, points_in):
    loaded, x = distill.Model.from_bytes(rough.to_bytes()), points_in(rough, 20)
    assert loaded._state.distillation.groups[0].student.corrected.sparse.local is None
    assert np.array_equal(loaded.predict(x).variance, rough.predict(x).variance)


def test_the_local_gps_are_exact_at_the_rows_and_never_overconfident(spec, neural, points_in):
    sparse = neural._state.distillation.groups[0].student.corrected.sparse
    rows = sparse.centres[sparse.local.members[0]]
    for x, highest in ((rows, 1.1), (points_in(neural, 500, reach=1.2), np.inf)):
        std = sparse.std * np.exp(sparse(NUMPY, x, inside=False).summaries[:, 0] / 2)
        ratio = std / oracle.std_of(spec)(x)
        assert 0.7 < ratio.min() <= ratio.max() < highest


def test_dense_rows_around_a_gap_leave_no_notch_and_no_ripples():
    rng = np.random.default_rng(0)
    rows = (rng.choice([-1, 1], 300) * rng.uniform(1, 3, 300))[:, None]
    kernel = {"type": "rbf", "lengthscale": 0.7}
    spec = {"kernel": kernel, "x": rows, "y": np.sin(rows[:, 0]), "noise_variance": 0.03}
    x = np.linspace(-2.9, 2.9, 2000)
    answer = distill.train(spec, features="neural").predict(x, gradient=True)
    variance = oracle.std_of(spec)(x[:, None]) ** 2
    assert_allclose(answer.std[:, 0], np.sqrt(variance), rtol=0.1)
    ours, theirs = answer.variance_gradient[:, 0, 0], np.gradient(variance, x)
    error = ours / answer.variance[:, 0] - theirs / variance
    assert np.linalg.norm(error) < 0.3 * np.linalg.norm(theirs / variance)


@pytest.mark.parametrize(("scale", "shift"), [(1e-30, 0.0), (1e30, 1e9)])
def test_the_units_of_x_and_y_do_not_matter(scale, shift):
    spec = oracle.spec_for({"type": "matern", "nu": 1.5, "lengthscale": 1.0}, rows=60, inputs=2)
    scaled = spec | {"x": spec["x"] + shift, "y": scale * spec["y"]}
    scaled |= {"kernel": spec["kernel"] | {"variance": scale**2}}
    scaled["noise_variance"] = spec["noise_variance"] * scale**2
    model = small_network(scaled)
    x = np.random.default_rng(1).uniform(-2, 2, (200, 2))
    mean, variance = oracle.moments(spec, x)
    answer = model.predict(x + shift, gradient=True)
    assert oracle.kl(answer, scale * mean, scale**2 * variance).mean() < 0.01
    double = model.predict(x + shift, gradient=True, precision="float64")
    for name, unit in (("mean_gradient", scale), ("variance_gradient", scale**2)):
        assert_allclose(getattr(answer, name) / unit, getattr(double, name) / unit, atol=1e-3)


def test_a_smooth_mean_takes_fewer_centres_than_rows():
    spec = oracle.spec_for({"type": "rbf", "lengthscale": 1.5}, rows=600, inputs=2)
    model = distill.train(spec, features="neural", effort="fast")
    assert len(model._state.distillation.groups[0].student.corrected.sparse.centres) <= 128
    assert model.fidelity.target_met
    assert distill.Model.from_bytes(model.to_bytes()).to_onnx() == model.to_onnx()


@pytest.mark.parametrize("features", ["kernel", "neural"])
def test_a_kernel_whose_amplitude_varies_takes_observations(features):
    envelope = {"type": "envelope", "centres": [[0.0, 0.0], [1.0, 1.0]], "weights": [1.0, -1.0]}
    spec = oracle.spec_for({"type": "product", "kernels": [{"type": "rbf"}, envelope]}, 30, 2)
    x, y, at = np.array([[0.3, 0.2]]), [2.0], np.array([[0.4, 0.1], [-1.0, 1.0]])
    observed = distill.train(spec, features=features, effort="fast").observe(x, y).predict(at)
    exact = distill.train(oracle.with_rows(spec, x, y)).predict(at)
    assert oracle.kl(observed, exact.mean[:, 0], exact.variance[:, 0]).max() < 0.05
