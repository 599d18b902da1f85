"""The bounds, and how far outside them a point lies."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distill.data.inputs import Inputs
from distill.ops import Floats, Ops, Tensor

MARGIN = 0.05  # Of the bounds' width: the band outside them in which a network hands over.
_MARGIN_OF_A_FIXED_INPUT = 1e-6


@dataclass(frozen=True, eq=False)
class Box:
    inputs: Inputs
    bounds: Floats  # d x 2

    @property
    def low(self) -> Floats:
        return self.bounds[:, 0]

    @property
    def high(self) -> Floats:
        return self.bounds[:, 1]

    @cached_property
    def varying(self) -> tuple[int, ...]:
        """The numeric inputs that the bounds do not hold fixed."""
        return tuple(i for i in self.inputs.numeric if self.high[i] > self.low[i])

    @cached_property
    def margin(self) -> Floats:
        margin = _MARGIN_OF_A_FIXED_INPUT * np.where(self.low == 0, 1.0, np.abs(self.low))
        varying = list(self.varying)
        margin[varying] = MARGIN * (self.high - self.low)[varying]
        return margin

    def offset(self, xp: Ops, x: Tensor, *, transposed: bool = False) -> Tensor:
        """`x` less the nearest point in the bounds. An index that is no level's lies outside."""
        low, high, is_level = (
            xp.constant(values[:, None] if transposed else values)
            for values in (self.low, self.high, np.array(self.inputs.level_counts) > 0)
        )
        nearest = x + is_level * (xp.round(x) - x) if self.inputs.categorical else x
        return x - xp.minimum(xp.maximum(nearest, low), high)

    def excess(self, xp: Ops, x: Tensor) -> Tensor:
        """The squared distance to the bounds in margins, N x 1: 0 exactly when inside."""
        return xp.sum_squares(self.offset(xp, x) / xp.constant(self.margin))

    def within_margin(self, xp: Ops, x: Tensor) -> Tensor:
        low, high = xp.constant(self.low - self.margin), xp.constant(self.high + self.margin)
        return xp.minimum(xp.maximum(x, low), high)
