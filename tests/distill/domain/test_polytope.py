"""Projection and sampling inside linear constraints, against SciPy and exact distributions."""

import numpy as np
import pytest
from scipy import optimize, stats

from distill.domain.polytope import Polytope


def polytope(bounds, matrix, low, high):
    arrays = (np.array(one, float) for one in (bounds, matrix, low, high))
    return Polytope(*arrays, np.full(len(low), 1e-9))


@pytest.mark.parametrize("seed", range(12))
def test_projection_is_the_nearest_point(seed):
    rng = np.random.default_rng(seed)
    d, k = rng.integers(2, 8), rng.integers(1, 5)
    start, width = rng.normal(0, 50, d), 10.0 ** rng.uniform(-3, 3, d)
    rows = rng.integers(-2, 3, (k, d)).astype(float)
    rows[:, 0] += ~rows.any(axis=1)
    values = rows @ rng.random(d)
    low = values - rng.choice([0, 0.1, np.inf], k)
    high = values + np.where(low == values, 0, 0.2)
    shift = rows / width @ start
    space = polytope(np.c_[start, start + width], rows / width, low + shift, high + shift)
    u = rng.normal(0.5, 1, (200, d))
    ours = (space.project(start + width * u) - start) / width
    assert (ours @ rows.T >= low - 1e-8).all() and (ours @ rows.T <= high + 1e-8).all()
    # A point is the nearest if no point of the set lies further along the way back to the start.
    faces = np.vstack([rows, -rows[np.isfinite(low)]]), np.r_[high, -low[np.isfinite(low)]] + 1e-10
    for given, nearest in zip(u[:6], ours, strict=False):
        furthest = -optimize.linprog(nearest - given, *faces, bounds=(0, 1)).fun
        assert furthest <= (given - nearest) @ nearest + 1e-6


@pytest.mark.parametrize(("shares", "band"), [(3, 0), (20, 0), (6, 1e-4)])
def test_a_simplex_has_beta_marginals(shares, band):
    space = polytope([[0, 1]] * shares, [[1] * shares], [1 - band], [1 + band])
    x = space.uniform(4000, np.random.default_rng(0))
    assert np.abs(x.sum(axis=1) - 1).max() <= band + 1e-12
    assert max(stats.kstest(one, stats.beta(1, shares - 1).cdf).statistic for one in x.T) < 0.035


def test_ordered_inputs_are_order_statistics():
    space = polytope([[0, 1]] * 6, np.diff(np.eye(6), axis=0), [0] * 5, [np.inf] * 5)
    x = space.uniform(4000, np.random.default_rng(0))
    for i, column in enumerate(x.T):
        assert stats.kstest(column, stats.beta(i + 1, 6 - i).cdf).statistic < 0.035


def test_inequalities_that_leave_no_volume_are_an_equality():
    space = polytope([[0, 1]] * 3, [[1, 1, 0], [2, 2, 0]], [1, -np.inf], [np.inf, 2])
    x = space.uniform(2000, np.random.default_rng(0))
    np.testing.assert_allclose(x[:, 0] + x[:, 1], 1, atol=1e-9)
    assert stats.kstest(x[:, 0], "uniform").statistic < 0.04


def test_a_single_point_and_an_empty_set():
    corner = polytope([[0, 0.1], [0, 0.2]], [[1, 1]], [0.3], [0.3])
    np.testing.assert_allclose(corner.uniform(2, np.random.default_rng(0)), [[0.1, 0.2]] * 2)
    assert not corner.is_empty
    assert polytope([[0, 1]] * 2, [[1, 1], [1, -1]], [1.5, 0.6], [2, 1]).is_empty
