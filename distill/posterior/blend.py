"""Uses a network inside the bounds and a cautious posterior outside, with a smooth transition.

Only a network without its teacher's kernel needs this, since it has no safe answer of its own.
"""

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
    """The two parts' marginals and weights.

    No `fallback` stands for a cosine of 1 and a sine of 0.
    """

    network: Marginals[Any]
    cos: Tensor = 1.0
    fallback: Marginals[Any] | None = None
    sin: Tensor = 0.0


@dataclass(frozen=True, eq=False)
class Blend(Posterior[_State], Generic[_Network]):
    """The deviation from the mean is `cos(t) network + sin(t) fallback`, of independent processes.

    With d the distance from the bounds in margins, `t = pi / 2 (1 - (1 - d^2)^2)` up to d = 1. The
    means are weighted like the variances, by the squares.
    """

    network: _Network
    fallback: KernelPosterior
    domain: Domain

    @property
    def size(self) -> int:
        return self.network.size

    @property
    def output_scale(self) -> float:
        return self.network.output_scale

    @property
    def footprint(self) -> int:
        return max(self.network.footprint, self.fallback.footprint)

    @property
    def has_fallback(self) -> bool:
        return True

    def marginals(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Marginals[_State]:
        if inside:
            network = self.network.marginals(xp, x, inside=True)
            return Marginals(network.mean, network.variance, _State(network))
        network, fallback = (
            self.network.marginals(xp, self.domain.clip_to_margin(xp, x)),
            self.fallback.marginals(xp, x),
        )
        cos, sin = self._weights(xp, x)
        mean = cos * cos * network.mean + sin * sin * fallback.mean
        variance = cos * cos * network.variance + sin * sin * fallback.variance
        return Marginals(mean, variance, _State(network, cos, fallback, sin))

    def covariance(self, xp: Ops, a: Marginals[_State], b: Marginals[_State]) -> Tensor:
        left, right = a.state, b.state
        result = left.cos * self.network.covariance(xp, left.network, right.network)
        if right.fallback is not None:
            result = result * xp.across(right.cos)
        if left.fallback is None or right.fallback is None:
            return result
        fallback = self.fallback.covariance(xp, left.fallback, right.fallback)
        return result + left.sin * fallback * xp.across(right.sin)

    def variance_scale(self, xp: Ops, at: Marginals[_State]) -> Tensor:
        network, cos, fallback, sin = at.state
        if fallback is None:
            return network.variance
        return cos * cos * network.variance + sin * sin * self.fallback.variance_scale(xp, fallback)

    def mean_only(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Tensor:
        if inside:
            return self.network.mean_only(xp, x, inside=True)
        network = self.network.mean_only(xp, self.domain.clip_to_margin(xp, x))
        cos, sin = self._weights(xp, x)
        return cos * cos * network + sin * sin * self.fallback.mean_only(xp, x)

    def draw_basis(self, xp: Ops, at: Marginals[_State]) -> Tensor:
        network, cos, fallback, sin = at.state
        assert fallback is not None
        return xp.concat(
            [cos, sin, self.fallback.draw_basis(xp, fallback), self.network.draw_basis(xp, network)]
        )

    def draw(self, stream: RandomStream) -> Draw:
        network = self.network.draw(stream.branch(0))
        split = 2 + self.fallback.basis_width
        # Most draws are never evaluated outside the bounds, so the fallback's part is made lazily.
        fallback = cache(lambda: self.fallback.draw(stream.branch(1)))

        def values(basis: Floats) -> Floats:
            result, sin = basis[:, 0] * network(basis[:, split:]), basis[:, 1]
            if np.count_nonzero(sin):
                outside = sin > 0
                result[outside] += sin[outside] * fallback()(basis[outside, 2:split])
            return result

        return values

    def features(self, xp: Ops, x: Tensor) -> Tensor:
        return self.network.features(xp, self.domain.clip_to_margin(xp, x))

    def last_layer(self) -> LastLayer:
        return self.network.last_layer()

    def _weights(self, xp: Ops, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return `cos(t)` and `sin(t)` at each point."""
        # The cosine is written as a sine too, so that both are exactly 0 and 1 at their ends.
        near = 1 - xp.minimum(self.domain.squared_distance_outside(xp, x), 1.0)
        return xp.sin(math.pi / 2 * (near * near)), xp.sin(math.pi / 2 * (1 - near * near))
