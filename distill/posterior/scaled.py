"""A posterior over standardised functions, with each output's own level and scale restored."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops, Tensor
from distill.gp.draws import Draw
from distill.gp.prior import OutputScaling
from distill.gp.rows import Rows
from distill.posterior.base import LastLayer, Marginals, Posterior, RandomStream
from distill.posterior.with_mean import Wrapped


class Scales(NamedTuple):
    """Output j is `shift[j] + scale[j] f_j`, where `f_j` is standardised."""

    shift: Floats
    scale: Floats

    @classmethod
    def of(cls, y: Floats) -> Self:
        """Return the level and the spread of each column of `y`."""
        scalings = [OutputScaling.of(column) for column in y.T]
        shift = np.array([scaling.shift for scaling in scalings])
        return cls(shift, np.array([scaling.scale for scaling in scalings]))

    def standardise(self, y: Floats) -> Floats:
        return (y - self.shift) / self.scale

    def standardise_rows(self, rows: Rows) -> Rows:
        """Standardise rows whose `y` and `noise` are n x p.

        The outputs share one factorisation, so each row gets the largest of its relative noises.
        """
        return Rows(rows.x, self.standardise(rows.y), (rows.noise / self.scale**2).max(axis=1))

    def unstandardise(
        self, mean: Tensor, variance: Tensor, xp: Ops = NUMPY
    ) -> tuple[Tensor, Tensor]:
        shift, scale = xp.constant(self.shift), xp.constant(self.scale)
        return mean * scale + shift, variance * (scale * scale)


@dataclass(frozen=True, eq=False)
class Scaled(Posterior[Marginals[Any]]):
    """The functions `shift_j + scale_j f_j`, where `base` is the posterior of all `f_j`."""

    base: Posterior[Any]
    scales: Scales

    @property
    def size(self) -> int:
        return self.base.size

    @property
    def footprint(self) -> int:
        return self.base.footprint

    @property
    def has_fallback(self) -> bool:
        return self.base.has_fallback

    @cached_property
    def outputs(self) -> tuple[Posterior[Any], ...]:
        shift, scale = self.scales
        return tuple(
            Scaled(base, Scales(shift[[j]], scale[[j]])) for j, base in enumerate(self.base.outputs)
        )

    def marginals(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Wrapped:
        at = self.base.marginals(xp, x, inside=inside)
        mean, variance = self.scales.unstandardise(at.mean, at.variance, xp)
        return Marginals(mean, variance, at)

    def values(self, x: Floats) -> tuple[Floats, Floats]:
        return self.scales.unstandardise(*self.base.values(x))

    def covariance(self, xp: Ops, a: Wrapped, b: Wrapped) -> Tensor:
        return self._scale**2 * self.base.covariance(xp, a.state, b.state)

    def variance_scale(self, xp: Ops, at: Wrapped) -> Tensor:
        return self._scale**2 * self.base.variance_scale(xp, at.state)

    def mean_only(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Tensor:
        return self.scales.unstandardise(self.base.mean_only(xp, x, inside=inside), 0.0, xp)[0]

    def draw_basis(self, xp: Ops, at: Wrapped) -> Tensor:
        return self.base.draw_basis(xp, at.state)

    def draw(self, stream: RandomStream) -> Draw:
        standardised, scale = self.base.draw(stream), self._scale
        return lambda basis: scale * standardised(basis)

    def features(self, xp: Ops, x: Tensor) -> Tensor:
        """Return a constant feature, which carries the shift, followed by the base's features."""
        return xp.concat([xp.fill(x, 1.0), self.base.features(xp, x)])

    def last_layer(self) -> LastLayer:
        layer = self.base.last_layer()
        mean = np.append(self.scales.shift, self._scale * layer.mean)
        return LastLayer(mean, np.pad(self._scale * layer.factor, ((1, 0), (0, 0))))

    @property
    def _scale(self) -> float:
        """The scale of a posterior that has one output."""
        return float(self.scales.scale.item())
