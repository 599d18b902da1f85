"""The compact network, one set of layers that gives both the mean and the covariance."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from distill.backends.ops import Ops, Tensor
from distill.gp.draws import Draw
from distill.gp.kernels import Matern
from distill.gp.prior import OutputScaling
from distill.nn.embedding import Embedding
from distill.nn.layers import Layer, forward
from distill.nn.learned_radial import LearnedRadialFeatures
from distill.options import Activation
from distill.posterior.base import LastLayer, Marginals, Posterior, RandomStream

# The remainder's correlation reads this many learned coordinates, so it can vary from place to
# place.
WARPS = 6
FIRST_LOADING = 2 + WARPS  # The head's columns from here on are the loadings.


class _State(NamedTuple):
    loadings: Tensor
    remainder: Tensor
    coordinates: Tensor


@dataclass(frozen=True, eq=False)
class CompactNetwork(Posterior[_State]):
    """With `u = embedding(x)`, `head(hidden([u, radial(u)])) = [mean, o, warp, loadings]`:

        cov(x, x') = loadings(x) . loadings(x') + r(x) r(x') rho(x, x'),   r = softplus(o)

    All of these are standardised by `output`. The remainder `r` holds the variance that a low rank
    cannot. Its correlation `rho` is a Matern kernel on `[u * closeness, warp]`, so `closeness`
    holds inverse lengthscales. While training, the arrays are torch's.
    """

    embedding: Embedding
    radial: LearnedRadialFeatures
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
    def output_scale(self) -> float:
        return self.output.scale

    @property
    def footprint(self) -> int:
        return max(self.size, len(self.radial.centres))

    def marginals(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Marginals[_State]:
        at = self.standardised(xp, self.embedding(xp, x))
        shift, scale = self.output.shift, self.output.scale
        return Marginals(at.mean * scale + shift, at.variance * scale**2, at.state)

    def covariance(self, xp: Ops, a: Marginals[_State], b: Marginals[_State]) -> Tensor:
        return self.standardised_covariance(xp, a.state, b.state) * self.output.scale**2

    def standardised(self, xp: Ops, u: Tensor) -> Marginals[_State]:
        """Return the marginals at the embedded points `u`, before `output` is undone."""
        head = xp.affine(self._hidden(xp, u), *self.head)
        mean = xp.from_network(xp.columns(head, [0]))
        remainder = self._remainder(xp, head)
        loadings = xp.from_network(xp.columns(head, range(FIRST_LOADING, len(self.head.bias))))
        variance = xp.sum_squares(loadings) + remainder * remainder
        warp = xp.from_network(xp.columns(head, range(2, FIRST_LOADING)))
        coordinates = xp.concat([u * xp.constant(self.closeness), warp])
        return Marginals(mean, variance, _State(loadings, remainder, coordinates))

    def standardised_covariance(self, xp: Ops, a: _State, b: _State) -> Tensor:
        correlation = self._correlation.cross_covariance(xp, a.coordinates, b.coordinates)
        shared = a.loadings @ xp.across(b.loadings)
        return shared + a.remainder * correlation * xp.across(b.remainder)

    def draw_basis(self, xp: Ops, at: Marginals[_State]) -> Tensor:
        return xp.concat(at.state)

    def draw(self, stream: RandomStream) -> Draw:
        rng, rank, scale = stream.rng(), len(self.head.bias) - FIRST_LOADING, self.output.scale
        weights, rest = rng.standard_normal(rank), self._correlation.draw(rng)
        return lambda z: scale * (z[:, :rank] @ weights + z[:, rank] * rest(z[:, rank + 1 :]))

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
        dims = tuple(range(len(self.closeness) + WARPS))
        return Matern(nu=self.smoothness, dims=dims, lengthscale=(1.0,) * len(dims))

    def _hidden(self, xp: Ops, u: Tensor) -> Tensor:
        u = xp.to_network(u)
        return forward(xp, xp.concat([u, *self.radial(xp, u)]), self.hidden, self.activation)

    @staticmethod
    def _remainder(xp: Ops, head: Tensor) -> Tensor:
        return xp.from_network(xp.softplus(xp.columns(head, [1])))
