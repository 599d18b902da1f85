"""A posterior that is conditioned on more observations, with its hyperparameters unchanged."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops, Tensor
from distill.gp.draws import Draw
from distill.gp.rows import Rows
from distill.posterior.base import VARIANCE_FLOOR, LastLayer, Marginals, Posterior, RandomStream
from distill.posterior.whitening import whiten


class _State(NamedTuple):
    before: Marginals[Any]
    whitened: Tensor  # This is u(x), N x k.


class _Whitening(NamedTuple):
    whitener: Floats  # This is W, k x k.
    noise: Floats  # These are the rows' variances, with any jitter.


@dataclass(frozen=True, eq=False)
class Conditioned(Posterior[_State]):
    """With `c` the covariance of `base`, `W W' = (c(X, X) + noise)^-1` and `u(x) = c(x, X) W`:

        mean(x)    = base mean(x) + u(x) W'(y - base mean(X))
        cov(x, x') = c(x, x') - u(x) . u(x')

    The update is made in function space. An update of the last layer's weights would leave the
    remainder's variance as it was, even at an observed point.

    Attributes:
        rows: the k observations `X`, `y` and `noise`. `y` has a column for each output of `base`.
        shared_whitening: `W`, if another output with the same covariance has already computed it.
    """

    base: Posterior[Any]
    rows: Rows
    shared_whitening: _Whitening | None = None

    @property
    def size(self) -> int:
        return self.base.size + len(self.rows.y)

    @property
    def output_scale(self) -> float:
        return self.base.output_scale

    @property
    def footprint(self) -> int:
        return self.base.footprint + len(self.rows.y)

    @property
    def has_fallback(self) -> bool:
        return self.base.has_fallback

    @cached_property
    def outputs(self) -> tuple[Posterior[Any], ...]:
        if self.rows.y.ndim == 1:
            return (self,)
        pairs = zip(self.base.outputs, self.rows.y.T, strict=True)
        return tuple(
            Conditioned(base, replace(self.rows, y=y), self._whitening) for base, y in pairs
        )

    def marginals(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Marginals[_State]:
        before = xp.settled(self.base.marginals, x, inside=inside)
        covariance = self.base.covariance(xp.observing, before, self._at_rows_in(xp))
        whitened = xp.times_upper(covariance, xp.observed(self._whitening.whitener, (0, 1)))
        mean = before.mean + whitened @ xp.observed(self._whitened_residuals, (0,))
        variance = before.variance - xp.sum_squares(whitened)
        floor = VARIANCE_FLOOR * self.base.variance_scale(xp, before)
        return Marginals(mean, xp.maximum(variance, floor), _State(before, whitened))

    def covariance(self, xp: Ops, a: Marginals[_State], b: Marginals[_State]) -> Tensor:
        before = self.base.covariance(xp, a.state.before, b.state.before)
        return before - a.state.whitened @ b.state.whitened.mT

    def variance_scale(self, xp: Ops, at: Marginals[_State]) -> Tensor:
        return self.base.variance_scale(xp, at.state.before)

    def mean_only(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Tensor:
        before = xp.settled(self.base.mean_only, x, inside=inside)
        alpha = self._whitening.whitener @ self._whitened_residuals
        at_rows = self._at_rows_in(xp)
        return before + self.base.covariance_times(xp, x, at_rows, alpha, inside=inside)

    def draw_basis(self, xp: Ops, at: Marginals[_State]) -> Tensor:
        return xp.concat([self.base.draw_basis(xp, at.state.before), at.state.whitened])

    def draw(self, stream: RandomStream) -> Draw:
        """Apply Matheron's rule: draw from `base`, and subtract what its noisy values explain."""
        base = self.base.draw(stream.branch(0))
        k, split = self._basis_at_rows.shape
        errors = np.sqrt(self._whitening.noise) * stream.branch(1).rng().standard_normal(k)
        correction = (base(self._basis_at_rows) + errors) @ self._whitening.whitener
        return lambda basis: base(basis[:, :split]) - basis[:, split : split + k] @ correction

    def features(self, xp: Ops, x: Tensor) -> Tensor:
        """Return the base's features, what the rows add to the mean, and a new remainder."""
        factor = self._weight_covariance_root
        kept = xp.columns(self.base.features(xp, x), range(len(factor)))
        at = self.marginals(xp, x, inside=True)
        remainder = at.variance - xp.sum_squares(kept @ xp.constant(factor))
        return xp.concat([kept, at.mean - at.state.before.mean, xp.sqrt(xp.maximum(remainder, 0))])

    def last_layer(self) -> LastLayer:
        layer = LastLayer(self.base.last_layer().mean[:-1], self._weight_covariance_root)
        return layer.with_feature(mean=1, std=0).with_feature(mean=0, std=1)

    def _at_rows_in(self, xp: Ops) -> Marginals[Any]:
        """Return the base's marginals at the rows, as arrays that `xp` can compute with."""
        points = xp.constant(self.rows.x)
        if isinstance(points, np.ndarray):  # NumPy and the tracer share these, and torch does not.
            return self._at_rows
        at: Marginals[Any] = xp.once(self, lambda: self.base.marginals(xp, points))
        return at

    @cached_property
    def _at_rows(self) -> Marginals[Any]:
        return self.base.marginals(NUMPY, self.rows.x)

    @cached_property
    def _basis_at_rows(self) -> Floats:
        return np.asarray(self.base.draw_basis(NUMPY, self._at_rows))

    @cached_property
    def _whitening(self) -> _Whitening:
        if self.shared_whitening:
            return self.shared_whitening
        at = self._at_rows
        scale = self.base.variance_scale(NUMPY, at)[:, 0]
        whitener, noise = whiten(
            lambda: self.base.covariance(NUMPY, at, at), self.rows.noise, scale
        )
        return _Whitening(whitener, noise)

    @cached_property
    def _whitened_residuals(self) -> Floats:
        """The whitened residuals `W'(y - base mean(X))`, k x p."""
        residuals = self.rows.y.reshape(len(self.rows.y), -1) - self._at_rows.mean
        return np.asarray(self._whitening.whitener.T @ residuals)

    @cached_property
    def _weight_covariance_root(self) -> Floats:
        """A root of the last layer's covariance after Bayesian linear regression on the rows.

        The regression ignores the remainder, so the variance that it leaves never exceeds the true
        one, and the new remainder is not negative.
        """
        factor = self.base.last_layer().factor[:-1]
        loadings = self.base.features(NUMPY, self.rows.x)[:, :-1] @ factor
        _, singular, directions = np.linalg.svd(loadings / np.sqrt(self._whitening.noise)[:, None])
        singular = np.pad(singular, (0, len(directions) - len(singular)))
        return np.asarray(factor @ directions.T / np.sqrt(1 + singular**2))
