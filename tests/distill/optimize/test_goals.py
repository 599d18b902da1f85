"""Targets, the best rows, failed runs, warped objectives, and points of last resort."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.distance import cdist, pdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

import distill
from distill.gp.rows import Rows
from distill.optimize.failures import Success
from distill.optimize.history import History
from distill.optimize.quick_fit import LogNormalPrior, quick_fit
from distill.optimize.warping import Warp
from tests import oracle

pytestmark = pytest.mark.filterwarnings("ignore::distill.DistillWarning")

SQUARE = {"a": [0, 1], "b": [0, 1]}
X = np.random.default_rng(3).random((40, 2))
GRID = np.stack(np.meshgrid(*[np.linspace(0, 1, 41)] * 2), -1).reshape(-1, 2)
BASE = {"kernel": {"type": "rbf", "lengthscale": 0.3}, "noise_variance": 1e-10, "x": X[:12]}
LOSS = BASE | {"y": np.sin(5 * X[:12, 0]) + X[:12, 1], "output_name": "loss"}
LOAD = BASE | {"y": X[:12, 0] - X[:12, 1], "output_name": "load"}


@pytest.fixture(scope="module")
def model():
    return distill.train([LOSS, LOAD], [[0, 1], [0, 1]])


@pytest.fixture(scope="module")
def empty(start):
    return start(SQUARE)


@pytest.fixture(scope="module")
def failing():
    """The bowl's centre lies where runs fail."""
    failed = X.sum(axis=1) > 1.2
    y = np.where(failed, np.nan, ((X - [0.8, 0.7]) ** 2).sum(axis=1))
    return distill.train(distill.Dataset(X, y, failed=failed), [[0, 1]] * 2, effort="fast")


def points(suggestion):
    return np.array([list(point.values()) for point in suggestion.x])


def test_a_target_has_the_highest_expected_gain_in_closeness(model):
    x = np.vstack([points(model.suggest(target={"loss": 0.2})), GRID])
    mean, variance = oracle.moments(LOSS, x)
    std = np.sqrt(np.maximum(variance, 1e-18))
    draws = mean + np.outer(stats.norm.ppf((np.arange(2_000) + 0.5) / 2_000), std)
    gains = np.maximum(np.abs(LOSS["y"] - 0.2).min() - np.abs(draws - 0.2), 0).mean(axis=0)
    assert gains[0] >= 0.99 * gains.max()


def test_the_mean_hits_a_target_and_the_variance_straddles_it(model):
    hit = model.suggest(target={"loss": 0.2, "load": 0}, acquisition="mean")
    assert_allclose(hit.mean[0], [0.2, 0], atol=0.02)
    found = model.suggest(target={"loss": 0.2}, acquisition="variance", count=4)
    assert (np.abs(found.mean[:, 0] - 0.2) < 2 * np.sqrt(found.variance[:, 0])).all()
    assert pdist(points(found)).min() > 0.1


@pytest.mark.parametrize(
    ("goal", "cause"),
    [
        ({}, "name one of the outputs"),
        ({"target": 3}, "expected {output: value}"),
        ({"target": {"los": 3}}, "did you mean 'loss'"),
        ({"target": {"loss": [1, 2]}}, "one finite number"),
        ({"target": {"loss": np.inf}}, "one finite number"),
        ({"target": {"loss": 1}, "maximize": "loss"}, "'loss' is in both"),
    ],
)
def test_a_goal_is_refused_alike_by_suggest_and_best(model, goal, cause):
    for call in (model.suggest, model.best):
        with pytest.raises(distill.DistillError, match=cause):
            call(**goal)


def test_a_target_is_in_the_users_units(start):
    model = start(SQUARE, log=["y"]).observe(X, np.exp(4 * X.sum(axis=1))).redistill(refit=True)
    assert model.suggest(target={"y": 50}).mean[0, 0] == pytest.approx(50, rel=0.02)
    with pytest.raises(distill.DistillError, match="between 0 and inf"):
        model.suggest(target={"y": 0})


