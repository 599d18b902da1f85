"""Finds the linear relations that hold in every row, up to the rows' rounding.

Each column is regressed on the earlier ones that are independent. If only rounding is left, its
weights are rounded to the simplest that fit as well, and `chance.py` says whether to believe it.
"""

import itertools
from collections import Counter
from collections.abc import Iterator

import numpy as np

from distill.backends.ops import Floats
from distill.data.input_constraints import InputConstraint
from distill.data.inputs import Inputs
from distill.domain.chance import WHOLES, Relation, beyond_chance
from distill.domain.rounding import MOST_ROUNDING, allowance, column_errors

_MOST_ROWS = 2_000  # Relations are sought in this many rows, and then checked on all.
_EXACT = 1e-12  # Float64's own arithmetic misses a relation by less than this share of its terms.
_MOST_WEIGHTED_TERMS = 6  # Only a plain sum or difference may have more terms than this.
# Columns that more relations than this join, each only up to rounding, are samples of a smooth
# curve, such as a spectrum. New rows would miss those relations.
_MOST_JOINED = 8
# A residual's root mean square may be this many times that of uniform rounding errors.
_RESIDUAL = 2.0
_SIGNIFICANT = 4.0  # A term is kept if it explains this many standard deviations of rounding.
_FITTED = 1.25  # Fitted weights add an error of their own, of up to a quarter of the rounding's.
_DIGITS = range(1, 16)
_SIMPLER = 2.0  # A number with fewer digits is taken if rows miss by at most this many times more.


def find_relations(inputs: Inputs, x: Floats) -> list[InputConstraint]:
    """Return independent equalities that the encoded rows `x` meet, and not by chance."""
    if len(x) < 3:
        return []
    sample = x
    if len(x) > _MOST_ROWS:
        some = np.random.default_rng(0).integers(len(x), size=_MOST_ROWS)
        sample = x[np.concatenate([some, x.argmin(axis=0), x.argmax(axis=0)])]
    sample = np.unique(sample, axis=0)
    columns = [i for i in inputs.numeric if np.ptp(sample[:, i]) > 0]
    if len(columns) < 2:
        return []
    values = sample[:, columns]
    rounding = column_errors(values)
    exact = np.minimum(_EXACT * np.abs(values).max(axis=0), MOST_ROUNDING * np.ptp(values, axis=0))
    candidates = _candidates(values, exact, np.maximum(rounding, exact))
    found = []
    for terms, weights, total, most in beyond_chance(candidates, values, rounding):
        own = [columns[i] for i in terms]
        misses = np.abs(x[:, own] @ weights - total)
        if misses.max() <= most:
            is_exact = misses.max() <= np.abs(weights) @ exact[terms]
            named = {inputs.names[i]: w for i, w in zip(own, weights.tolist(), strict=True)}
            found.append(
                InputConstraint(
                    sum=dict(sorted(named.items(), key=lambda term: term[1] < 0)),
                    min=total,
                    max=total,
                    found=True,
                    rounding=0.0 if is_exact else allowance(misses, most),
                )
            )
    return found


def _candidates(x: Floats, exact: Floats, rounding: Floats) -> list[Relation]:
    """Return the relations that hold within float64's errors, and then those within rounding.

    In that order, a small term cannot hide in the rounding of large ones.
    """
    independent = list(range(x.shape[1]))
    sure = list(_dependencies(x, exact, independent))
    rounded = [
        (terms, weights)
        for terms, weights in _dependencies(x, rounding, independent)
        if not any(set(terms) <= set(others) for others, _ in sure)
    ]
    group = np.arange(x.shape[1])
    for terms, _ in rounded:
        group[np.isin(group, group[terms])] = group[terms[0]]
    joined = Counter(group[terms[0]] for terms, _ in rounded)
    relations = [_simplified(x, *one, exact) for one in sure] + [
        _simplified(x, terms, weights, rounding)
        for terms, weights in rounded
        if joined[group[terms[0]]] <= _MOST_JOINED
    ]
    return [one for one in relations if one is not None]


