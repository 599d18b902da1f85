"""A Gaussian last layer on whitened kernel units: the form of teachers and kernel students."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops, Tensor
from distill.gp.draws import Draw
from distill.gp.prior import Prior
from distill.posterior.base import VARIANCE_FLOOR, At, LastLayer, Posterior, Stream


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
        z, units = self._units(xp, x)
        mean = self.prior.mean_at(xp, z) + units @ xp.constant(self.weights[:, None])
        variance, loadings = self._remainder(xp, z, units), None
        if self.factor.size:
            loadings = units @ xp.constant(self.factor)
            variance = variance + xp.sum_squares(loadings)
        return At(mean, variance, _State(z, units, loadings))

    def covariance(self, xp: Ops, a: At[_State], b: At[_State]) -> Tensor:
        left, right = a.state, b.state
        prior = self.prior.covariance(xp, left.scaled, right.scaled)
        result = prior - left.units @ xp.across(right.units)
        if left.loadings is None or right.loadings is None:
            return result
        return result + left.loadings @ xp.across(right.loadings)

    def magnitude(self, xp: Ops, at: At[_State]) -> Tensor:
        return self.prior.variance_at(xp, at.state.scaled)

    def mean_alone(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Tensor:
        """In O(m) a point, where `at` takes O(m^2)."""
        z, similarity = self._similarity(xp, x)
        return self.prior.mean_at(xp, z) + similarity @ xp.constant(self.unit_weights)

    def explained(
        self, xp: Ops, x: Tensor, seen: At[_State], weights: Floats, *, inside: bool = False
    ) -> Tensor:
        """The matrices meet the weights first, so that this takes O(m) too."""
        (z, similarity), (points, units, _) = xp.settled(self._similarity, x), seen.state
        whitened = units.T @ weights
        of_units = self.whitener @ (self.factor @ (self.factor.T @ whitened) - whitened)
        direct = self.prior.covariance(xp.observing, z, points) @ xp.observed(weights, (0,))
        return direct + similarity @ xp.observed(of_units, ())

    @property
    def basis_width(self) -> int:
        return sum(self.points.shape)

    def basis(self, xp: Ops, at: At[_State]) -> Tensor:
        return xp.concat([at.state.scaled, at.state.units])

    def draw(self, stream: Stream) -> Draw:
        """Matheron's rule: a prior draw, less what its values at `points` explain."""
        rng, scale, d = stream.rng(), self.prior.output_scaling.scale, self.points.shape[1]
        prior = self.prior.kernel.draw(rng)
        errors = np.sqrt(self.noise) * rng.standard_normal(self.size)
        spread = self.factor @ rng.standard_normal(self.factor.shape[1])
        weights = spread - (scale * prior(self._scaled_points) + errors) @ self.whitener
        return lambda basis: scale * prior(basis[:, :d]) + basis[:, d:] @ weights

    def features(self, xp: Ops, x: Tensor) -> Tensor:
        z, units = self._units(xp, x)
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

    def _similarity(self, xp: Ops, x: Tensor) -> tuple[Tensor, Tensor]:
        """`x` as the prior scales it, and `k(x, points)`."""
        z = self.prior.scaled(xp, x)
        return z, self.prior.covariance(xp, z, xp.constant(self._scaled_points))

    def _units(self, xp: Ops, x: Tensor) -> tuple[Tensor, Tensor]:
        z, similarity = self._similarity(xp, x)
        return z, xp.times_upper(similarity, xp.constant(self.whitener))

    def _remainder(self, xp: Ops, z: Tensor, units: Tensor) -> Tensor:
        prior = self.prior.variance_at(xp, z)
        return xp.maximum(prior - xp.sum_squares(units), VARIANCE_FLOOR * prior)
