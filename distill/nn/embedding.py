"""Encodes a point as a network's input. This runs in float64, so no offset costs precision."""

import math

import numpy as np

from distill.backends.ops import Ops, Tensor
from distill.data.inputs import Inputs
from distill.records import Record


class Embedding(Record):
    """Scaled numeric inputs, a sine and a cosine for each period, and one-hot levels.

    `shift` and `factor` have a value for every input. A factor of 0 hides a categorical or fixed
    input from the scaled part.
    """

    shift: tuple[float, ...]
    factor: tuple[float, ...]
    periods: tuple[tuple[int, float], ...] = ()  # (input, period)
    levels: tuple[tuple[int, int], ...] = ()  # (input, number of levels)

    @property
    def width(self) -> int:
        return len(self.shift) + 2 * len(self.periods) + sum(count for _, count in self.levels)

    def fits(self, inputs: Inputs) -> bool:
        return (
            len(self.shift) == len(self.factor) == len(inputs)
            and all(i in inputs.numeric and period > 0 for i, period in self.periods)
            and self.levels == tuple((i, inputs.level_counts[i]) for i in inputs.categorical)
        )

    def __call__(self, xp: Ops, x: Tensor) -> Tensor:
        centred = x - xp.constant(self.shift)
        parts = [centred * xp.constant(self.factor)]
        if self.periods:
            inputs, periods = zip(*self.periods, strict=True)
            angle = xp.columns(centred, inputs) * xp.constant(2 * math.pi / np.array(periods))
            parts.append(xp.sin(xp.concat([angle, angle + math.pi / 2])))
        for position, count in self.levels:
            parts.append(xp.equal(xp.columns(x, [position]), xp.constant(np.arange(count))))
        return xp.concat(parts) if len(parts) > 1 else parts[0]
