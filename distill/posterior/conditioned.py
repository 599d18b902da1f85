"""A posterior that is conditioned on more observations, with its hyperparameters unchanged."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops, Tensor
from distill.backends.parameters import Reusable
from distill.gp.draws import Draw
from distill.gp.rows import Rows
from distill.posterior.base import VARIANCE_FLOOR, LastLayer, Marginals, Posterior, RandomStream
from distill.posterior.whitening import whiten


class State(NamedTuple):
    before: Marginals[Any]
    whitened: Tensor  # This is u(x), N x k.
    x: Tensor


class Whitening(NamedTuple):
    whitener: Floats  # This is W, k x k.
    noise: Floats  # These are the rows' variances, with any jitter.


class Table(Protocol):
    """The base posterior at the rows, as `runtime/row_table.py` keeps it from step to step."""

    @property
    def means(self) -> Floats: ...

    def marginals(self, x: Floats) -> Marginals[Floats]: ...

    def covariances(self, x: Floats) -> Sequence[Floats]: ...

    def traced(self, xp: Reusable, x: Tensor, *, inside: bool) -> Sequence[Tensor]: ...


@dataclass(frozen=True, eq=False)
class Conditioned(Posterior[State]):
    """With `c` the covariance of `base`, `W W' = (c(X, X) + noise)^-1` and `u(x) = c(x, X) W`:

        mean(x)    = base mean(x) + u(x) W'(y - base mean(X))
        cov(x, x') = c(x, x') - u(x) . u(x')

    The update is made in function space. An update of the last layer's weights would leave the
    remainder's variance as it was, even at an observed point.

    Attributes:
        rows: the k observations `X`, `y` and `noise`. `y` has a column for each output of `base`.
        known_whitening: `W`, if it is known already, from an earlier model or another output.
        table: if given, predictions read it, and need not evaluate `base` at all rows again.
    """

    base: Posterior[Any]
    rows: Rows
    known_whitening: Whitening | None = None
    table: Table | None = None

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
        alike = replace(self, known_whitening=self._whitening, table=None)
        return tuple(replace(alike, base=base, rows=replace(self.rows, y=y)) for base, y in pairs)

    def marginals(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Marginals[State]:
        before = xp.settled(self.base.marginals, x, inside=inside)
        covariances = self._covariances_with_rows(xp, x, inside, before)
        scale = self.base.variance_scale(xp, before)
        mean, variance, whitened = self._updated(xp, x, before, scale, covariances)
        return Marginals(mean, variance, State(before, whitened, x))

    def values(self, x: Floats) -> tuple[Floats, Floats]:
        if not self.table:
            return super().values(x)
        before = self.table.marginals(x)
        return self._updated(NUMPY, x, before, before.state, self.table.covariances(x))[:2]

    def covariance(self, xp: Ops, a: Marginals[State], b: Marginals[State]) -> Tensor:
        before = self.base.covariance(xp, a.state.before, b.state.before)
        return before - a.state.whitened @ b.state.whitened.mT

    def variance_scale(self, xp: Ops, at: Marginals[State]) -> Tensor:
        return self.base.variance_scale(xp, at.state.before)

    def mean_only(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Tensor:
        before = xp.settled(self.base.mean_only, x, inside=inside)
        alpha = self._whitening.whitener @ self._whitened_residuals
        at_rows = self._at_rows_in(xp)
        return before + self.base.covariance_times(xp, x, at_rows, alpha, inside=inside)

    def draw_basis(self, xp: Ops, at: Marginals[State]) -> Tensor:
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

    def _updated(
        self,
        xp: Ops,
        x: Tensor,
        before: Marginals[Any],
        scale: Tensor,
        covariances: Sequence[Tensor],
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the mean, the variance and `u(x)`. `scale` is the base's `variance_scale`."""
        variance, covariance = self._joint_with_rows(xp, x, before, covariances)
        whitened = xp.times_upper(covariance, xp.observed(self._whitening.whitener, (0, 1)))
        mean = before.mean + whitened @ xp.observed(self._whitened_residuals, (0,))
        variance = xp.maximum(variance - xp.sum_squares(whitened), VARIANCE_FLOOR * scale)
        return mean, variance, whitened

    def _covariances_with_rows(
        self, xp: Ops, x: Tensor, inside: bool, before: Marginals[Any]
    ) -> Sequence[Tensor]:
        """Return the covariance of each independent part of the function. Here there is one."""
        if self.table and isinstance(xp, Reusable):
            return self.table.traced(xp, x, inside=inside)
        return [self.base.covariance(xp.observing, before, self._at_rows_in(xp))]

    def _joint_with_rows(
        self, xp: Ops, x: Tensor, before: Marginals[Any], covariances: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Return the variance at `x` and its covariance with the rows, before they are seen."""
        return before.variance, covariances[0]

    def _gram(self) -> Floats:
        """Return the covariance among the rows, without their noise."""
        return np.asarray(self.base.covariance(NUMPY, self._at_rows, self._at_rows))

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
    def _whitening(self) -> Whitening:
        if self.known_whitening:
            return self.known_whitening
        scale = self.base.variance_scale(NUMPY, self._at_rows)[:, 0]
        return Whitening(*whiten(self._gram, self.rows.noise, scale))

    @cached_property
    def _whitened_residuals(self) -> Floats:
        """The whitened residuals `W'(y - base mean(X))`, k x p."""
        means = self.table.means if self.table else self._at_rows.mean
        residuals = self.rows.y.reshape(means.shape) - means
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
