"""The acquisition's formulas, against quadrature, sampling and finite differences."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from distill.likelihoods.outputs import Likelihoods
from distill.optimize import acquisition, gaussian, pareto

ONE = np.ones(1)


@pytest.mark.parametrize("z", [-3e4, -2e3, -500, -30, -3, -0.1, 0, 0.4, 6, 50])
def test_log_improvement_is_the_integral_of_the_probability_far_into_the_tail(z):
    step, top = 1 / max(1, -z), special.log_ndtr(z)
    area = integrate.quad(lambda t: np.exp(special.log_ndtr(z - step * t) - top), 0, 100, limit=99)
    expected = top + np.log(2 * step * area[0])
    assert gaussian.log_improvement(1 + 2 * z * ONE, ONE, 2 * ONE)[0] == pytest.approx(
        expected, abs=1e-5
    )


@pytest.mark.parametrize("mean", [0, 0.3, -4, 25])
@pytest.mark.parametrize("end", [1e-9, 1e-3, 0.5, 8])
def test_log_approach_is_the_integral_over_the_window(mean, end):
    y = np.linspace(-end, end, 200_001)[1:-1]
    terms = stats.norm.logpdf(y, mean, 0.7) + np.log((end - np.abs(y)) * end / 100_000)
    found = gaussian.log_approach(end * ONE, mean * ONE, 0.7 * ONE)[0]
    assert found == pytest.approx(special.logsumexp(terms), abs=1e-3)


@pytest.mark.parametrize("ends", [(-np.inf, 1), (1, np.inf), (-1, 2), (60, 61), (-61, -60)])
def test_the_probability_of_an_interval_holds_in_both_tails(ends):
    low, high = ends if ends[0] < 0 else (-ends[1], -ends[0])
    expected = special.logsumexp(stats.norm.logcdf([high, low]), b=[1, -1])
    assert gaussian.log_between(*np.array(ends)[:, None], 0 * ONE, ONE)[0] == pytest.approx(
        expected
    )


def objectives_of(signs, target):
    ends = np.array([[-np.inf, np.inf], [-np.inf, 2.0], [-1.0, 1.5], [-np.inf, np.inf]])
    likelihoods = Likelihoods.from_flags([True, False, False, False])
    return acquisition.Objectives(
        np.array(signs, float),
        np.array([target, *[np.nan] * 3]),
        ends,
        np.array([1, 2, 1, 3.0]),
        likelihoods,
    )


def test_the_noise_discount_has_the_slopes_of_its_values():
    std, noise = np.random.default_rng(0).uniform(0.1, 2, (2, 5, 2))
    _, by_std, by_noise = acquisition.noise_discount(std, noise)
    for slopes, (a, b) in ((by_std, (1e-6, 0)), (by_noise, (0, 1e-6))):
        up, down = (acquisition.noise_discount(std + s * a, noise + s * b)[0] for s in (1, -1))
        assert_allclose(slopes.sum(axis=1), (up - down) / 2e-6, rtol=1e-5)


@given(
    st.integers(0, 999),
    st.sampled_from([(1, 0, 0, 0), (1, -1, 0, 0), (1, 1, 0, -1)]),
    st.sampled_from([np.nan, 0.4]),
)
def test_every_score_has_the_slopes_of_its_values(seed, signs, target):
    rng, objectives = np.random.default_rng(seed), objectives_of(signs, target)
    known, at = (
        rng.normal(size=(6, 4)),
        np.stack([rng.normal(size=(5, 4)), rng.random((5, 4)) + 0.2]),
    )
    direction = 1e-6 * rng.normal(size=at.shape)
    front, worst = pareto.front(objectives.losses(known)), objectives.losses(known).max(axis=0)
    feasible = pareto.front(objectives.feasible_values(known))
    for score in (
        acquisition.expected_improvement(objectives, feasible, worst),
        acquisition.uncertainty(objectives),
        acquisition.best_mean(objectives, front, worst, (known[:2], known[:2] ** 2))[0],
    ):
        change = (score(*(at + direction))[0] - score(*(at - direction))[0]) / 2
        assert_allclose((score(*at)[1:] * direction).sum(axis=(0, 2)), change, rtol=1e-3, atol=1e-9)


@given(st.integers(0, 999), st.integers(2, 4))
def test_each_point_that_nothing_dominates_lies_in_exactly_one_box(seed, m):
    rng = np.random.default_rng(seed)
    values, points = rng.integers(6, size=(9, m)) * 1.0, rng.uniform(-1, 6, (400, m))
    low, high = pareto.boxes(values, np.full(m, 4.5), np.ones(m))
    boxes = ((low < points[:, None]) & (points[:, None] < high)).all(axis=2).sum(axis=1)
    dominated = (values <= points[:, None]).all(axis=2).any(axis=1)
    assert (boxes == (~dominated & (points < 4.5).all(axis=1))).all()


@pytest.mark.parametrize("target", [np.nan, 0.0])
def test_the_expected_hypervolume_improvement_is_that_of_samples(target):
    ends, ones = np.array([[-np.inf, 9.0], [-np.inf, 9.0]]), np.ones(2)
    ends[0, 0], likelihoods = -9.0, Likelihoods.from_flags([False] * 2)
    objectives = acquisition.Objectives(ones, np.array([target, np.nan]), ends, ones, likelihoods)
    front, rng = np.array([[1.0, 5], [2, 3], [4, 1]]), np.random.default_rng(0)
    y, z = rng.normal([2.5, 2.5], [1, 1.5], (10**6, 2)), rng.uniform(-4, 9, (10**6, 2))
    y[:, 0] = y[:, 0] if np.isnan(target) else np.abs(y[:, 0])
    gained = (y <= z).all(axis=1) & ~(front <= z[:, None]).all(axis=2).any(axis=1)
    value = acquisition.expected_improvement(objectives, front, front.max(axis=0))(
        np.array([[2.5, 2.5]]), np.array([[1, 1.5]])
    )[0]
    assert np.exp(value) == pytest.approx(13**2 * gained.mean(), rel=0.03)
