"""A network inside the bounds, and a small, cautious kernel posterior outside them."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from distill.backends.ops import Floats, Ops, Tensor
from distill.gp.draws import Draw
from distill.posterior.base import At, LastLayer, Posterior, Stream
from distill.posterior.box import Box
from distill.posterior.kernel import KernelPosterior

_Network = TypeVar("_Network", bound=Posterior[Any])


class _State(NamedTuple):
    inner: At[Any]
    cos: Tensor = 1.0
    outer: At[Any] | None = None
    sin: Tensor = 0.0


@dataclass(frozen=True, eq=False)
class Blend(Posterior[_State], Generic[_Network]):
    """The deviation from the mean is `cos(t) inner + sin(t) outer`, of independent processes.

    The angle `t` rises smoothly from 0 at the bounds to a right angle one margin outside them.
    The means are weighted like the variances, by the squares.
    """

    inner: _Network
    outer: KernelPosterior
    box: Box

    @property
    def size(self) -> int:
        return self.inner.size

    @property
    def unit(self) -> float:
        return self.inner.unit

    @property
    def footprint(self) -> int:
        return max(self.inner.footprint, self.outer.footprint)

    @property
    def hands_over(self) -> bool:
        return True

    def at(self, xp: Ops, x: Tensor, *, inside: bool = False) -> At[_State]:
        if inside:
            inner = self.inner.at(xp, x)
            return At(inner.mean, inner.variance, _State(inner))
        inner, outer = self.inner.at(xp, self.box.within_margin(xp, x)), self.outer.at(xp, x)
        cos, sin = self._weights(xp, x)
        mean = cos * cos * inner.mean + sin * sin * outer.mean
        variance = cos * cos * inner.variance + sin * sin * outer.variance
        return At(mean, variance, _State(inner, cos, outer, sin))

    def covariance(self, xp: Ops, a: At[_State], b: At[_State]) -> Tensor:
        left, right = a.state, b.state
        result = left.cos * self.inner.covariance(xp, left.inner, right.inner)
        if right.outer is not None:
            result = result * xp.across(right.cos)
        if left.outer is None or right.outer is None:
            return result
        outer = self.outer.covariance(xp, left.outer, right.outer)
        return result + left.sin * outer * xp.across(right.sin)

    def magnitude(self, xp: Ops, at: At[_State]) -> Tensor:
        inner, cos, outer, sin = at.state
        if outer is None:
            return inner.variance
        return cos * cos * inner.variance + sin * sin * self.outer.magnitude(xp, outer)

    def mean_alone(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Tensor:
        if inside:
            return self.inner.mean_alone(xp, x)
        inner = self.inner.mean_alone(xp, self.box.within_margin(xp, x))
        cos, sin = self._weights(xp, x)
        return cos * cos * inner + sin * sin * self.outer.mean_alone(xp, x)

    def basis(self, xp: Ops, at: At[_State]) -> Tensor:
        inner, cos, outer, sin = at.state
        assert outer is not None
        return xp.concat([cos, sin, self.outer.basis(xp, outer), self.inner.basis(xp, inner)])

    def draw(self, stream: Stream) -> Draw:
        inner, split = self.inner.draw(stream.branch(0)), 2 + self.outer.basis_width
        outer = cache(lambda: self.outer.draw(stream.branch(1)))  # Most are never asked outside.

        def values(basis: Floats) -> Floats:
            result, sin = basis[:, 0] * inner(basis[:, split:]), basis[:, 1]
            if np.count_nonzero(sin):
                outside = sin > 0
                result[outside] += sin[outside] * outer()(basis[outside, 2:split])
            return result

        return values

    def features(self, xp: Ops, x: Tensor) -> Tensor:
        return self.inner.features(xp, self.box.within_margin(xp, x))

    def last_layer(self) -> LastLayer:
        return self.inner.last_layer()

    def _weights(self, xp: Ops, x: Tensor) -> tuple[Tensor, Tensor]:
        # Both are sines, so that each is exactly 0 and exactly 1 at its ends.
        left = 1 - xp.minimum(self.box.excess(xp, x), 1.0)
        return xp.sin(math.pi / 2 * (left * left)), xp.sin(math.pi / 2 * (1 - left * left))
