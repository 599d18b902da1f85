"""A Gaussian last layer on whitened kernel units: the form of teachers and kernel students."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops, Tensor
from distill.gp.prior import Prior
from distill.posterior.base import VARIANCE_FLOOR, At, LastLayer, Posterior, Streams


class _State(NamedTuple):
    scaled: Tensor
    units: Tensor
    loadings: Tensor | None


@dataclass(frozen=True, eq=False)
class KernelPosterior(Posterior[_State]):
    """With `phi(x) = k(x, points) whitener`:

        mean(x)    = prior mean(x) + phi(x) . weights
        cov(x, x') = k(x, x') - phi(x) . phi(x') + (phi(x) factor) . (phi(x') factor)

    `whitener whitener' = (k(points, points) + diag(noise))^-1`. An exact GP has its training
    inputs as `points` and a `factor` without columns.
    """

    prior: Prior
    points: Floats  # m x d
    noise: Floats  # m
    whitener: Floats  # m x m, upper triangular
    weights: Floats  # m
    factor: Floats  # m x K

    @property
    def size(self) -> int:
        return len(self.points)

    def at(self, xp: Ops, x: Tensor, *, inside: bool = False) -> At[_State]:
        z = self.prior.scaled(xp, x)
        units = self._units(xp, z)
        mean = self.prior.mean_at(xp, z) + units @ xp.constant(self.weights[:, None])
        variance, loadings = self._remainder(xp, z, units), None
        if self.factor.size:
            loadings = units @ xp.constant(self.factor)
            variance = variance + xp.sum_squares(loadings)
        return At(mean, variance, _State(z, units, loadings))

    def covariance(self, xp: Ops, a: At[_State], b: At[_State]) -> Tensor:
        left, right = a.state, b.state
        result = self.prior.covariance(xp, left.scaled, right.scaled) - left.units @ right.units.mT
        if left.loadings is None or right.loadings is None:
            return result
        return result + left.loadings @ right.loadings.mT

    def magnitude(self, xp: Ops, at: At[_State]) -> Tensor:
        return self.prior.variance_at(xp, at.state.scaled)

    def mean_alone(self, xp: Ops, x: Tensor) -> Tensor:
        """N x 1, in O(m) a point where `at` takes O(m^2)."""
        z = self.prior.scaled(xp, x)
        similarity = self.prior.covariance(xp, z, xp.constant(self._scaled_points))
        return self.prior.mean_at(xp, z) + similarity @ xp.constant(self.unit_weights)

    def deviations(self, x: Floats, streams: Streams) -> Floats:
        """Matheron's rule: a prior draw, less what its values at `points` explain."""
        z = self.prior.scaled(NUMPY, x)
        everywhere = np.concatenate([self._scaled_points, z])
        draws = np.empty((streams.count, len(x)))
        weights = np.empty((streams.count, self.size))
        for i, rng in enumerate(streams):
            draw = self.prior.output_scaling.scale * self.prior.kernel.draw(everywhere, rng)
            measured = draw[: self.size] + np.sqrt(self.noise) * rng.standard_normal(self.size)
            spread = self.factor @ rng.standard_normal(self.factor.shape[1])
            draws[i], weights[i] = draw[self.size :], spread - measured @ self.whitener
        for rows in self.blocks(len(x)):
            draws[:, rows] += weights @ self._units(NUMPY, z[rows]).T
        return draws

    def features(self, xp: Ops, x: Tensor) -> Tensor:
        z = self.prior.scaled(xp, x)
        units = self._units(xp, z)
        return xp.concat([units, self.prior.mean_at(xp, z), xp.sqrt(self._remainder(xp, z, units))])

    def last_layer(self) -> LastLayer:
        layer = LastLayer(self.weights, self.factor)
        return layer.with_feature(mean=1, std=0).with_feature(mean=0, std=1)

    @cached_property
    def _scaled_points(self) -> Floats:
        return np.asarray(self.prior.scaled(NUMPY, self.points))

    @cached_property
    def unit_weights(self) -> Floats:
        """m x 1: those of `k(x, points)` in the mean."""
        return self.whitener @ self.weights[:, None]

    def _units(self, xp: Ops, z: Tensor) -> Tensor:
        similarity = self.prior.covariance(xp, z, xp.constant(self._scaled_points))
        return xp.times_upper(similarity, xp.constant(self.whitener))

    def _remainder(self, xp: Ops, z: Tensor, units: Tensor) -> Tensor:
        prior = self.prior.variance_at(xp, z)
        return xp.maximum(prior - xp.sum_squares(units), VARIANCE_FLOOR * prior)
