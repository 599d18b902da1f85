"""A trained layer of radial basis functions, which tells a network how near the data are.

A GP's variance dips at every training input. Dense layers spend most of their capacity on those
dips and still miss them. With these features, a dip is a smooth function of one input.
"""

from typing import NamedTuple

import numpy as np

from distill.backends.ops import Floats, Ops, Tensor

# A squared distance in float32 errs by about 1e-7 of the centre's squared norm. Adding this share
# of that norm keeps it positive.
_SOFTNESS_OF_ROUNDING = 2e-3


class LearnedRadialFeatures(NamedTuple):
    """With `a = u * metric`, the M basis functions are

        q_j = (softness_j + sum_i stretch_ji (a_i - centre_ji)^2)^-2

    The features are `log(q mix)` for each of C mixtures, and the offset of `a` from the first
    mixture's mean centre. Positive quantities are stored as logarithms, which training may move
    freely.
    """

    metric: Floats  # e
    centres: Floats  # M x e
    log_stretch: Tensor  # M x e
    log_softness: Tensor  # M x 1
    log_mix: Tensor  # M x C

    @property
    def width(self) -> int:
        return len(self.metric) + int(self.log_mix.shape[1])

    def __call__(self, xp: Ops, u: Tensor) -> list[Tensor]:
        centres, ones = xp.constant(self.centres), xp.constant(np.ones((len(self.metric), 1)))
        # The factors 2 and 3 raise these parameters' learning rate above a dense layer's.
        stretch = xp.exp(2 * xp.constant(self.log_stretch))
        softness = xp.exp(3 * xp.constant(self.log_softness))
        mix = xp.exp(xp.constant(self.log_mix))
        norms = (stretch * centres * centres) @ ones
        weight = xp.concat([stretch, -2 * stretch * centres]).mT
        bias = (softness + (1 + _SOFTNESS_OF_ROUNDING) * norms)[:, 0]

        a = u * xp.constant(self.metric)
        radial = xp.inverse_square(xp.affine(xp.concat([a * a, a]), weight, bias))
        sums = radial @ xp.concat([mix, mix[:, :1] * centres])
        count = mix.shape[1]
        centre = xp.columns(sums, range(count, self.width)) / xp.columns(sums, [0])
        return [xp.log(xp.columns(sums, range(count))), a - centre]