def test_the_best_rows_of_exact_results_are_those_of_the_table(model):
    loss, load = LOSS["y"], LOAD["y"]
    assert model.best(maximize="loss") == [loss.argmax()]
    assert model.best(target={"loss": 0.2}) == [np.abs(loss - 0.2).argmin()]
    limited = model.best(minimize="loss", constraints={"load": [None, 0]})
    assert limited == [np.where(load <= 0, loss, np.inf).argmin()]
    front = [i for i in np.argsort(loss) if not ((loss < loss[i]) & (load < load[i])).any()]
    assert model.best(minimize=["loss", "load"]) == front
    assert model.best(minimize="loss", constraints={"load": [5, None]}) == []


def test_the_best_row_is_no_lucky_noise_no_gap_and_no_failure(empty):
    x = np.repeat([[0.1, 0.1], [0.9, 0.9]], 8, axis=0)
    y = np.append(1 + np.linspace(-0.1, 0.1, 8), [0.5, *[2.0] * 7])
    model = empty.observe(x, y, noise_variance=0.3).observe([[0.1, 0.11]], failed=True)
    assert model.best(minimize="y") == [0]
    assert empty.best(minimize="y") == []


def test_feasibility_learns_where_runs_fail(failing):
    def feasibility(x):
        return failing.suggest(minimize="y0", candidates=[x]).feasibility[0]

    assert feasibility([0.3, 0.3]) > 0.95
    assert feasibility([0.9, 0.8]) < 0.05
    for acquisition in ("ei", "mean", "variance"):
        found = failing.suggest(minimize="y0", acquisition=acquisition)
        assert found.feasibility[0] > 0.5
        assert points(found).sum() < 1.3


def test_the_probability_of_success_has_the_slopes_of_its_values(failing):
    success = Success.of(History.of(failing._state), failing._state.distillation.domain)
    step = 1e-6 * np.array([1, -2])
    up, down = (success.log_probability(GRID[::50] + one) for one in (step, -step))
    slopes = success.with_gradient(GRID[::50])[1]
    assert_allclose(slopes @ step, (up - down) / 2, rtol=1e-3, atol=1e-12)


def test_failed_runs_are_not_suggested_again_even_if_all_have_failed(empty):
    first = empty.suggest(count=4).x
    model = empty.observe(first, failed=True)
    assert model.suggest(minimize="y", count=4).x == empty.suggest(count=8).x[4:]
    found = model.suggest(minimize="y", candidates=[*first[:1], {"a": 0.5, "b": 0.5}], count=2)
    assert found.x[1] == first[0]
    assert "x[1], the same run has failed" in found.warnings[0]


@pytest.mark.parametrize("acquisition", ["ei", "variance"])
def test_while_all_results_are_equal_the_design_goes_on(empty, acquisition):
    design = empty.suggest(count=12).x
    model = empty.observe(design[:8], [0] * 8).redistill(refit=True)
    assert model.suggest(maximize="y", acquisition=acquisition, count=4).x == design[8:]


@pytest.mark.parametrize("acquisition", ["ei", "mean", "variance"])
def test_a_batch_keeps_its_distance_and_its_chances(model, acquisition):
    limits = {"load": [-0.1, 0.1]}
    found = model.suggest(minimize="loss", constraints=limits, count=8, acquisition=acquisition)
    assert pdist(points(found), "chebyshev").min() >= 0.02
    assert found.feasibility.min() >= 0.05


def test_the_answer_names_the_points_that_were_a_last_resort(model):
    assert model.suggest(minimize="loss", count=3).warnings == ()
    pool = [[0.9, 0.1], [0.9, 0.11], [0.1, 0.9]]
    found = model.suggest(minimize="loss", candidates=pool, count=3, acquisition="variance")
    assert points(found).tolist()[2] in pool[:2]
    assert "x[2], each input is within 2%" in found.warnings[0]
    hopeless = model.suggest(minimize="loss", constraints={"load": [50, None]})
    assert "x[0], the feasibility is under 5%" in hopeless.warnings[0]
    worst = X[LOSS["y"].argmax()] + 1e-3
    assert "no improvement" in model.suggest(minimize="loss", candidates=[worst]).warnings[0]


