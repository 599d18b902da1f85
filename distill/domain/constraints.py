"""The conditions that a point must meet to lie in a domain.

Each constraint has the form `low <= g(x) <= high`. `Domain` tests membership through this interface
alone, so every graph and export follows a new kind.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from distill.backends.ops import Floats, Ops, Tensor


class Constraint(ABC):
    """A set of k conditions on points."""

    @abstractmethod
    def values(self, xp: Ops, x: Tensor) -> Tensor:
        """Return `g(x)`, N x k."""

    @property
    @abstractmethod
    def limits(self) -> Floats:
        """The least and the greatest allowed value of each column of `g`, 2 x k."""


@dataclass(frozen=True, eq=False)
class Bounds(Constraint):
    """Each input lies from `low` to `high`, or at most its `tolerance` beyond them."""

    low: Floats
    high: Floats
    tolerance: Floats

    def values(self, xp: Ops, x: Tensor) -> Tensor:
        return x

    @property
    def limits(self) -> Floats:
        return np.stack([self.low - self.tolerance, self.high + self.tolerance])


@dataclass(frozen=True, eq=False)
class WholeIndices(Constraint):
    """The categorical inputs at `positions` hold a level's index, which is a whole number."""

    positions: tuple[int, ...]

    def values(self, xp: Ops, x: Tensor) -> Tensor:
        indices = xp.columns(x, self.positions)
        return xp.round(indices) - indices

    @property
    def limits(self) -> Floats:
        return np.zeros((2, len(self.positions)))


@dataclass(frozen=True, eq=False)
class LinearConstraints(Constraint):
    """`low <= matrix @ x <= high` in the user's units, with an infinite limit for an open end.

    Attributes:
        matrix: k x d.
        rounding: how far the rows miss each constraint, because they were rounded.
        slack: how far a solver or float32 may miss it besides.
        reach: 2 x k values that no point near the bounds gets to. They stand for open ends in
            `limits`, since not every back end computes with infinity.
        ceiling: for points that hold logarithms, the greatest one that each input needs, and NaN
            for an input that is given as it is. Capping a logarithm keeps its exponential finite.
    """

    matrix: Floats
    low: Floats
    high: Floats
    rounding: Floats
    slack: Floats
    reach: Floats
    ceiling: Floats

    def __len__(self) -> int:
        return len(self.matrix)

    @property
    def tolerance(self) -> Floats:
        """How far a point may miss each constraint, and still count as inside."""
        return self.rounding + self.slack

    def values(self, xp: Ops, x: Tensor) -> Tensor:
        is_log = ~np.isnan(self.ceiling)
        values = x @ xp.constant((self.matrix * ~is_log).T)
        if logs := np.flatnonzero(is_log & self.matrix.any(axis=0)).tolist():
            capped = xp.minimum(xp.columns(x, logs), xp.constant(self.ceiling[logs]))
            values = values + xp.exp(capped) @ xp.constant(self.matrix[:, logs].T)
        return values

    @property
    def limits(self) -> Floats:
        limits = np.stack([self.low - self.tolerance, self.high + self.tolerance])
        return np.asarray(limits.clip(*self.reach))