def _dependencies(
    x: Floats, errors: Floats, columns: list[int]
) -> Iterator[tuple[list[int], Floats]]:
    """Yield the terms and weights of each column that the earlier `columns` explain.

    That column comes last, with the weight 1, and is removed from `columns`. This is Gram-Schmidt
    orthogonalisation, with `orthonormal = z[:, basis] @ mixing`.
    """
    spread = x.std(axis=0)
    z, noise = (x - x.mean(axis=0)) / spread, errors / spread / np.sqrt(3)
    basis, orthonormal, mixing = list[int](), z[:, :0], np.empty((0, 0))
    for j in list(columns):
        along = orthonormal.T @ z[:, j]
        along += orthonormal.T @ (z[:, j] - orthonormal @ along)  # A second pass restores digits.
        residual, slopes = z[:, j] - orthonormal @ along, mixing @ along
        expected = np.hypot(noise[j], np.linalg.norm(slopes * noise[basis]))
        if residual.std() > _RESIDUAL * expected:
            length = np.linalg.norm(residual)
            basis.append(j)
            orthonormal = np.column_stack([orthonormal, residual / length])
            mixing = np.pad(mixing, (0, 1))
            mixing[:, -1] = np.append(-slopes, 1.0) / length
            continue
        columns.remove(j)
        matters = np.abs(slopes) > _SIGNIFICANT * expected * np.linalg.norm(mixing, axis=1)
        if terms := np.array(basis, np.intp)[matters].tolist():
            slopes = np.linalg.lstsq(z[:, terms], z[:, j])[0]
            yield [*terms, j], np.append(-slopes * spread[j] / spread[terms], 1.0)


def _simplified(x: Floats, terms: list[int], weights: Floats, errors: Floats) -> Relation | None:
    """Return the relation with the fewest digits that the rows meet, if they meet one."""
    x, most = x[:, terms], float(np.abs(weights) @ errors[terms])
    noise = _EXACT * float(np.abs(weights) @ np.abs(x).max(axis=0))
    signs = np.sign(weights)
    if np.abs(weights - signs).max() < 0.5 and np.ptp(x @ signs) <= 2 * errors[terms].sum() + noise:
        weights, most = signs, float(errors[terms].sum()) + noise
    elif len(terms) <= _MOST_WEIGHTED_TERMS and np.ptp(x @ weights) <= 2 * _FITTED * most:
        most = _FITTED * most + noise
        span = min(_SIMPLER * np.ptp(x @ weights) + noise, 2 * most)
        # The smallest weight becomes 1, unless another choice saves several digits.
        pivots = sorted(weights.tolist(), key=abs)
        choices = sorted(
            itertools.product(_DIGITS, pivots), key=lambda one: one[0] + 3 * (one[1] != pivots[0])
        )
        tried = ((_to_digits(weights / pivot, digits), pivot) for digits, pivot in choices)
        fitting = ((one, pivot) for one, pivot in tried if np.ptp(x @ one) * abs(pivot) <= span)
        weights, pivot = next(fitting, (weights, 1.0))
        most, noise = most / abs(pivot), noise / abs(pivot)
    else:
        return None
    return Relation(terms, weights, _total(x @ weights, weights, most, noise), most)


def _total(sums: Floats, weights: Floats, most: float, noise: float) -> float:
    """Return the simplest number that the rows' `sums` stand for."""
    for whole in WHOLES if (weights == 1).all() else ():
        if np.abs(sums - whole).max() <= most:
            return whole
    middle = np.array([sums.min() + sums.max()]) / 2
    limit = min(_SIMPLER * np.ptp(sums) / 2 + noise, most)
    simple = (0.0, *(_to_digits(middle, digits).item() for digits in _DIGITS))
    return next((one for one in simple if np.abs(sums - one).max() <= limit), middle.item())


def _to_digits(values: Floats, digits: int) -> Floats:
    return np.array([float(f"{value:.{digits}g}") for value in values])
