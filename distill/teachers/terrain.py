"""Where a teacher's data lie in the bounds, and how fast its functions change along each input."""

from functools import cached_property

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.gp.prior import Prior
from distill.posterior.box import Box

_MOST_ANCHORS = 50_000  # More than any budget of measurement points can visit.
_LEAST_SPREAD = 1 / 50  # Of the bounds' width: data in a corner, or one row, need room around them.
_PROBED_ANCHORS = 64  # A stationary kernel gives the same at each, so a few will do.


class Terrain:
    """Of the training inputs `x`.

    Attributes:
        anchors: those inside the bounds, in random order; or if none is, the nearest points.
        spread: their standard deviation along each input; 0 for one that cannot be varied.
    """

    def __init__(self, box: Box, x: Floats, prior: Prior, rng: np.random.Generator) -> None:
        self.box, self.prior = box, prior
        x = x[rng.permutation(len(x))[:_MOST_ANCHORS]]
        inside = box.excess(NUMPY, x)[:, 0] == 0
        self.anchors = x[inside] if inside.any() else self.clipped(x)
        varying, width = list(box.varying), box.high - box.low
        self.spread = np.zeros(len(width))
        self.spread[varying] = np.maximum(self.anchors.std(axis=0), _LEAST_SPREAD * width)[varying]

    @cached_property
    def sensitivity(self) -> Floats:
        """For each input, about its `spread` over the prior's lengthscale; at most 2."""
        return np.minimum(2 * self.change(self.prior, self.spread / 2), 2.0)

    @cached_property
    def steepness(self) -> Floats:
        """For each input, about one over the prior's lengthscale, in the user's units."""
        return self.steepness_of(self.prior)

    def steepness_of(self, prior: Prior) -> Floats:
        steps = self.spread / 20
        return self.change(prior, steps) / np.where(steps > 0, steps, 1.0)

    def change(self, prior: Prior, steps: Floats) -> Floats:
        """The change in the prior's functions over a step in each input, over their std."""
        x = self.anchors[:_PROBED_ANCHORS, None]
        here = prior.scaled(NUMPY, x)
        variance = prior.variance_at(NUMPY, here)
        changes = []
        for step in np.diag(steps):
            there = prior.scaled(NUMPY, x + step)
            change = variance + prior.variance_at(NUMPY, there)
            change -= 2 * prior.covariance(NUMPY, here, there)
            changes.append(max(change.mean(), 0) / (variance.mean() or 1.0))
        return np.where(steps > 0, np.sqrt(changes), 0.0)

    def clipped(self, x: Floats) -> Floats:
        return np.clip(x, self.box.low, self.box.high)
