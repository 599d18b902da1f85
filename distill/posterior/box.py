"""The bounds, and how far outside them a point lies."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distill.backends.ops import Floats, Ops, Tensor
from distill.data.inputs import Inputs

MARGIN = 0.05  # Of the bounds' width: the band outside them in which a network hands over.
_MARGIN_OF_A_FIXED_INPUT = 1e-6  # Of its value: it has no width, and any real change is outside.

# A point is inside up to a solver's slack, or a bound's rounding to float32 if that is more.
_TOLERANCE = 1e-6  # Of the width.
_FLOAT32 = float(np.finfo(np.float32).eps)  # Of the larger bound's size.
_MOST_TOLERANCE = 1e-3  # Of the width: far from 0, float32 cannot resolve narrow bounds at all.
_FLOAT64 = 4 * float(np.finfo(np.float64).eps)  # Of that size, however narrow they are.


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

    @cached_property
    def tolerance(self) -> Floats:
        """How far outside its bounds each input still counts as inside. An index must be exact."""
        width, size = self.high - self.low, np.abs(self.bounds).max(axis=1)
        rounding = _FLOAT32 * np.where(size > 0, size, 1.0)
        varying = np.clip(rounding, _TOLERANCE * width, _MOST_TOLERANCE * width)
        tolerance = np.maximum(np.where(width > 0, varying, rounding), _FLOAT64 * size)
        tolerance[list(self.inputs.categorical)] = 0.0
        return np.asarray(tolerance)

    def uniform(self, count: int, rng: np.random.Generator) -> Floats:
        x = rng.uniform(self.low, self.high, (count, len(self.inputs)))
        for i in self.inputs.categorical:
            x[:, i] = rng.integers(self.inputs.level_counts[i], size=count)
        return x

    def offset(self, xp: Ops, x: Tensor, *, tolerant: bool = True) -> Tensor:
        """`x` less the nearest point that is inside. An index that is no level's lies outside."""
        slack = self.tolerance * tolerant
        low, high = xp.constant(self.low - slack), xp.constant(self.high + slack)
        is_level = xp.constant(np.array(self.inputs.level_counts) > 0)
        nearest = x + is_level * (xp.round(x) - x) if self.inputs.categorical else x
        return x - xp.minimum(xp.maximum(nearest, low), high)

    def excess(self, xp: Ops, x: Tensor) -> Tensor:
        """The squared distance to the bounds in margins, N x 1: 0 exactly when inside.

        It rises from 0 at the tolerance, without a jump, to the true distance at twice that.
        """
        margin = xp.constant(self.margin)
        true, beyond = self.offset(xp, x, tolerant=False) / margin, self.offset(xp, x) / margin
        squares = xp.minimum(true * true, 4 * beyond * beyond)
        return squares @ xp.constant(np.ones((len(self.inputs), 1)))

    def within_margin(self, xp: Ops, x: Tensor) -> Tensor:
        low, high = xp.constant(self.low - self.margin), xp.constant(self.high + self.margin)
        return xp.minimum(xp.maximum(x, low), high)
