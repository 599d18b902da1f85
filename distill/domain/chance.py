"""Says which linear relations are too well borne out to be accidents of a small table.

The evidence for a relation is its distinct settings, less the numbers that were fitted to them. Two
inputs that were changed together once lie on a line, however many rows repeat those two settings.
The exceptions are the two forms that designs have on purpose: shares of a whole, and a factor that
is given both coded and in its unit. For these, every distinct row counts.
"""

import math
from typing import NamedTuple

import numpy as np

from distill.backends.ops import Floats

WHOLES = (1.0, 100.0)  # Shares add up to one of these.

# A relation is believed if a table of independent inputs would show at most this many like it.
_BY_CHANCE = 2e-3
_SHUFFLED_ROWS = 4_096  # This many settle a probability of meeting a relation that is not small.


class Relation(NamedTuple):
    """`x[:, terms] @ weights = total`, which rounding lets a row miss by up to `most`."""

    terms: list[int]
    weights: Floats
    total: float
    most: float


def beyond_chance(candidates: list[Relation], x: Floats, rounding: Floats) -> list[Relation]:
    """Select among the relations of the distinct rows `x`, which have this `rounding`."""
    is_coded = (x == -1).any(axis=0) & (x == 1).any(axis=0)
    codings = [one for one in candidates if sorted(is_coded[one.terms]) == [False, True]]
    believed = _likely_codings(codings, x, int(is_coded.sum()))
    return [
        one
        for one in candidates
        if one.terms in believed or _log_expected(one, x, rounding) <= math.log(_BY_CHANCE)
    ]


def _log_expected(relation: Relation, x: Floats, rounding: Floats) -> float:
    """Return the logarithm of the number of such relations that independent inputs would show."""
    terms, weights, total, _ = relation
    own = x[:, terms]
    if (weights == 1).all() and total in WHOLES and own.min() >= 0:
        fitted = 0
    else:
        own, fitted = np.unique(own, axis=0), 1 if (weights == 1).all() else len(terms)
    if len(own) <= fitted:
        return math.inf
    # A row meets it by chance as often as rows of shuffled columns do, or Gaussian ones if more.
    window = float(np.abs(weights) @ rounding[terms])
    rng = np.random.default_rng(0)
    shuffled = sum(
        w * rng.choice(one, _SHUFFLED_ROWS) for w, one in zip(weights, own.T, strict=True)
    )
    gaussian = 2 * window / (math.sqrt(2 * math.pi) * np.linalg.norm(weights * own.std(axis=0)))
    hit = min(max(float(np.mean(np.abs(shuffled - total) <= window)), gaussian, 1e-300), 1.0)
    # The fit may favour any of the rows, which the root of their combinations allows for.
    log_chance = (len(own) - fitted) * math.log(hit) + _log_choose(len(own), fitted) / 2
    if len(terms) == 2:
        log_chance = max(log_chance, _log_same_order(own[:, 0]))
    return log_chance + _log_choose(x.shape[1], len(terms))


def _likely_codings(codings: list[Relation], x: Floats, coded: int) -> list[list[int]]:
    """Return the pairs of a coded column and its twin, as far as they are unlikely together.

    One such pair in a factorial of eight runs could be an accident, and three could not.
    """
    chances = sorted((_log_same_order(x[:, one.terms[0]]), one.terms) for one in codings)
    plain = x.shape[1] - coded
    for count in range(min(len(chances), plain), 0, -1):
        pairings = _log_choose(plain, count) + math.lgamma(max(coded, count) + 1)
        pairings -= math.lgamma(max(coded - count, 0) + 1)
        if pairings + count * chances[count - 1][0] <= math.log(_BY_CHANCE):
            return [terms for _, terms in chances[:count]]
    return []


def _log_same_order(column: Floats) -> float:
    """Return the log probability that a shuffle of this column rises or falls with the column."""
    counts = np.unique(column, return_counts=True)[1]
    return math.log(2) + sum(map(math.lgamma, counts + 1)) - math.lgamma(len(column) + 1)


def _log_choose(n: int, k: int) -> float:
    return math.log(math.comb(n, k))
