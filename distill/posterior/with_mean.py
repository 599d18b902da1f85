"""A posterior whose mean is a kernel expansion, as a GP's is. The mean costs O(m) a point."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops, Tensor
from distill.gp.draws import Draw
from distill.gp.prior import Prior
from distill.posterior.base import LastLayer, Marginals, Posterior, RandomStream

Wrapped: TypeAlias = Marginals[Marginals[Any]]  # The state is the base posterior's marginals.


@dataclass(frozen=True, eq=False)
class KernelMean:
    """The p functions `prior mean(x) + output scale * kernel(x, points) weights`.

    Attributes:
        float32: whether the kernel runs in a network's precision, which was measured to suffice.
    """

    prior: Prior
    points: Floats  # m x d
    weights: Floats  # m x p
    float32: bool = False

    def __call__(self, xp: Ops, x: Tensor) -> Tensor:
        """Return the values at `x`, N x p."""
        prior = self.prior
        z = prior.scale_inputs(xp, x)
        points = xp.constant(self._scaled_points)
        kernel = xp.by_rows(
            lambda rows: prior.kernel.cross_covariance(xp, rows, points),
            xp.to_network(z) if self.float32 else z,
            len(self.points),
        )
        total = xp.from_network(kernel @ xp.constant(self.weights))
        return prior.mean_at(xp, z) + prior.output_scaling.scale * total

    @cached_property
    def _scaled_points(self) -> Floats:
        return np.asarray(self.prior.scale_inputs(NUMPY, self.points))


@dataclass(frozen=True, eq=False)
class WithMean(Posterior[Marginals[Any]]):
    """Independent functions, one for each column of `mean`, each with the covariance of `base`.

    Attributes:
        adds_base_mean: whether the mean of `base` is added too. A network's mean corrects `mean`,
            whereas a student of outputs that share a kernel was trained for its covariance alone.
    """

    base: Posterior[Any]
    mean: KernelMean
    adds_base_mean: bool = True

    @property
    def size(self) -> int:
        return self.base.size

    @property
    def output_scale(self) -> float:
        return self.base.output_scale

    @property
    def footprint(self) -> int:
        return max(self.base.footprint, *self.mean.weights.shape)

    @property
    def has_fallback(self) -> bool:
        return self.base.has_fallback

    @cached_property
    def outputs(self) -> tuple[Posterior[Any], ...]:
        weights = self.mean.weights
        if weights.shape[1] == 1:
            return (self,)
        means = (replace(self.mean, weights=weights[:, [j]]) for j in range(weights.shape[1]))
        return tuple(replace(self, mean=mean) for mean in means)

    def marginals(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Wrapped:
        at = self.base.marginals(xp, x, inside=inside)
        mean = self.mean(xp, x)
        return Marginals(mean + at.mean if self.adds_base_mean else mean, at.variance, at)

    def covariance(self, xp: Ops, a: Wrapped, b: Wrapped) -> Tensor:
        return self.base.covariance(xp, a.state, b.state)

    def variance_scale(self, xp: Ops, at: Wrapped) -> Tensor:
        return self.base.variance_scale(xp, at.state)

    def mean_only(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Tensor:
        mean = self.mean(xp, x)
        return mean + self.base.mean_only(xp, x, inside=inside) if self.adds_base_mean else mean

    def covariance_times(
        self, xp: Ops, x: Tensor, seen: Wrapped, weights: Floats, *, inside: bool = False
    ) -> Tensor:
        return self.base.covariance_times(xp, x, seen.state, weights, inside=inside)

    def draw_basis(self, xp: Ops, at: Wrapped) -> Tensor:
        return self.base.draw_basis(xp, at.state)

    def draw(self, stream: RandomStream) -> Draw:
        return self.base.draw(stream)

    def features(self, xp: Ops, x: Tensor) -> Tensor:
        """Return the kernel mean, whose weight is certain, followed by the base's features."""
        return xp.concat([self.mean(xp, x), self.base.features(xp, x)])

    def last_layer(self) -> LastLayer:
        layer = self.base.last_layer()
        mean = layer.mean if self.adds_base_mean else np.zeros_like(layer.mean)
        return LastLayer(np.append(1.0, mean), np.pad(layer.factor, ((1, 0), (0, 0))))
