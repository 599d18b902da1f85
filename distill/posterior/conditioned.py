"""A posterior that has seen more measurements, with its hyperparameters unchanged."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops, Tensor
from distill.gp.rows import Rows
from distill.posterior.base import VARIANCE_FLOOR, At, LastLayer, Posterior, Streams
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
        before = self.base.at(xp, x, inside=inside)
        seen, update = self._seen, self._update
        if xp is not NUMPY:
            seen = xp.once(self, lambda: self.base.at(xp, xp.constant(self.rows.x)))
        units = xp.times_upper(self.base.covariance(xp, before, seen), xp.constant(update.whitener))
        mean = before.mean + units @ xp.constant(update.weights[:, None])
        variance = before.variance - xp.sum_squares(units)
        floor = VARIANCE_FLOOR * self.base.magnitude(xp, before)
        return At(mean, xp.maximum(variance, floor), _State(before, units))

    def covariance(self, xp: Ops, a: At[_State], b: At[_State]) -> Tensor:
        before = self.base.covariance(xp, a.state.before, b.state.before)
        return before - a.state.units @ b.state.units.mT

    def magnitude(self, xp: Ops, at: At[_State]) -> Tensor:
        return self.base.magnitude(xp, at.state.before)

    def deviations(self, x: Floats, streams: Streams) -> Floats:
        """Matheron's rule: a draw of `base`, less what its values at the measurements explain."""
        k, update = len(self.rows.y), self._update
        both = self.base.deviations(np.concatenate([self.rows.x, x]), streams.branch(0))
        errors = np.array([rng.standard_normal(k) for rng in streams.branch(1)])
        weights = (both[:, :k] + np.sqrt(update.noise) * errors) @ update.whitener
        draws = both[:, k:]
        for rows in self.blocks(len(x)):
            draws[:, rows] -= weights @ self.at(NUMPY, x[rows]).state.units.T
        return draws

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
