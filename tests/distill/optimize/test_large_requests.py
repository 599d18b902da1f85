"""Requests near the limits take bounded memory, and their shortcuts keep the answers."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import distill
from distill.optimize import fantasies, pareto, suggest
from distill.optimize.problem import Problem, SuggestArguments
from distill.optimize.surrogate import Surrogate
from tests import oracle

RNG = np.random.default_rng(0)
X, PENDING, POOL = RNG.random((25, 3)), RNG.random((30, 3)), RNG.random((4_000, 3))
# Two kinds of kernel, each with four amplitudes.
SPECS = [
    {
        "kernel": {
            "type": "matern",
            "nu": 2.5,
            "lengthscale": [0.3, 1.0][j % 2],
            "variance": j + 1,
        },
        "noise_variance": 1e-3 * (j + 1),
        "x": X,
        "y": np.sin(X @ RNG.normal(0, 3, 3)),
    }
    for j in range(8)
]


@pytest.fixture(scope="module")
def model():
    return distill.train(SPECS, [[0, 1]] * 3, effort="fast", target_kl=1e-9)


def peak_megabytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


def test_eight_objectives_on_many_candidates_take_little_memory(model):
    assert peak_megabytes(lambda: model.suggest(minimize=model.output_names, candidates=POOL)) < 40


def test_many_outputs_with_the_most_pending_points_take_little_memory(model):
    arguments = {"acquisition": "variance", "pending": POOL[:1_024], "candidates": POOL[:1_100]}
    assert peak_megabytes(lambda: model.suggest(**arguments)) < 100


def fantasized(model, monkeypatch, conditioned):
    monkeypatch.setattr(fantasies, "_FACTOR_VALUES", conditioned * len(PENDING) ** 2)
    problem = Problem.of(SuggestArguments(acquisition="variance"), model._state)
    surrogate = Surrogate.of(problem, model._state)
    return surrogate.fantasize(PENDING, surrogate.means(PENDING))


def test_one_representative_for_each_kind_of_kernel_gives_the_exact_variances(model, monkeypatch):
    surrogate = fantasized(model, monkeypatch, 2)
    assert len(surrogate.fantasy.conditioned) == 2
    variance = surrogate.moments(POOL[:50], gradient=False)[1]
    for j, spec in enumerate(SPECS):
        noise = [spec["noise_variance"]] * len(X) + [0] * len(PENDING)
        both = {"x": np.vstack([X, PENDING]), "y": np.zeros(len(noise)), "noise_variance": noise}
        assert_allclose(variance[:, j], oracle.moments(spec | both, POOL[:50])[1], rtol=1e-5)


def test_following_another_kernel_keeps_zeros_at_pending_points_and_true_slopes(model, monkeypatch):
    surrogate, step = fantasized(model, monkeypatch, 1), 1e-6 * np.array([1, -2, 0.5])
    assert surrogate.moments(PENDING, gradient=False)[1].max() < 1e-9
    up, down = (surrogate.moments(POOL[:20] + one, gradient=False)[1] for one in (step, -step))
    slopes = surrogate.moments(POOL[:20], gradient=True)[3]
    assert_allclose(slopes @ step, (up - down) / 2, rtol=1e-4, atol=1e-13)


def test_scoring_only_the_best_candidates_again_gives_the_same_batch(model, monkeypatch):
    arguments = {"minimize": "y0", "candidates": POOL, "count": 6}
    whole = model.suggest(**arguments).x
    monkeypatch.setattr(suggest, "_RESCORED", 0)
    assert model.suggest(**arguments).x == whole


@given(st.integers(0, 999), st.integers(1, 4))
def test_an_extended_front_holds_the_rows_that_nothing_dominates(seed, m):
    values = np.random.default_rng(seed).integers(5, size=(14, m)) * 1.0
    found = pareto.extended(pareto.front(values[:6]), values[6:])
    best = {
        tuple(v) for v in values if not ((values <= v).all(axis=1) & (values < v).any(axis=1)).any()
    }
    assert sorted(map(tuple, found)) == sorted(best)
