"""Where a teacher's data lie in the domain, and how fast its functions change along each input."""

from functools import cached_property

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.domain.domain import Domain
from distill.gp.prior import Prior

_MOST_INPUTS = 50_000  # No budget of measurement points could visit more training inputs than this.
# The spread is at least this share of the bounds' width, since data in a corner, or a single row,
# need room around them.
_LEAST_SPREAD = 1 / 50
# Lengthscales are measured at this many points. A stationary kernel has the same at each.
_PROBES = 64


class InputGeometry:
    """The layout of the training inputs `x`.

    Attributes:
        training_inputs: those inside the domain, shuffled. If none is, it has their projections.
        spread: their standard deviation along each input, or 0 for an input that cannot vary.
    """

    def __init__(self, domain: Domain, x: Floats, prior: Prior, rng: np.random.Generator) -> None:
        self.domain, self.prior = domain, prior
        x = x[rng.permutation(len(x))[:_MOST_INPUTS]]
        inside = domain.contains(x)
        self.training_inputs = x[inside] if inside.any() else domain.project(x)
        varying, width = list(domain.varying), domain.high - domain.low
        self.spread = np.zeros(len(width))
        self.spread[varying] = np.maximum(self.training_inputs.std(axis=0), _LEAST_SPREAD * width)[
            varying
        ]

    @cached_property
    def sensitivity(self) -> Floats:
        """Each input's `spread` over the prior's lengthscale, roughly, and at most 2."""
        return np.minimum(2 * self.change(self.prior, self.spread / 2), 2.0)

    @cached_property
    def inverse_lengthscales(self) -> Floats:
        """Each input's inverse lengthscale, measured from the prior so that any kernel has one."""
        return self.inverse_lengthscales_of(self.prior)

    def inverse_lengthscales_of(self, prior: Prior) -> Floats:
        steps = self.spread / 20
        return self.change(prior, steps) / np.where(steps > 0, steps, 1.0)

    def change(self, prior: Prior, steps: Floats) -> Floats:
        """Return the std of a prior draw's change over a step in each input, in prior stds."""
        x = self.training_inputs[:_PROBES, None]
        here = prior.scale_inputs(NUMPY, x)
        variance = prior.variance_at(NUMPY, here)
        changes = []
        for step in np.diag(steps):
            there = prior.scale_inputs(NUMPY, x + step)
            change = variance + prior.variance_at(NUMPY, there)
            change -= 2 * prior.covariance(NUMPY, here, there)
            changes.append(max(change.mean(), 0) / (variance.mean() or 1.0))
        return np.where(steps > 0, np.sqrt(changes), 0.0)
