"""The page's slices and its first point stay inside the domain."""

import json

import numpy as np
import pytest

from distill.data.input_constraints import InputConstraint
from distill.data.inputs import Input, Inputs
from distill.domain.domain import Domain
from distill.hosting.lines import central_setting, line_along
from distill.hosting.plots import plots
from tests.service import samples


def domain_of(bounds, *constraints, **marks):
    names = "abcdefgh"[: len(bounds)]
    inputs = Inputs(tuple(Input(name=name, **marks.get(name, {})) for name in names))
    parsed = tuple(InputConstraint.parse(one, "") for one in constraints)
    return Domain(inputs, np.array(bounds, float), parsed)


def test_a_mixture_is_sliced_in_proportion_and_predicted_there():
    model = samples.mixture()
    answer = json.loads(plots(model.to_bytes(), 0))
    for i, drawn in enumerate(answer["slices"]):
        others = np.array([one["x"] for one in drawn["followers"]])
        x = np.insert(others, i, drawn["x"], axis=0).T
        shares = np.delete(answer["through"], i)
        assert drawn["in_proportion"] and (drawn["x"][0], drawn["x"][-1]) == pytest.approx((0, 100))
        np.testing.assert_allclose(
            others.T, np.outer(100 - x[:, i], shares / shares.sum()), 0, 1e-9
        )
        np.testing.assert_allclose(drawn["student"]["median"], model.predict(x).mean[:, 0], 0, 1e-4)


def test_an_inequality_ends_a_line_and_moves_nothing():
    domain = domain_of([[0, 10]] * 2, {"sum": {"a": 1, "b": 2}, "max": 12})
    line = line_along(domain, np.array([1.0, 4.0]), 0)
    assert (line.low, line.high, line.followers) == (0, 4, [])
    assert line_along(domain, np.array([1.0, 9.0]), 0).high == 10  # No point of it is feasible.


@pytest.mark.parametrize("seed", range(12))
def test_lines_and_the_central_setting_meet_random_constraints(seed):
    rng = np.random.default_rng(seed)
    unit = 10.0 ** rng.integers(-9, 9)
    bounds = np.column_stack([rng.integers(1, 15, 5), rng.integers(40, 90, 5)]) * unit
    constraints = [
        {"sum": list("abcd"), "min": 100 * unit, "max": 100 * unit},
        {"sum": {"a": 1, "e": -2}, "max": 0},
        {"sum": {"b": 1, "c": -1}, "min": 0, "max": 0},
    ]
    marks = {"a": {"step": 2 * unit}, "d": {"log": bool(seed % 2)}}
    domain = domain_of(bounds, *constraints[: 1 + seed % 3], **marks)
    middle = central_setting(domain)
    steps = (middle[0] - bounds[0, 0]) / (2 * unit)
    assert domain.contains(middle[None]) and steps == pytest.approx(round(steps))
    assert middle.tolist() == pytest.approx([float(f"{value:.3g}") for value in middle], 1e-12, 0)
    for through in (middle, *domain.uniform(2, rng), *domain.project(bounds.T)):
        for i in range(5):
            line = line_along(domain, through, i)
            assert domain.contains(line.at(line.grid(9, bounds.T))).all()
            beyond = np.array([line.low, line.high]) + np.array([-0.1, 0.1]) * unit
            assert not domain.contains(line.at(beyond)).any()
            assert through is not middle or line.high - line.low > unit


@pytest.mark.parametrize(
    ("marks", "row", "per_unit"),
    [({"integer": True, "log": True}, 3, 1), ({"date": True}, 3, 1), ({"date": True}, 3.25, 24)],
)
def test_whole_numbers_and_dates_are_sliced_at_whole_values(marks, row, per_unit):
    line = line_along(domain_of([[0.7, 9.2]], a=marks), np.array([3.0]), 0)
    grid = line.grid(600, np.array([[row]])) * per_unit
    np.testing.assert_allclose(grid, np.arange(np.ceil(0.7 * per_unit), 9.2 * per_unit))
