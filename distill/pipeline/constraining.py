"""Fits a domain's linear constraints to the rows: those that rows show, and their rounding."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from distill import limits
from distill.backends.numpy_ops import blocks
from distill.backends.ops import Floats
from distill.data.input_constraints import InputConstraint
from distill.domain.domain import Domain
from distill.domain.feasibility import is_feasible
from distill.domain.relations import find_relations
from distill.domain.rounding import allowance, rounding_errors
from distill.records import counted

# Fewer settings than this that break a found relation may all be slips in typing.
FEWEST_TO_WIDEN = 3

_IMPLIED = 1e-3  # A relation within this angle of the span of the other constraints is among them.
_NAMED = 8  # A message lists this many relations.


def with_relations(domain: Domain, x: Floats) -> Domain:
    """Add the relations in the rows `x`, but none that overrules what the user has stated."""
    width = domain.high - domain.low
    for relation in find_relations(domain.inputs, x):
        wider = replace(domain, input_constraints=(*domain.input_constraints, relation))
        *others, own = wider.linear.matrix * width
        span = np.array(others).reshape(-1, len(own)).T
        span = span / np.maximum(np.linalg.norm(span, axis=0), np.finfo(float).tiny)
        rest = own - span @ np.linalg.lstsq(span, own)[0]
        is_new = np.linalg.norm(rest) > _IMPLIED * np.linalg.norm(own)
        if is_new and len(others) < limits.INPUT_CONSTRAINTS and is_feasible(wider):
            domain = wider
    return domain


def with_rounding(domain: Domain, x: Floats) -> Domain:
    """Let points miss each constraint by as much as rounding has made the rows `x` miss it."""
    if not domain.input_constraints:
        return domain
    misses, most = _misses(domain, x)
    constraints = []
    for one, own, explained in zip(domain.input_constraints, misses.T, most.T, strict=True):
        is_rounded = own <= explained
        rounding = max(one.rounding, allowance(own[is_rounded], explained[is_rounded]))
        constraints.append(one.model_copy(update={"rounding": rounding}))
    return _with_constraints(domain, constraints)


def widened(domain: Domain, x: Floats, confirmed: NDArray[np.bool_]) -> Domain:
    """Widen each found relation to the sums of the observations `x` that show it to be wrong.

    Like an unstated bound, it then keeps suggestions within what has been run.
    """
    constraints = list(domain.input_constraints)
    for i, rows in enumerate(breaches(domain, x).T):
        one, weights = constraints[i], domain.linear.matrix[i]
        if len(np.unique(x[rows][:, weights != 0], axis=0)) < FEWEST_TO_WIDEN:
            rows = rows & confirmed
        if one.found and rows.any():
            sums = np.append(x[rows] @ weights, [domain.linear.low[i], domain.linear.high[i]])
            ends = {"min": float(sums.min()), "max": float(sums.max())}
            stated = {end: value for end, value in ends.items() if getattr(one, end) is not None}
            constraints[i] = one.model_copy(update=stated)
    return _with_constraints(domain, constraints)


def breaches(domain: Domain, x: Floats) -> NDArray[np.bool_]:
    """Mark the constraints, n x k, that each row misses by more than its rounding explains."""
    misses, most = _misses(domain, x)
    return np.asarray(misses > most)


def constraint_warnings(domain: Domain, earlier: Domain | None, x: Floats) -> list[str]:
    """Name the relations that were found or widened since `earlier`, and what the rows break."""
    known = {one.expression: str(one) for one in earlier.input_constraints} if earlier else {}
    found = [one for one in domain.input_constraints if one.found]
    warnings = [
        f"observations break {known[one.expression]}, which earlier rows met, so it is now {one}"
        for one in found
        if known.get(one.expression, str(one)) != str(one)
    ]
    if new := [str(one) for one in found if one.expression not in known]:
        listed = "; ".join(new[:_NAMED]) + ("; ..." if len(new) > _NAMED else "")
        warnings.append(
            f"every row has {listed}. Suggestions keep to that, and a point that breaks it is not "
            "`in_domain`; if it need not hold, set `input_constraints` to []"
        )
    counts = breaches(domain, x).sum(axis=0).tolist() if earlier is None else []
    warnings += [
        f"the input constraint {one} is broken in {counted(count, 'row')}, which the model learns "
        "from, but which lie outside its domain"
        for one, count in zip(domain.input_constraints, counts, strict=False)
        if count
    ]
    return warnings


def _misses(domain: Domain, x: Floats) -> tuple[Floats, Floats]:
    """Return how far the rows outside each constraint miss it, and how much rounding explains."""
    linear = domain.linear
    sums = x @ linear.matrix.T
    misses = np.maximum(linear.low - sums, sums - linear.high)
    misses = np.where(misses > linear.tolerance, misses, 0.0)
    is_exact = np.array([item.integer for item in domain.inputs.items]) | (domain.steps > 0)
    width, most = (domain.high - domain.low) * ~is_exact, np.zeros(misses.shape)
    outside = np.flatnonzero(misses.any(axis=1))
    for rows in (outside[block] for block in blocks(len(outside), x.shape[1])):
        most[rows] = rounding_errors(x[rows], width) @ np.abs(linear.matrix).T + linear.slack
    return misses, most


def _with_constraints(domain: Domain, constraints: list[InputConstraint]) -> Domain:
    same = tuple(constraints) == domain.input_constraints
    return domain if same else replace(domain, input_constraints=tuple(constraints))
