"""Blends a network inside the bounds into a fallback outside them: a small, cautious sparse GP."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from distill.backends.ops import Floats, Ops, Tensor
from distill.domain.domain import Domain
from distill.gp.draws import Draw
from distill.posterior.base import LastLayer, Marginals, Posterior, RandomStream
from distill.posterior.kernel import KernelPosterior

_Network = TypeVar("_Network", bound=Posterior[Any])


class _State(NamedTuple):
    inner: Marginals[Any]
    cos: Tensor = 1.0
    outer: Marginals[Any] | None = None
    sin: Tensor = 0.0


@dataclass(frozen=True, eq=False)
class Blend(Posterior[_State], Generic[_Network]):
    """The deviation from the mean is `cos(t) inner + sin(t) outer`, of independent processes.

    The angle `t` rises smoothly from 0 at the bounds to a right angle one margin outside them.
    The means are weighted like the variances, by the squares.
    """

    inner: _Network
    outer: KernelPosterior
    domain: Domain

    @property
    def size(self) -> int:
        return self.inner.size

    @property
    def output_scale(self) -> float:
        return self.inner.output_scale

    @property
    def footprint(self) -> int:
        return max(self.inner.footprint, self.outer.footprint)

    @property
    def has_fallback(self) -> bool:
        return True

    def marginals(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Marginals[_State]:
        if inside:
            inner = self.inner.marginals(xp, x)
            return Marginals(inner.mean, inner.variance, _State(inner))
        inner, outer = (
            self.inner.marginals(xp, self.domain.clip_to_margin(xp, x)),
            self.outer.marginals(xp, x),
        )
        cos, sin = self._weights(xp, x)
        mean = cos * cos * inner.mean + sin * sin * outer.mean
        variance = cos * cos * inner.variance + sin * sin * outer.variance
        return Marginals(mean, variance, _State(inner, cos, outer, sin))

    def covariance(self, xp: Ops, a: Marginals[_State], b: Marginals[_State]) -> Tensor:
        left, right = a.state, b.state
        result = left.cos * self.inner.covariance(xp, left.inner, right.inner)
        if right.outer is not None:
            result = result * xp.across(right.cos)
        if left.outer is None or right.outer is None:
            return result
        outer = self.outer.covariance(xp, left.outer, right.outer)
        return result + left.sin * outer * xp.across(right.sin)

    def variance_scale(self, xp: Ops, at: Marginals[_State]) -> Tensor:
        inner, cos, outer, sin = at.state
        if outer is None:
            return inner.variance
        return cos * cos * inner.variance + sin * sin * self.outer.variance_scale(xp, outer)

    def mean_only(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Tensor:
        if inside:
            return self.inner.mean_only(xp, x)
        inner = self.inner.mean_only(xp, self.domain.clip_to_margin(xp, x))
        cos, sin = self._weights(xp, x)
        return cos * cos * inner + sin * sin * self.outer.mean_only(xp, x)

    def draw_basis(self, xp: Ops, at: Marginals[_State]) -> Tensor:
        inner, cos, outer, sin = at.state
        assert outer is not None
        return xp.concat(
            [cos, sin, self.outer.draw_basis(xp, outer), self.inner.draw_basis(xp, inner)]
        )

    def draw(self, stream: RandomStream) -> Draw:
        inner = self.inner.draw(stream.branch(0))
        split = 2 + self.outer.basis_width
        # Most draws are never evaluated outside the bounds, so the fallback's part is made lazily.
        outer = cache(lambda: self.outer.draw(stream.branch(1)))

        def values(basis: Floats) -> Floats:
            result, sin = basis[:, 0] * inner(basis[:, split:]), basis[:, 1]
            if np.count_nonzero(sin):
                outside = sin > 0
                result[outside] += sin[outside] * outer()(basis[outside, 2:split])
            return result

        return values

    def features(self, xp: Ops, x: Tensor) -> Tensor:
        return self.inner.features(xp, self.domain.clip_to_margin(xp, x))

    def last_layer(self) -> LastLayer:
        return self.inner.last_layer()

    def _weights(self, xp: Ops, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return `cos(t)` and `sin(t)` at each point."""
        # The cosine is written as a sine too, so that both are exactly 0 and 1 at their ends.
        left = 1 - xp.minimum(self.domain.excess(xp, x), 1.0)
        return xp.sin(math.pi / 2 * (left * left)), xp.sin(math.pi / 2 * (1 - left * left))
