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

    def excess(self, xp: Ops, x: Tensor) -> Tensor:
        """The squared distance to the bounds in margins, N x 1: 0 exactly when inside.

        An index that is no level's lies outside.
        """
        nearest = x
        if self.inputs.categorical:
            is_level = xp.constant(np.array(self.inputs.level_counts) > 0)
            nearest = x + is_level * (xp.round(x) - x)
        nearest = xp.minimum(xp.maximum(nearest, xp.constant(self.low)), xp.constant(self.high))
        return xp.sum_squares((x - nearest) / xp.constant(self.margin))

    def within_margin(self, xp: Ops, x: Tensor) -> Tensor:
        low, high = xp.constant(self.low - self.margin), xp.constant(self.high + self.margin)
        return xp.minimum(xp.maximum(x, low), high)
