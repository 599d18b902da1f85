"""A mean that is a weighted sum of kernel units, as a GP's is. It costs O(m) a point."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops, Tensor
from distill.gp.draws import Draw
from distill.gp.prior import Prior
from distill.posterior.base import At, LastLayer, Posterior, Stream


@dataclass(frozen=True, eq=False)
class MeanUnits:
    """`prior mean(x) + output scale * kernel(x, points) weights`.

    With `single`, the units run in a network's precision, which was measured to be enough.
    """

    prior: Prior
    points: Floats  # m x d
    weights: Floats  # m x p
    single: bool = False

    def __call__(self, xp: Ops, x: Tensor) -> Tensor:
        """N x p."""
        prior, z = self.prior, self.prior.scaled(xp, x)
        points, m = xp.constant(self._scaled_points), len(self.points)
        rounded = xp.to_network(z) if self.single else z
        units = xp.by_rows(lambda rows: prior.kernel.between(xp, rows, points), rounded, m)
        total = xp.from_network(units @ xp.constant(self.weights))
        return prior.mean_at(xp, z) + prior.output_scaling.scale * total

    @cached_property
    def _scaled_points(self) -> Floats:
        return np.asarray(self.prior.scaled(NUMPY, self.points))


@dataclass(frozen=True, eq=False)
class Shifted(Posterior[At[Any]]):
    """`base`, with `mean` added to its own everywhere."""

    base: Posterior[Any]
    mean: MeanUnits

    @property
    def size(self) -> int:
        return self.base.size

    @property
    def unit(self) -> float:
        return self.base.unit

    @property
    def footprint(self) -> int:
        return max(self.base.footprint, len(self.mean.points))

    @property
    def hands_over(self) -> bool:
        return self.base.hands_over

    def at(self, xp: Ops, x: Tensor, *, inside: bool = False) -> At[At[Any]]:
        at = self.base.at(xp, x, inside=inside)
        return At(self.mean(xp, x) + at.mean, at.variance, at)

    def covariance(self, xp: Ops, a: At[At[Any]], b: At[At[Any]]) -> Tensor:
        return self.base.covariance(xp, a.state, b.state)

    def magnitude(self, xp: Ops, at: At[At[Any]]) -> Tensor:
        return self.base.magnitude(xp, at.state)

    def mean_alone(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Tensor:
        return self.mean(xp, x) + self.base.mean_alone(xp, x, inside=inside)

    def explained(
        self, xp: Ops, x: Tensor, seen: At[At[Any]], weights: Floats, *, inside: bool = False
    ) -> Tensor:
        return self.base.explained(xp, x, seen.state, weights, inside=inside)

    def basis(self, xp: Ops, at: At[At[Any]]) -> Tensor:
        return self.base.basis(xp, at.state)

    def draw(self, stream: Stream) -> Draw:
        return self.base.draw(stream)

    def features(self, xp: Ops, x: Tensor) -> Tensor:
        """The units' weights are certain, so their sum is one feature: the first."""
        return xp.concat([self.mean(xp, x), self.base.features(xp, x)])

    def last_layer(self) -> LastLayer:
        layer = self.base.last_layer()
        return LastLayer(np.append(1.0, layer.mean), np.pad(layer.factor, ((1, 0), (0, 0))))
