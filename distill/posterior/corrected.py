"""The neural student's posterior: a sparse GP, whose variance a network corrects."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from distill.backends.ops import Ops, Tensor
from distill.domain.domain import Domain
from distill.gp.draws import Draw
from distill.nn.layers import Layer, network
from distill.nn.radial import RadialFeatures
from distill.options import Activation
from distill.posterior.base import LastLayer, Marginals, Posterior, RandomStream
from distill.posterior.correlations import Correlations, Parts
from distill.posterior.sparse import SparseGP, SparseValues

_LARGEST_CORRECTION = 30.0  # The correction is capped here, so that the variance is finite.


class _Joint(NamedTuple):
    std: Tensor
    parts: Parts
    weights: Tensor


# Only covariances and draws need the state, so it is computed when first asked for.
_State = Callable[[], _Joint]


@dataclass(frozen=True, eq=False)
class CorrectedPosterior(Posterior[_State]):
    """With `g + r` the variance of `sparse`, `l` its `lowering`, and `layers(inputs(x)) = [c, o]`:

        variance(x) = (g(x) + r(x)) exp(fade(x) (l(x) + c(x)))
        mean(x)     = sparse mean(x) + mean_scale fade(x) o(x)
        cov(x, x')  = std(x) std(x') correlations(x, x')

    `fade` is 1 in the domain, and falls smoothly to 0 across its margin. Beyond that, this is the
    sparse GP itself. Only a teacher without a kernel needs `o`; for any other, `mean_scale` is 0.
    """

    sparse: SparseGP
    radial: RadialFeatures
    layers: tuple[Layer, ...]
    activation: Activation
    mean_scale: float
    correlations: Correlations
    domain: Domain

    @property
    def size(self) -> int:
        return len(self.sparse.basis)

    @property
    def output_scale(self) -> float:
        return self.sparse.std

    @property
    def footprint(self) -> int:
        return max([len(self.sparse.centres), *(len(layer.weight) for layer in self.layers)])

    @property
    def has_fallback(self) -> bool:
        return True

    def inputs(self, xp: Ops, x: Tensor, *, inside: bool = True) -> tuple[SparseValues, Tensor]:
        """Return the sparse GP's values, and what the layers read. None of this is trained."""
        at = self.sparse(xp, x, inside=inside)
        near = x if inside else self.domain.clip_to_margin(xp, x)
        u = xp.to_network(self.sparse.embedding(xp, near))
        return at, xp.concat([at.summaries, *self.radial(xp, u, at.kernels, at.diagonals), u])

    def marginals(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Marginals[_State]:
        at, inputs = self.inputs(xp, x, inside=inside)
        head, fade = network(xp, inputs, self.layers, self.activation), 1.0
        if not inside:
            near = 1 - xp.minimum(self.domain.squared_distance_outside(xp, x), 1.0)
            fade = near * near
        logarithm = fade * (at.lowering + xp.columns(head, [0]))
        correction = xp.exp(xp.minimum(logarithm, _LARGEST_CORRECTION))
        variance = self.sparse.std**2 * (at.variance * correction)
        mean = at.mean
        if self.mean_scale:
            mean = mean + self.mean_scale * fade * xp.columns(head, [1])

        @cache
        def joint() -> _Joint:
            parts = self.correlations.parts_at(xp, at.z)
            weights = self.correlations.weights(xp, inputs, parts.defaults, parts.diagonals, fade)
            return _Joint(xp.sqrt(variance), parts, weights)

        return Marginals(mean, variance, joint)

    def covariance(self, xp: Ops, a: Marginals[_State], b: Marginals[_State]) -> Tensor:
        left, right = a.state(), b.state()
        parts = self.correlations.between(xp, left.parts, right.parts)
        correlation = self.correlations.mixture(xp, left.weights, right.weights, parts)
        return left.std * correlation * xp.across(right.std)

    def draw_basis(self, xp: Ops, at: Marginals[_State]) -> Tensor:
        std, parts, weights = at.state()
        scales = xp.columns(parts.scales, self.correlations.part_of_weight)
        return xp.concat([parts.z, parts.phi, std * weights * scales])

    def draw(self, stream: RandomStream) -> Draw:
        return self.correlations.draw(stream.rng())

    def features(self, xp: Ops, x: Tensor) -> Tensor:
        """Return the kernel features times the network's gain, the mean, and the remainder."""
        at = self.marginals(xp, x)
        std, parts, weights = at.state()
        gain = std * xp.columns(weights, [0]) * xp.columns(parts.scales, [0])
        others = np.array(self.correlations.part_of_weight)[:, None] > 0
        remainder = std * xp.sqrt((weights * weights * parts.diagonals) @ xp.constant(others))
        return xp.concat([gain * parts.phi, at.mean, remainder])

    def last_layer(self) -> LastLayer:
        layer = LastLayer(np.zeros(self.size), np.diag(self.correlations.stds))
        return layer.with_feature(mean=1, std=0).with_feature(mean=0, std=1)
