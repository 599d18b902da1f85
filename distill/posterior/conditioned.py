"""A posterior that has seen more measurements, with its hyperparameters unchanged."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops, Tensor
from distill.gp.draws import Draw
from distill.gp.rows import Rows
from distill.posterior.base import VARIANCE_FLOOR, At, LastLayer, Posterior, Stream
from distill.posterior.whitening import whiten


class _State(NamedTuple):
    before: At[Any]
    units: Tensor


class _Update(NamedTuple):
    whitener: Floats
    noise: Floats
    weights: Floats


@dataclass(frozen=True, eq=False)
class Conditioned(Posterior[_State]):
    """With `c` the covariance of `base`, `W W' = (c(X, X) + noise)^-1` and `u(x) = c(x, X) W`:

        mean(x)    = base mean(x) + u(x) . W'(y - base mean(X))
        cov(x, x') = c(x, x') - u(x) . u(x')

    Working in function space collapses the remainder too, which a weight update would leave.
    """

    base: Posterior[Any]
    rows: Rows

    @property
    def size(self) -> int:
        return self.base.size + len(self.rows.y)

    @property
    def unit(self) -> float:
        return self.base.unit

    @property
    def footprint(self) -> int:
        return self.base.footprint + len(self.rows.y)

    @property
    def hands_over(self) -> bool:
        return self.base.hands_over

    @property
    def whitener(self) -> Floats:
        return self._update.whitener

    def at(self, xp: Ops, x: Tensor, *, inside: bool = False) -> At[_State]:
        before, update = xp.settled(self.base.at, x, inside=inside), self._update
        covariance = self.base.covariance(xp.observing, before, self._seen_by(xp))
        units = xp.times_upper(covariance, xp.observed(update.whitener, (0, 1)))
        mean = before.mean + units @ xp.observed(update.weights[:, None], (0,))
        variance = before.variance - xp.sum_squares(units)
        floor = VARIANCE_FLOOR * self.base.magnitude(xp, before)
        return At(mean, xp.maximum(variance, floor), _State(before, units))

    def covariance(self, xp: Ops, a: At[_State], b: At[_State]) -> Tensor:
        before = self.base.covariance(xp, a.state.before, b.state.before)
        return before - a.state.units @ b.state.units.mT

    def magnitude(self, xp: Ops, at: At[_State]) -> Tensor:
        return self.base.magnitude(xp, at.state.before)

    def mean_alone(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Tensor:
        before = xp.settled(self.base.mean_alone, x, inside=inside)
        return before + self.added_to_mean(xp, x, self._update.weights[:, None], inside=inside)

    def added_to_mean(self, xp: Ops, x: Tensor, weights: Floats, *, inside: bool) -> Tensor:
        """`u(x) weights`, without `u`."""
        return self.base.explained(xp, x, self._seen_by(xp), self.whitener @ weights, inside=inside)

    def basis(self, xp: Ops, at: At[_State]) -> Tensor:
        return xp.concat([self.base.basis(xp, at.state.before), at.state.units])

    def draw(self, stream: Stream) -> Draw:
        """Matheron's rule: a draw of `base`, less what its values at the measurements explain."""
        base, update = self.base.draw(stream.branch(0)), self._update
        k, split = self._seen_basis.shape
        errors = np.sqrt(update.noise) * stream.branch(1).rng().standard_normal(k)
        weights = (base(self._seen_basis) + errors) @ update.whitener
        return lambda basis: base(basis[:, :split]) - basis[:, split : split + k] @ weights

    def features(self, xp: Ops, x: Tensor) -> Tensor:
        """The base's features, what the measurements add to the mean, and a new remainder."""
        factor = self._weight_factor
        kept = xp.columns(self.base.features(xp, x), range(len(factor)))
        at = self.at(xp, x, inside=True)
        remainder = at.variance - xp.sum_squares(kept @ xp.constant(factor))
        return xp.concat([kept, at.mean - at.state.before.mean, xp.sqrt(xp.maximum(remainder, 0))])

    def last_layer(self) -> LastLayer:
        layer = LastLayer(self.base.last_layer().mean[:-1], self._weight_factor)
        return layer.with_feature(mean=1, std=0).with_feature(mean=0, std=1)

    def _seen_by(self, xp: Ops) -> At[Any]:
        if isinstance(points := xp.constant(self.rows.x), np.ndarray):
            return self._seen
        seen: At[Any] = xp.once(self, lambda: self.base.at(xp, points))
        return seen

    @cached_property
    def _seen_basis(self) -> Floats:
        return np.asarray(self.base.basis(NUMPY, self._seen))

    @cached_property
    def _seen(self) -> At[Any]:
        return self.base.at(NUMPY, self.rows.x)

    @cached_property
    def _update(self) -> _Update:
        seen = self._seen
        whitener, noise = whiten(
            lambda: self.base.covariance(NUMPY, seen, seen),
            self.rows.noise,
            self.base.magnitude(NUMPY, seen)[:, 0],
        )
        return _Update(whitener, noise, (self.rows.y - seen.mean[:, 0]) @ whitener)

    @cached_property
    def _weight_factor(self) -> Floats:
        """The weights' posterior had the remainder been known, which never exceeds `variance`."""
        factor = self.base.last_layer().factor[:-1]
        loadings = self.base.features(NUMPY, self.rows.x)[:, :-1] @ factor
        _, singular, directions = np.linalg.svd(loadings / np.sqrt(self._update.noise)[:, None])
        singular = np.pad(singular, (0, len(directions) - len(singular)))
        return np.asarray(factor @ directions.T / np.sqrt(1 + singular**2))
