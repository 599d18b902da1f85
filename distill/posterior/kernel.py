"""A Gaussian last layer on whitened kernel features. Exact and sparse GPs both have this form."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops, Tensor
from distill.gp.draws import Draw
from distill.gp.prior import Prior
from distill.posterior.base import VARIANCE_FLOOR, LastLayer, Marginals, Posterior, RandomStream


class _State(NamedTuple):
    scaled: Tensor
    phi: Tensor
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

    @classmethod
    def of_prior(cls, prior: Prior, point: Floats) -> Self:
        """Return the prior itself, as a posterior with one feature at `point` that is always 0."""
        zero = np.zeros((1, 1))
        return cls(prior, point, zero[0], zero, zero[0], zero[:, :0])

    @property
    def size(self) -> int:
        return len(self.points)

    def marginals(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Marginals[_State]:
        z, phi = self._whitened_features(xp, x)
        mean = self.prior.mean_at(xp, z) + phi @ xp.constant(self.weights[:, None])
        variance, loadings = self._remainder(xp, z, phi), None
        if self.factor.size:
            loadings = phi @ xp.constant(self.factor)
            variance = variance + xp.sum_squares(loadings)
        return Marginals(mean, variance, _State(z, phi, loadings))

    def covariance(self, xp: Ops, a: Marginals[_State], b: Marginals[_State]) -> Tensor:
        left, right = a.state, b.state
        prior = self.prior.covariance(xp, left.scaled, right.scaled)
        result = prior - left.phi @ xp.across(right.phi)
        if left.loadings is None or right.loadings is None:
            return result
        return result + left.loadings @ xp.across(right.loadings)

    def variance_scale(self, xp: Ops, at: Marginals[_State]) -> Tensor:
        return self.prior.variance_at(xp, at.state.scaled)

    def prior_variance(self, xp: Ops, x: Tensor) -> Tensor:
        return self.prior.variance_at(xp, self.prior.scale_inputs(xp, x))

    def mean_only(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Tensor:
        """Return the mean in O(m) a point, where `marginals` takes O(m^2)."""
        z, kernel = self._kernel_features(xp, x)
        return self.prior.mean_at(xp, z) + kernel @ xp.constant(self.representer_weights)

    def covariance_times(
        self, xp: Ops, x: Tensor, seen: Marginals[_State], weights: Floats, *, inside: bool = False
    ) -> Tensor:
        """Multiply the matrices by `weights` first, so that this too takes O(m) a point."""
        z, kernel = xp.settled(self._kernel_features, x)
        points, phi = seen.state.scaled, seen.state.phi
        whitened = phi.T @ weights
        of_kernel = self.whitener @ (self.factor @ (self.factor.T @ whitened) - whitened)
        direct = self.prior.covariance(xp.observing, z, points) @ xp.observed(weights, (0,))
        return direct + kernel @ xp.observed(of_kernel, ())

    @property
    def basis_width(self) -> int:
        """The number of columns of `draw_basis`."""
        return sum(self.points.shape)

    def draw_basis(self, xp: Ops, at: Marginals[_State]) -> Tensor:
        return xp.concat([at.state.scaled, at.state.phi])

    def draw(self, stream: RandomStream) -> Draw:
        """Apply Matheron's rule: draw from the prior, and correct it by its values at `points`."""
        rng = stream.rng()
        scale, d = self.prior.output_scaling.scale, self.points.shape[1]
        prior = self.prior.kernel.draw(rng)
        errors = np.sqrt(self.noise) * rng.standard_normal(self.size)
        spread = self.factor @ rng.standard_normal(self.factor.shape[1])
        weights = spread - (scale * prior(self._scaled_points) + errors) @ self.whitener
        return lambda basis: scale * prior(basis[:, :d]) + basis[:, d:] @ weights

    def features(self, xp: Ops, x: Tensor) -> Tensor:
        z, phi = self._whitened_features(xp, x)
        return xp.concat([phi, self.prior.mean_at(xp, z), xp.sqrt(self._remainder(xp, z, phi))])

    def last_layer(self) -> LastLayer:
        layer = LastLayer(self.weights, self.factor)
        return layer.with_feature(mean=1, std=0).with_feature(mean=0, std=1)

    @cached_property
    def _scaled_points(self) -> Floats:
        return np.asarray(self.prior.scale_inputs(NUMPY, self.points))

    @cached_property
    def representer_weights(self) -> Floats:
        """The m x 1 weights of `k(x, points)` in the mean, which are usually called alpha."""
        return self.whitener @ self.weights[:, None]

    def _kernel_features(self, xp: Ops, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the scaled points, and `k(x, points)`."""
        z = self.prior.scale_inputs(xp, x)
        return z, self.prior.covariance(xp, z, xp.constant(self._scaled_points))

    def _whitened_features(self, xp: Ops, x: Tensor) -> tuple[Tensor, Tensor]:
        z, kernel = self._kernel_features(xp, x)
        return z, xp.times_upper(kernel, xp.constant(self.whitener))

    def _remainder(self, xp: Ops, z: Tensor, phi: Tensor) -> Tensor:
        """Return the prior variance that the features leave unexplained."""
        prior = self.prior.variance_at(xp, z)
        return xp.maximum(prior - xp.sum_squares(phi), VARIANCE_FLOOR * prior)
