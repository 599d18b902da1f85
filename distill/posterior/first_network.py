"""The network of version 1 of the model file. It still answers, but none is trained."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops, Tensor
from distill.gp.kernels import Matern
from distill.gp.prior import OutputScaling
from distill.options import Activation
from distill.posterior.base import At, LastLayer, Posterior, Streams
from distill.posterior.embedding import Embedding
from distill.posterior.layers import Layer, through

_WARPS = 6  # Learned coordinates, which let the remainder's correlation vary from place to place.
FIRST_LOADING = 2 + _WARPS


# Expanding a squared distance in float32 errs by about 1e-7 of the centre's squared norm.
_SOFTNESS_OF_ROUNDING = 2e-3


class Proximity(NamedTuple):
    """With `a = u * metric` and M units

        q_j = (softness_j + sum_i stretch_ji (a_i - centre_ji)^2)^-2

    the features are `log(q mix)`, for each of C mixes, and `a` less the first mix's mean centre.
    Positive quantities are stored as logarithms: of the stretch over 2, the softness over 3.
    """

    metric: Floats  # e
    centres: Floats  # M x e
    log_stretch: Tensor  # M x e
    log_softness: Tensor  # M x 1
    log_mix: Tensor  # M x C

    @property
    def width(self) -> int:
        return len(self.metric) + int(self.log_mix.shape[1])

    def __call__(self, xp: Ops, u: Tensor) -> list[Tensor]:
        centres, ones = xp.constant(self.centres), xp.constant(np.ones((len(self.metric), 1)))
        stretch = xp.exp(2 * xp.constant(self.log_stretch))
        softness = xp.exp(3 * xp.constant(self.log_softness))
        mix = xp.exp(xp.constant(self.log_mix))
        norms = (stretch * centres * centres) @ ones
        weight = xp.concat([stretch, -2 * stretch * centres]).mT
        bias = (softness + (1 + _SOFTNESS_OF_ROUNDING) * norms)[:, 0]

        a = u * xp.constant(self.metric)
        units = xp.inverse_square(xp.affine(xp.concat([a * a, a]), weight, bias))
        sums = units @ xp.concat([mix, mix[:, :1] * centres])
        count = mix.shape[1]
        centre = xp.columns(sums, range(count, self.width)) / xp.columns(sums, [0])
        return [xp.log(xp.columns(sums, range(count))), a - centre]


class _State(NamedTuple):
    loadings: Tensor
    remainder: Tensor
    coordinates: Tensor


@dataclass(frozen=True, eq=False)
class FirstNetwork(Posterior[_State]):
    """With `u = embedding(x)`, `head(hidden([u, proximity(u)])) = [mean, o, warp, loadings]`:

        cov(x, x') = loadings(x) . loadings(x') + r(x) r(x') rho(x, x'),   r = softplus(o)

    all in units of `output`. The remainder `r` holds what a low rank cannot; its correlation `rho`
    is a Matern kernel on `[u * closeness, warp]`.
    """

    embedding: Embedding
    proximity: Proximity
    hidden: tuple[Layer, ...]
    activation: Activation
    head: Layer
    closeness: Tensor
    smoothness: float
    output: OutputScaling

    @property
    def size(self) -> int:
        return len(self.head.weight)

    @property
    def footprint(self) -> int:
        return max(self.size, len(self.proximity.centres))

    def at(self, xp: Ops, x: Tensor, *, inside: bool = False) -> At[_State]:
        u, shift, scale = self.embedding(xp, x), self.output.shift, self.output.scale
        head = xp.affine(self._hidden(xp, u), *self.head)
        mean = xp.from_network(xp.columns(head, [0]))
        remainder = self._remainder(xp, head)
        loadings = xp.from_network(xp.columns(head, range(FIRST_LOADING, len(self.head.bias))))
        variance = xp.sum_squares(loadings) + remainder * remainder
        warp = xp.from_network(xp.columns(head, range(2, FIRST_LOADING)))
        coordinates = xp.concat([u * xp.constant(self.closeness), warp])
        state = _State(loadings, remainder, coordinates)
        return At(mean * scale + shift, variance * scale**2, state)

    def covariance(self, xp: Ops, a: At[_State], b: At[_State]) -> Tensor:
        left, right = a.state, b.state
        correlation = self._correlation.between(xp, left.coordinates, right.coordinates)
        rest = left.remainder * correlation * right.remainder.mT
        return (left.loadings @ right.loadings.mT + rest) * self.output.scale**2

    def deviations(self, x: Floats, streams: Streams) -> Floats:
        draws = np.empty((streams.count, len(x)))
        for rows in self.blocks(len(x)):
            state = self.at(NUMPY, x[rows]).state
            for i, rng in enumerate(streams):
                weights = rng.standard_normal(state.loadings.shape[1])
                rest = self._correlation.draw(state.coordinates, rng)
                draws[i, rows] = state.loadings @ weights + state.remainder[:, 0] * rest
        return self.output.scale * draws

    def features(self, xp: Ops, x: Tensor) -> Tensor:
        h = self._hidden(xp, self.embedding(xp, x))
        remainder = self._remainder(xp, xp.affine(h, *self.head))
        return xp.concat([xp.from_network(h), xp.fill(x, 1.0), remainder])

    def last_layer(self) -> LastLayer:
        head = self.output.scale * np.vstack(self.head).astype(np.float64)
        head[-1, 0] += self.output.shift
        layer = LastLayer(head[:, 0], head[:, FIRST_LOADING:])
        return layer.with_feature(mean=0, std=self.output.scale)

    @cached_property
    def _correlation(self) -> Matern:
        dims = tuple(range(len(self.closeness) + _WARPS))
        return Matern(nu=self.smoothness, dims=dims, lengthscale=(1.0,) * len(dims))

    def _hidden(self, xp: Ops, u: Tensor) -> Tensor:
        u = xp.to_network(u)
        return through(xp, xp.concat([u, *self.proximity(xp, u)]), self.hidden, self.activation)

    @staticmethod
    def _remainder(xp: Ops, head: Tensor) -> Tensor:
        return xp.from_network(xp.softplus(xp.columns(head, [1])))
