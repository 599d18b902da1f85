"""The conditions that a point must meet to lie in a domain.

Each constraint has the form `low <= g(x) <= high`. `Domain` tests membership, projects and samples
through this interface alone, so graphs, exports, students and suggestions all follow a new kind.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from distill.backends.numpy_ops import NUMPY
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

    @abstractmethod
    def project(self, x: Floats) -> Floats:
        """Return the nearest points that meet the constraint."""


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

    def project(self, x: Floats) -> Floats:
        return np.clip(x, self.low, self.high)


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

    def project(self, x: Floats) -> Floats:
        x = x.copy()
        x[..., list(self.positions)] += self.values(NUMPY, x)
        return x
