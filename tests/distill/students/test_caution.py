import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from distill.students.caution import least_change


@given(st.integers(0, 1_000), st.floats(-6, 1), st.floats(0.05, 1.5), st.floats(-4, 1))
def test_the_change_suffices_and_is_as_small_as_a_solver_finds(seed, level, spread, at_the_dip):
    rng = np.random.default_rng(seed)
    usual = rng.normal(level, spread, 200)
    correction = np.append(usual, level + at_the_dip)
    shortage = np.append(rng.normal(-0.6, 0.1, 200), rng.uniform(0.01, 0.6))

    def cost(pair):
        return np.mean((pair[1] - pair[0] * usual) ** 2)

    def excess(pair):
        return pair[1] - pair[0] * correction - shortage

    ours = least_change(correction, shortage, usual)
    best = minimize(
        cost, [0, 1], bounds=[(0, 1), (None, None)], constraints={"type": "ineq", "fun": excess}
    )
    assert best.success
    assert excess(ours).min() > -1e-12
    assert np.sqrt(cost(ours)) == pytest.approx(np.sqrt(best.fun), abs=0.015)


def test_a_dip_costs_the_same_however_far_the_sparse_gp_is_from_the_teacher():
    usual = np.random.default_rng(0).normal(0, 0.3, 200)
    changes = []
    for level in (0, -5):  # A teacher with a million rows is this much surer than a sparse GP.
        shrinkage, shift = least_change(np.array([level - 2.0]), np.array([0.4]), level + usual)
        changes.append(shift - shrinkage * (level + usual))
    np.testing.assert_allclose(*changes, atol=1e-12)
    assert np.mean(changes[0] ** 2) / 4 < 0.001
