"""Outputs that share a kernel: one covariance, and kernel units with weights for each mean."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops, Tensor
from distill.gp.draws import Draw
from distill.gp.rows import Rows
from distill.posterior.base import At, LastLayer, Posterior, Stream
from distill.posterior.conditioned import Conditioned
from distill.posterior.mean_units import MeanUnits


class Scales(NamedTuple):
    """Output j is `shift_j + scale_j f_j`. Arrays have a column for each output."""

    shift: Floats
    scale: Floats

    def standardised(self, y: Floats) -> Floats:
        return (y - self.shift) / self.scale

    def rows(self, given: Rows) -> Rows:
        """Of `f`, from a `y` and a `noise` for each output. Where noises differ, the largest."""
        return Rows(given.x, self.standardised(given.y), (given.noise / self.scale**2).max(axis=1))

    def restored(self, mean: Tensor, variance: Tensor, xp: Ops = NUMPY) -> tuple[Tensor, Tensor]:
        shift, scale = map(xp.constant, self)
        return mean * scale + shift, variance * (scale * scale)


@dataclass(frozen=True, eq=False)
class Several(Posterior[At[Any]]):
    """Independent functions `f_j`, each with the covariance of `base` and a column of `mean`.

    Its moments are N x p. All else is asked of `each`, which are the same with one column.
    """

    base: Posterior[Any]
    mean: MeanUnits
    scales: Scales
    # Once it has observed: `base` given those rows, and what each mean missed them by.
    seen: tuple[Conditioned, Floats] | None = None

    def conditioned(self, rows: Rows) -> Self:
        """`rows` are of `f`, and merged."""
        spread = Conditioned(self.base, replace(rows, y=np.zeros(len(rows.y))))
        return replace(self, seen=(spread, rows.y - self.mean(NUMPY, rows.x)))

    @property
    def size(self) -> int:
        return self._spread.size

    @property
    def footprint(self) -> int:
        return max(self._spread.footprint, *self.mean.weights.shape)

    @property
    def hands_over(self) -> bool:
        return self.base.hands_over

    @cached_property
    def each(self) -> tuple[Self, ...]:
        return tuple(self._column([j]) for j in range(len(self.scales.scale)))

    def at(self, xp: Ops, x: Tensor, *, inside: bool = False) -> At[At[Any]]:
        at, mean = self._spread.at(xp, x, inside=inside), xp.settled(self.mean, x)
        if self.seen:
            mean = mean + at.state.units @ xp.observed(self._weights_of_the_seen, (0,))
        return At(*self.scales.restored(mean, at.variance, xp), at)

    def covariance(self, xp: Ops, a: At[At[Any]], b: At[At[Any]]) -> Tensor:
        return self._scale**2 * self._spread.covariance(xp, a.state, b.state)

    def magnitude(self, xp: Ops, at: At[At[Any]]) -> Tensor:
        return self._scale**2 * self._spread.magnitude(xp, at.state)

    def mean_alone(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Tensor:
        mean = xp.settled(self.mean, x)
        if self.seen:
            weights = self._weights_of_the_seen
            mean = mean + self.seen[0].added_to_mean(xp, x, weights, inside=inside)
        return self.scales.restored(mean, 0.0, xp)[0]

    def basis(self, xp: Ops, at: At[At[Any]]) -> Tensor:
        return self._spread.basis(xp, at.state)

    def draw(self, stream: Stream) -> Draw:
        standard, scale = self._spread.draw(stream), self._scale
        return lambda basis: scale * standard(basis)

    def features(self, xp: Ops, x: Tensor) -> Tensor:
        """The mean is the first. The others, which all outputs have, carry the variance."""
        return xp.concat([self.at(xp, x, inside=True).mean, self._spread.features(xp, x)])

    def last_layer(self) -> LastLayer:
        factor = np.pad(self._scale * self._spread.last_layer().factor, ((1, 0), (0, 0)))
        return LastLayer(np.eye(len(factor))[0], factor)

    @property
    def _spread(self) -> Posterior[Any]:
        return self.seen[0] if self.seen else self.base

    @property
    def _scale(self) -> float:
        return float(self.scales.scale.item())

    @cached_property
    def _weights_of_the_seen(self) -> Floats:
        assert self.seen
        spread, residuals = self.seen
        return spread.whitener.T @ residuals

    def _column(self, j: list[int]) -> Self:
        return replace(
            self,
            mean=replace(self.mean, weights=self.mean.weights[:, j]),
            scales=Scales(self.scales.shift[j], self.scales.scale[j]),
            seen=self.seen and (self.seen[0], self.seen[1][:, j]),
        )
