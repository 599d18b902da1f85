"""Refuses constraints that no setting can meet, and names those that are at odds."""

from dataclasses import replace

import numpy as np

from distill.backends.ops import Floats
from distill.domain.domain import Domain
from distill.errors import InvalidInput
from distill.records import brief

# An integer program can take for ever. One that is undecided after this many nodes is let through.
_MOST_NODES = 2_000
_INFEASIBLE = 2  # This is the status of SciPy's `milp` for a program without a solution.
_DIGITS = 6  # A count of steps is rounded to this many places, since 0.3 / 0.1 is under 3.


def require_feasible(
    domain: Domain, bounds: Floats | None = None, field: str = "input_constraints"
) -> None:
    """Raise unless a setting within `bounds`, by default the domain's, meets every constraint."""
    for item, low in zip(domain.inputs.items, domain.low, strict=True):
        if item.step and item.integer and low % 1:
            raise InvalidInput(
                f"steps[{brief(item.name)}]: count from the lower bound, {low:.10g}, but the input "
                "is listed in `integer`; give it a whole lower bound"
            )
    if is_feasible(domain, bounds):
        return
    # Dropping each constraint that is not needed for the contradiction leaves a least set.
    at_odds = domain.input_constraints
    for constraint in domain.input_constraints:
        others = tuple(one for one in at_odds if one is not constraint)
        if not is_feasible(replace(domain, input_constraints=others), bounds):
            at_odds = others
    on_a_grid = not replace(domain, input_constraints=at_odds).polytope(bounds).is_empty
    named = [f"{one}{' (found in the rows)' if one.found else ''}" for one in at_odds]
    ends = domain.bounds if bounds is None else bounds
    ranges = [
        f"{item.name} from {item.spell(low, 6)} to {item.spell(high, 6)}"
        + (f" in steps of {item.step or 1:g}" if on_a_grid and (item.step or item.integer) else "")
        for item, (low, high) in zip(domain.inputs.items, ends, strict=True)
        if any(item.name in one.sum for one in at_odds)
    ]
    raise InvalidInput(
        f"{field}: no setting meets {' together with '.join(named)}, given {', '.join(ranges)}"
    )


def is_feasible(domain: Domain, bounds: Floats | None = None) -> bool:
    """Return whether a point on the steps and whole numbers within `bounds` meets them all."""
    if not domain.input_constraints:
        return True
    if domain.polytope(bounds, rounded=True).is_empty:
        return False
    low, high = (domain.bounds if bounds is None else bounds).T
    linear = domain.linear
    is_integer = np.array([item.integer for item in domain.inputs.items])
    is_discrete = ((domain.steps > 0) | is_integer) & linear.matrix.any(axis=0)
    is_discrete &= (high > low) | (bounds is None)  # The caller has checked a value that it fixes.
    if not is_discrete.any():
        return True
    from scipy.optimize import Bounds, LinearConstraint, milp  # These are slow to import.

    # Each input is `origin + unit * n`, where n is whole for a discrete one.
    origin = np.where(is_discrete, np.where(domain.steps > 0, domain.low, 0.0), low)
    unit = np.where(is_discrete, np.where(domain.steps > 0, domain.steps, 1.0), high - low)
    least, most = ((end - origin) / np.where(unit > 0, unit, 1.0) for end in (low, high))
    least = np.where(is_discrete, np.ceil(least.round(_DIGITS)), least)
    most = np.where(is_discrete, np.floor(most.round(_DIGITS)), most)
    if (least > most).any():
        return False
    rows, limits = linear.matrix * unit, linear.limits - linear.matrix @ origin
    sizes = np.where(rows.any(axis=1), np.abs(rows).max(axis=1), 1.0)
    result = milp(
        np.zeros(len(unit)),
        integrality=is_discrete,
        bounds=Bounds(least, most),
        constraints=LinearConstraint(rows / sizes[:, None], *(limits / sizes)),
        options={"node_limit": _MOST_NODES, "presolve": False},  # Presolving can print to stdout.
    )
    return bool(result.status != _INFEASIBLE)