def test_after_three_refinements_the_next_point_keeps_its_distance(empty):
    def bowl(x):
        return ((np.asarray(x) - 0.4) ** 2).sum(axis=1)

    x = np.vstack([[0.4, 0.405], X[:20]])
    model = empty.observe(x, bowl(x)).redistill(refit=True)
    first = points(model.suggest(minimize="y"))
    assert cdist(first, x, "chebyshev").min() < 0.02
    first = first + np.array([[0], [1e-3], [2e-3]])
    second = points(model.observe(first, bowl(first)).suggest(minimize="y"))
    assert cdist(second, x, "chebyshev").min() >= 0.02


def test_penalties_do_not_hide_the_optimum_and_the_answer_stays_in_the_users_units():
    y = np.where(X[:, 0] > 0.7, 1e5 * (1 + X[:, 1]), ((X - 0.35) ** 2).sum(axis=1) - 3)
    model = distill.train(distill.Dataset(X, y), [[0, 1]] * 2, effort="fast")
    found = model.suggest(minimize="y0", acquisition="mean", count=2)
    assert_allclose(points(found)[0], 0.35, atol=0.1)
    assert_allclose(found.mean, model.predict(found.x).mean)
    assert model.best(minimize="y0") == [y.argmin()]
    assert len(model.suggest(minimize="y0", constraints={"y0": [None, 0]}, count=2).x) == 2


def test_a_model_with_a_window_is_searched_as_it_is_now():
    data = distill.Dataset(X, ((X - 0.3) ** 2).sum(axis=1))
    model = distill.train(data, [[0, 1]] * 2, effort="fast", window=30)
    model = model.observe(X[:30], ((X[:30] - 0.7) ** 2).sum(axis=1))
    found = model.suggest(minimize="y0", count=2)
    assert_allclose(points(found)[0], 0.7, atol=0.1)
    assert_allclose(found.mean, model.predict(found.x).mean, atol=1e-6)


@given(st.integers(0, 999), st.sampled_from([(1, np.nan), (-1, np.nan), (1, 0.5)]))
def test_a_warp_rises_is_linear_among_the_good_values_and_has_its_slope(seed, goal):
    y = np.sort(np.append(np.random.default_rng(seed).normal(size=20), [-90, 90]))
    losses = goal[0] * y if np.isnan(goal[1]) else np.abs(y - goal[1])
    y, losses = y[losses > -90], losses[losses > -90]
    warp, good = Warp.of(y, losses.min(keepdims=True), *goal), losses <= np.median(losses)
    assert (np.diff(warp(y)) > 0).all()
    assert_allclose(np.diff(warp(y[good])), np.diff(y[good]) / warp.scale)
    assert_allclose(warp.slope(y), (warp(y + 1e-6) - warp(y - 1e-6)) / 2e-6, rtol=1e-3)


def test_the_quick_fit_maximises_the_evidence_times_its_priors(empty):
    y = np.sin(6 * X[:, 0]) + X[:, 1] + np.random.default_rng(0).normal(0, 0.1, len(X))
    priors = LogNormalPrior(1.0, 1.5), LogNormalPrior(1e-3, 2.5)
    fit = quick_fit(Rows(X, y, np.full(len(X), np.nan)), empty._state.distillation.domain, *priors)

    def log_posterior(logs):
        *lengthscales, variance, noise = np.exp(logs)
        kernel = variance * (sk.Matern(lengthscales, nu=2.5) + 1)
        gp = GaussianProcessRegressor(kernel, alpha=noise, optimizer=None).fit(X, y)
        centres, spreads = np.log([0.4 * 2**0.5] * 2 + [1, 1e-3]), [1, 1, 1.5, 2.5]
        return gp.log_marginal_likelihood() + stats.norm.logpdf(logs, centres, spreads).sum()

    kernel = fit.prior.kernel
    best = np.log([*kernel.kernels[0].lengthscale, kernel.variance, fit.noise])
    for step in 0.1 * np.vstack([np.eye(4), -np.eye(4)]):
        assert log_posterior(best + step) < log_posterior(best) + 0.01
