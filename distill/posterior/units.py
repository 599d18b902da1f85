"""The user's own units, where they differ from the GP's by a logarithm.

Teachers and students know only the GP's. Points, measurements and answers are converted here.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats, Ops, Tensor
from distill.data.inputs import Inputs
from distill.posterior.box import Box

# What is not positive becomes this, far outside the bounds. Float32 still holds it.
_NEARLY_ZERO, _FAR_BELOW = 1e-37, 1e-6


@dataclass(frozen=True, eq=False)
class Units:
    """`bounds` are the user's, d x 2. `logs` says of each output whether the GP has its log."""

    inputs: Inputs
    bounds: Floats
    logs: tuple[bool, ...]

    @cached_property
    def box(self) -> Box:
        """As the GP sees it."""
        return Box(self.inputs.plain(), self.inputs.logged(self.bounds.T).T)

    @cached_property
    def mask(self) -> NDArray[np.bool_]:
        return np.array(self.logs)

    def seen(self, xp: Ops, x: Tensor) -> Tensor:
        """`Inputs.logged` as a formula, which refuses nothing."""
        if not self.inputs.logs:
            return x
        log = np.isin(range(len(self.inputs)), self.inputs.logs)
        floor = np.minimum(_NEARLY_ZERO, _FAR_BELOW * np.abs(self.bounds[:, 0]))
        logged, plain = xp.constant(log), xp.constant(~log)
        return x * plain + xp.log(xp.maximum(x * logged + plain, xp.constant(floor)))

    def shown(self, z: Floats) -> Floats:
        """The user's points for the GP's. One on a bound stays on it."""
        x, box = self.inputs.unlogged(z), self.box
        return np.where((box.low <= z) & (z <= box.high), np.clip(x, *self.bounds.T), x)

    def moments(self, xp: Ops, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """From the GP's, N x p. A log output has `m = exp(mean + variance / 2)`, and
        `m^2 (exp(variance) - 1)`.
        """
        m, spread = self._log_normal(xp, mean, variance)
        plain = xp.constant(~self.mask)
        return mean * plain + m * xp.constant(self.mask), variance * plain + spread

    def gradients(
        self, xp: Ops, mean: Tensor, variance: Tensor, of_mean: Tensor, of_variance: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Of `moments`, from the GP's, N x (p d). No size of y passes through a network so."""
        each = np.arange(len(self.logs)).repeat(len(self.inputs))
        m, spread = (xp.columns(v, each.tolist()) for v in self._log_normal(xp, mean, variance))
        return (
            m * (of_mean + of_variance * xp.constant(self.mask[each] / 2)),
            2 * spread * (of_mean + of_variance) + m * m * of_variance,
        )

    def noise(self, mean: Floats, variance: Floats, own: Floats) -> Floats:
        """What a measurement adds to the user's `variance`. The GP's noise variance is `own`."""
        s = np.where(self.mask, own, 0.0)
        with np.errstate(over="ignore", invalid="ignore"):
            added = variance * np.expm1(2 * s) + mean * mean * np.exp(s) * np.expm1(s)
        return np.where(self.mask, added, own)

    def measured(self, y: Floats, noise: Floats) -> tuple[Floats, Floats]:
        """The GP's `y` and noise variance, N x p, from the user's."""
        if not any(self.logs):
            return y, noise
        positive = np.where(self.mask, y, 1.0)
        with np.errstate(divide="ignore", invalid="ignore"):
            relative = np.logaddexp(0, np.log(noise) - 2 * np.log(positive))
        return np.where(self.mask, np.log(positive), y), np.where(self.mask, relative, noise)

    def values(self, y: Floats) -> Floats:
        """The user's, from the GP's `... x p`."""
        with np.errstate(over="ignore"):
            return np.where(self.mask, np.exp(y), y)

    def _log_normal(self, xp: Ops, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """1 and 0 for the other outputs."""
        mask = xp.constant(self.mask)
        v = variance * mask
        m = xp.exp(mean * mask + 0.5 * v)
        return m, m * m * (xp.tanh(0.5 * v) * (xp.exp(v) + 1.0))  # Exact for a small v too.


def as_gaussian(mean: Floats, variance: Floats, logs: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    """The inverse of `Units.moments`."""
    m = np.where(logs, mean, 1.0).astype(np.float64)
    with np.errstate(all="ignore"):  # What has overflowed stays so.
        v = np.log1p(variance / m / m)
        return np.where(logs, np.log(m) - v / 2, mean), np.where(logs, v, variance)
