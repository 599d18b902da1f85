"""`Model.suggest`, against a dense GP on a grid, and in whole loops."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.distance import pdist

import distill
from tests import oracle

pytestmark = pytest.mark.filterwarnings("ignore::distill.DistillWarning")

X = np.random.default_rng(3).random((12, 2))
GRID = np.stack(np.meshgrid(*[np.linspace(0, 1, 41)] * 2), -1).reshape(-1, 2)
BASE = {"kernel": {"type": "rbf", "lengthscale": 0.3}, "noise_variance": 1e-10, "x": X.tolist()}
LOSS = BASE | {"y": (np.sin(5 * X[:, 0]) + X[:, 1]).tolist(), "output_name": "loss"}
LOAD = BASE | {"y": (X[:, 0] - X[:, 1]).tolist(), "output_name": "load"}
SPACE = {
    "input_names": ["rate", "layers", "alloy"],
    "output_names": ["loss"],
    "categories": {"alloy": ["brass", "steel", "tin"]},
    "log": ["rate"],
    "integer": ["layers"],
}
BOUNDS = {"rate": [1e-5, 0.1], "layers": [1, 8]}


@pytest.fixture(scope="module")
def model():
    return distill.train([LOSS, LOAD], [[0, 1], [0, 1]])


@pytest.fixture(scope="module")
def empty():
    return distill.train(distill.Dataset([], [], **SPACE), BOUNDS)


def points(suggestion):
    return np.array([list(point.values()) for point in suggestion.x])


def exact(spec, x):
    mean, variance = oracle.moments(spec, x)
    return mean, np.sqrt(np.maximum(variance, 1e-18))


def improvement(x, best, sign=1):
    mean, std = exact(LOSS, x)
    z = sign * (best - mean) / std
    return std * (stats.norm.pdf(z) + z * stats.norm.cdf(z))


def test_it_has_the_highest_expected_improvement_in_either_direction(model):
    for sign, word in ((1, "minimize"), (-1, "maximize")):
        found, best = model.suggest(**{word: "loss"}), sign * min(sign * np.array(LOSS["y"]))
        assert improvement(points(found), best, sign) >= 0.999 * improvement(GRID, best, sign).max()
        assert_allclose(found.mean[:, 0], exact(LOSS, points(found))[0], atol=1e-6)
        assert found.feasibility.tolist() == [1]


def test_a_constraint_weighs_it_by_the_probability_that_it_holds(model):
    best = min(y for y, load in zip(LOSS["y"], LOAD["y"], strict=True) if load <= 0)
    found = model.suggest(minimize="loss", constraints={"load": [None, 0]})
    x = np.vstack([points(found), GRID])
    holds = stats.norm.cdf(0, *exact(LOAD, x))
    assert (worth := improvement(x, best) * holds)[0] >= 0.999 * worth.max()
    assert found.feasibility[0] == pytest.approx(holds[0], abs=1e-5)


def test_with_no_feasible_row_it_seeks_one(model):
    low = max(LOAD["y"]) + 0.05
    found = model.suggest(minimize="loss", constraints={"load": [low, None]})
    assert found.feasibility[0] >= stats.norm.sf(low, *exact(LOAD, GRID)).max() - 1e-4


def test_mean_and_variance_find_their_extremes(model):
    mean, std = exact(LOSS, GRID)
    assert model.suggest(minimize="loss", acquisition="mean").mean[0, 0] <= mean.min() + 1e-6
    assert model.suggest(acquisition="variance").variance[0, 0] >= std.max() ** 2 - 1e-6
    safe = model.suggest(minimize="loss", constraints={"load": [None, 0]}, acquisition="mean")
    assert safe.feasibility[0] > 0.94
    assert safe.mean[0, 0] <= mean[stats.norm.cdf(0, *exact(LOAD, GRID)) > 0.95].min() + 1e-3


def test_a_pending_point_is_the_first_of_a_batch(model):
    batch = model.suggest(minimize="loss", count=2)
    assert_allclose(
        points(model.suggest(minimize="loss", pending=batch.x[:1])), points(batch)[1:], atol=0.01
    )
    assert pdist(points(batch)) > 0.02


def test_candidates_are_given_back_exactly_and_the_best_first(model):
    pool = np.random.default_rng(0).random((50, 2))
    found = model.suggest(minimize="loss", candidates=np.vstack([pool, pool]), count=50)
    assert sorted(points(found).tolist()) == sorted(pool.tolist())
    assert (points(found)[0] == pool[improvement(pool, min(LOSS["y"])).argmax()]).all()


def test_two_objectives_spread_along_their_front(model):
    found = model.suggest(minimize=["loss", "load"], acquisition="mean", count=5)
    means = np.column_stack([exact(LOSS, GRID)[0], exact(LOAD, GRID)[0]])
    assert not (means[:, None] < found.mean - 0.01).all(axis=2).any()
    assert pdist(found.mean).min() > 0.05


@settings(max_examples=15)
@given(
    st.integers(0, 9),
    st.integers(1, 4),
    st.sampled_from(["ei", "mean", "variance"]),
    st.sampled_from([{}, {"alloy": "tin"}, {"rate": 1e-3}, {"layers": 3, "rate": 0.1}]),
    st.integers(0, 99),
)
def test_points_are_valid_distinct_and_repeatable(empty, rows, count, acquisition, fixed, seed):
    model, count = empty, min(count, 3 if len(fixed) == 2 else 4)
    if rows:
        y = np.random.default_rng(seed).normal(300, 50, rows)
        model = model.observe(model.suggest(count=rows).x, y)
    wish = {"count": count, "acquisition": acquisition, "fixed": fixed, "seed": seed}
    x = model.suggest(minimize="loss", **wish).x
    assert x == model.suggest(minimize="loss", **wish).x
    assert len({tuple(point.values()) for point in x}) == count
    assert all(point.items() >= fixed.items() and type(point["layers"]) is int for point in x)
    assert model.predict(x).in_domain.all()


def test_without_rows_it_fills_the_space_one_by_one_as_in_a_batch(empty):
    assert "no rows" in empty.fidelity.warnings[0]
    assert "Do not trust" in repr(empty)
    x = empty.suggest(count=16).x
    assert sorted(point["layers"] for point in x) == sorted([*range(1, 9)] * 2)
    assert np.histogram(np.log10([p["rate"] for p in x]), 4, (-5, -1))[0].tolist() == [4] * 4
    assert empty.observe(x[:2], [5, 7]).suggest(minimize="loss", pending=x[2:3]).x == x[3:4]


@pytest.fixture(scope="module")
def empty_grid():
    space = SPACE | {"output_names": ["loss", "cost"], "log": [], "integer": ["rate", "layers"]}
    return distill.train(distill.Dataset([], [], **space), {"rate": [1, 3], "layers": [1, 2]})


@settings(max_examples=30)
@given(
    rows=st.integers(0, 6),
    pending=st.integers(0, 2),
    count=st.integers(1, 3),
    listed=st.booleans(),
    gap=st.booleans(),
    wish=st.fixed_dictionaries(
        {
            "acquisition": st.sampled_from(["ei", "mean", "variance"]),
            "minimize": st.sampled_from(["loss", "cost", ["loss", "cost"]]),
            "constraints": st.sampled_from([None, {"cost": [None, 0]}]),
            "fixed": st.sampled_from([{}, {"layers": 2}]),
        }
    ),
)
def test_a_finite_space_gives_new_points_from_no_or_few_rows(
    empty_grid, rows, pending, count, listed, gap, wish
):
    grid = list(itertools.product([1, 2, 3], [1, 2], SPACE["categories"]["alloy"]))
    model, pool = empty_grid, grid[:12] if listed else grid
    if rows:  # The results are all equal, and with a gap `cost` has never been measured.
        model = model.observe(grid[:rows], [[5.0, None if gap else 1.0]] * rows)
    asked = {"pending": grid[4 : 4 + pending] or None, "candidates": pool if listed else None}
    found = model.suggest(count=count, **asked, **wish)
    x = {tuple(point.values()) for point in found.x}
    assert len(x) == count
    assert x <= set(pool) - set(asked["pending"] or ())
    assert all(point.items() >= wish["fixed"].items() for point in found.x)
    assert np.isfinite([found.mean, found.variance]).all()
    assert ((found.feasibility >= 0) & (found.feasibility <= 1)).all()
    if wish["acquisition"] != "mean":
        assert not x & set(grid[:rows])


def test_candidates_from_no_rows_are_each_the_farthest_from_those_before(empty):
    pool = [[1e-3, layers, "tin"] for layers in range(1, 9)]
    x = empty.suggest(candidates=pool, pending=pool[:1], count=2).x
    assert [point["layers"] for point in x] in ([8, 4], [8, 5])


def test_unstated_bounds_keep_suggestions_within_the_rows():
    spec = BASE | {"y": (X[:, 0] - X[:, 1]).tolist(), "kernel": {"type": "rbf", "lengthscale": 3.0}}
    model = distill.train(spec, {"x1": [None, 1.5]})
    best = {"minimize": "y0", "acquisition": "mean"}
    assert points(model.suggest(**best)).tolist() == [[X[:, 0].min(), 1.5]]
    assert (points(model.suggest(acquisition="variance", count=4)) >= X.min(axis=0)).all()
    beyond = X[:, 0].min() / 2  # The user may still ask for this, or measure there.
    assert model.suggest(fixed={"x0": beyond}, **best).x[0]["x0"] == beyond
    assert model.suggest(candidates=[[beyond, 1], [0.5, 1]], **best).x[0]["x0"] == beyond
    observed = model.observe([[beyond, 0.5]], model.predict([beyond, 0.5]).mean)
    assert observed.suggest(**best).x[0]["x0"] == beyond


def test_unstated_bounds_keep_whole_numbers_untried_levels_and_constants():
    rows = {"n": [3, 5, 10, 10], "alloy": ["tin"] * 4, "c": [2.5] * 4}
    marks = {"log": ["n"], "integer": ["n"], "categories": {"alloy": ["tin", "zinc"]}}
    kernel = {"type": "rbf", "dims": ["n"]}
    spec = {"x": rows, "y": [1, 2, 3, 3], "noise_variance": 0.1, "kernel": kernel, **marks}
    model = distill.train(spec | {"input_names": list(rows)})
    x = {tuple(point.values()) for point in model.suggest(minimize="y0", count=16).x}
    assert x == set(itertools.product(range(3, 11), ["tin", "zinc"], [2.5]))
    with pytest.raises(distill.DistillError, match=r"only 16 different.*stated `bounds`"):
        model.suggest(minimize="y0", count=17)


def test_bounds_too_narrow_for_the_batch_are_refused():
    nothing = distill.Dataset([], [], input_names=["a"], output_names=["y"])
    with pytest.raises(distill.DistillError, match="too narrow"):
        distill.train(nothing, {"a": [1, np.nextafter(1, 2)]}).suggest(count=3)


def test_a_prior_takes_its_scale_from_the_first_rows(empty):
    x = empty.suggest(count=4).x
    model = distill.Model.from_bytes(empty.to_bytes()).observe(x[:3], [3000, 3500, 2400])
    assert_allclose(model.predict(x[:3]).mean[:, 0], [3000, 3500, 2400], atol=100)
    assert 100 < model.predict(x[3:]).std.item() < 1000


def test_a_loop_from_no_rows_finds_the_best_of_a_mixed_space(empty):
    def loss(rate, layers, alloy):
        return (np.log10(rate) + 3) ** 2 + (layers - 5) ** 2 / 4 + {"steel": 0}.get(alloy, 1.5)

    model = empty
    for _ in range(26):
        x = model.suggest(minimize="loss").x
        model = model.observe(x, [loss(**x[0])])
        model = model.redistill(refit=True) if model.refit_due else model
    assert loss(**model.suggest(minimize="loss", acquisition="mean").x[0]) < 0.05


@pytest.mark.parametrize(
    ("wish", "cause"),
    [
        ({"minimize": None}, "name one of the outputs"),
        ({"minimize": "los"}, "did you mean 'loss'"),
        ({"maximize": ["loss"]}, "'loss' is in both"),
        ({"constraints": {"x0": [0, 1]}}, "an input is held by `fixed`"),
        ({"constraints": {"load": [2, 1]}}, r"low \(2\) must be below"),
        ({"constraints": {"load": 3}}, r"expected \[low, high\]"),
        ({"constraints": {"load": [np.nan, 1]}}, r"expected \[low, high\]"),
        ({"fixed": {"x9": 0}}, "unknown input"),
        ({"fixed": {"x0": 7}}, "outside the bounds"),
        ({"fixed": {"x0": 0, "x1": 0}, "count": 2}, "only 1 different point"),
        ({"candidates": [[0, 0]], "pending": [[0, 0]]}, "only 0 different points"),
        ({"count": 0}, "count: should be greater"),
        ({"count": 10**6}, "over the limit"),
        ({"pending": np.zeros((2000, 2))}, "over the limit"),
        ({"acquisition": "ucb"}, "acquisition"),
    ],
)
def test_refusals_name_their_cause(model, wish, cause):
    with pytest.raises(distill.DistillError, match=cause):
        model.suggest(**{"minimize": "loss"} | wish)


def test_a_dataset_without_rows_needs_names_and_bounds():
    with pytest.raises(distill.DistillError, match="give `input_names` and `output_names`"):
        distill.Dataset([], [])
    with pytest.raises(distill.DistillError, match=r"lacks them for \['layers'\]"):
        distill.train(distill.Dataset([], [], **SPACE), {"rate": [0.1, 1]})


def test_it_needs_no_torch(model, tmp_path):
    model.save(tmp_path / "m.distill")
    code = "import sys, distill; distill.load(sys.argv[1]).suggest(minimize='loss', count=2)"
    code += "; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "m.distill"]).returncode == 0
