"""Suggestions for people have few digits, and still meet the bounds and the constraints."""

from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distill.hosting import HostedModel, SuggestArguments
from distill.optimize.resolution import rounded

pytestmark = pytest.mark.filterwarnings("ignore::distill.DistillWarning")

BOUNDS = {"a": [0, 100], "b": [0, 100], "c": [0, 100], "rate": [1e-6, 0.1], "gap": [-np.pi, 2.005]}
CONSTRAINTS = [{"sum": [*"abc"], "min": 100, "max": 100}, {"sum": {"a": 2, "b": -1}, "max": 0}]


@pytest.fixture(scope="module")
def model(start):
    return HostedModel.of(start(BOUNDS, log=["rate"], input_constraints=CONSTRAINTS))


@pytest.fixture(scope="module")
def space(model):
    return model.problem(SuggestArguments()).space


@settings(max_examples=10)
@given(seed=st.integers(0, 999))
def test_rounded_points_meet_the_constraints_in_decimal_arithmetic(space, seed):
    x = space.untransform(space.uniform(4, np.random.default_rng(seed)))
    near = rounded(x, space, x[:0])
    for point in near.tolist():
        a, b, c, rate, gap = (Decimal(repr(value)) for value in point)
        assert (a + b + c, 2 * a <= b) == (100, True)
        assert a % Decimal("0.1") == b % Decimal("0.1") == gap % Decimal("0.01") == 0
        assert len(rate.normalize().as_tuple().digits) <= 3
        assert min(a, b, c) >= 0 and -np.pi <= gap <= 2.005
    assert (np.abs(near - x) <= [0.4, 0.4, 0.4, 1, 0.01]).all()
    np.testing.assert_allclose(near[:, 3], x[:, 3], rtol=0.005)


def test_a_typed_bound_stays_and_close_points_stay_apart(space):
    x = np.array([[10, 40, 50, 0.1, gap] for gap in (2.005, -np.pi, 1.0011, 1.0022, 0.5004)])
    pending = np.array([[10, 40, 50, 0.1, 0.5]])
    assert rounded(x, space, pending)[:, 4].tolist() == [2.005, -3.14, 1.0, 1.002, 0.5004]


def test_open_trials_are_assessed_as_they_were_suggested(start):
    model = start({"a": [0, 1]}, outputs=("y", "z"))
    x = np.linspace(0, 1, 8)[:, None]
    model = model.observe(x, np.hstack([np.sin(4 * x), x])).redistill(refit=True)
    model = HostedModel.of(model.observe([[0.05]], failed=True))
    asked = SuggestArguments(maximize="y", constraints={"z": [None, 0.4]}, count=2)
    found = model.solve(model.problem(asked), for_people=True)
    assert [round(point["a"], 3) for point in found.x] == [point["a"] for point in found.x]
    np.testing.assert_allclose(found.mean, model.predict(found.x).mean, atol=1e-5)
    np.testing.assert_allclose(model.assess(found.x, asked).feasibility, found.feasibility)
