"""The anchored network: it reads where a point lies among the rows, and gives the variance."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from distill.backends.ops import Ops, Tensor
from distill.gp import draws
from distill.gp.draws import Draw
from distill.gp.kernels import Matern
from distill.gp.prior import OutputScaling
from distill.options import Activation
from distill.posterior.base import At, LastLayer, Posterior, Stream
from distill.posterior.embedding import Embedding
from distill.posterior.layers import Layer, through
from distill.posterior.nearness import Nearness

RANK = 4  # Of the last layer. It carries correlations that reach across the bounds.
BANDS = 3  # Of the remainder, each with a reach of its own. One or two fit a sum of kernels poorly.
CHANNELS = 8  # Of a band. Beside a row the remainder's sign turns with the direction, like a slope.
WARPS = 6  # Of a band: learned coordinates, which let its reach vary from place to place.
SPREAD_WIDTH = RANK + BANDS * CHANNELS
SHAPE_WIDTH = SPREAD_WIDTH + BANDS * WARPS

_LARGEST_LOG = 40.0  # Of a std over the usual one, so that its square is finite.


class Shape(NamedTuple):
    """At N points. Each point's loadings and channels together have a length of 1."""

    loadings: Tensor
    channels: list[Tensor]  # For each band.
    coordinates: list[Tensor]

    @property
    def columns(self) -> list[Tensor]:
        bands = zip(self.channels, self.coordinates, strict=True)
        return [self.loadings, *chain.from_iterable(bands)]


@dataclass(frozen=True, eq=False)
class Correlations:
    """With `layers(inputs) = [loadings, channels, warps]`, and a Matern kernel `rho`:

        correlation(x, x') = loadings . loadings' + sum_b (channels_b . channels_b') rho_b(x, x')

    In band b, `rho` reads `[u * closeness_b, warp_b]`. While training, the arrays are torch's.
    """

    layers: tuple[Layer, ...]
    closeness: Tensor  # BANDS x e
    smoothness: float

    def shape(self, xp: Ops, u: Tensor, inputs: Tensor) -> Shape:
        hidden = through(xp, inputs, self.layers[:-1], "silu")
        head = xp.from_network(xp.affine(hidden, *self.layers[-1]))
        spread = xp.columns(head, range(SPREAD_WIDTH))
        spread = spread / xp.sqrt(xp.sum_squares(spread))
        shape = Shape(xp.columns(spread, range(RANK)), [], [])
        for b in range(BANDS):
            channels, warps = RANK + b * CHANNELS, SPREAD_WIDTH + b * WARPS
            shape.channels.append(xp.columns(spread, range(channels, channels + CHANNELS)))
            warp = xp.columns(head, range(warps, warps + WARPS))
            shape.coordinates.append(xp.concat([u * xp.constant(self.closeness[b]), warp]))
        return shape

    def between(self, xp: Ops, a: Shape, b: Shape) -> Tensor:
        total = a.loadings @ xp.across(b.loadings)
        for i in range(BANDS):
            rho = self._rho.between(xp, a.coordinates[i], b.coordinates[i])
            total = total + (a.channels[i] @ xp.across(b.channels[i])) * rho
        return total

    def draw(self, rng: np.random.Generator) -> Draw:
        """One function with these correlations, of a shape's `columns`."""
        bands = [self._band(rng) for _ in range(BANDS)]
        weights, width = rng.standard_normal(RANK), CHANNELS + len(self._rho.positions)
        starts = range(RANK, RANK + BANDS * width, width)
        return lambda z: (
            z[:, :RANK] @ weights
            + sum(band(z[:, i : i + width]) for band, i in zip(bands, starts, strict=True))
        )

    def _band(self, rng: np.random.Generator) -> Draw:
        signs, waves = draws.signs(rng, CHANNELS), self._rho.random_features(rng)
        return draws.draw(lambda z: (z[:, :CHANNELS] @ signs) * waves(z[:, CHANNELS:]), rng)

    @cached_property
    def _rho(self) -> Matern:
        dims = tuple(range(self.closeness.shape[1] + WARPS))
        return Matern(nu=self.smoothness, dims=dims, lengthscale=(1.0,) * len(dims))


@dataclass(frozen=True)
class _State:
    std: Tensor
    shape: Callable[[], Shape]  # Only a covariance needs it, so it is computed when first asked.


@dataclass(frozen=True, eq=False)
class AnchoredNetwork(Posterior[_State]):
    """With `u = embedding(x)`, `inputs = [u, nearness(u)]` and `layers(inputs) = [m, o]`:

    mean(x)    = output.shift + output.scale m
    cov(x, x') = std(x) std(x') correlations(x, x'),    std = usual_std exp(o)

    Without an `output` its mean is 0, and kernel units beside it give all of the teacher's.
    """

    embedding: Embedding
    nearness: tuple[Nearness, ...]
    layers: tuple[Layer, ...]
    activation: Activation
    output: OutputScaling | None
    usual_std: float
    correlations: Correlations

    @property
    def size(self) -> int:
        return len(self.layers[-1].weight)

    @property
    def unit(self) -> float:
        return self.usual_std

    @property
    def footprint(self) -> int:
        return max(len(self.layers[0].weight), self.size, *(len(n.centres) for n in self.nearness))

    def inputs(self, xp: Ops, x: Tensor) -> Tensor:
        """What the layers read, of which the embedding comes first. None of it is trained."""
        u = self.embedding(xp, x)
        return xp.concat([xp.to_network(u), *(s for part in self.nearness for s in part(xp, u))])

    def decoded(self, xp: Ops, head: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the std, from `[m, o]`."""
        mean, output = xp.columns(head, [0]), self.output
        mean = mean * output.scale + output.shift if output else xp.fill(mean, 0.0)
        return mean, self.usual_std * xp.exp(xp.minimum(xp.columns(head, [1]), _LARGEST_LOG))

    def at(self, xp: Ops, x: Tensor, *, inside: bool = False) -> At[_State]:
        return self._at(xp, x)[1]

    def covariance(self, xp: Ops, a: At[_State], b: At[_State]) -> Tensor:
        correlation = self.correlations.between(xp, a.state.shape(), b.state.shape())
        return a.state.std * correlation * xp.across(b.state.std)

    def basis(self, xp: Ops, at: At[_State]) -> Tensor:
        return xp.concat([at.state.std, *at.state.shape().columns])

    def draw(self, stream: Stream) -> Draw:
        standard = self.correlations.draw(stream.rng())
        return lambda basis: basis[:, 0] * standard(basis[:, 1:])

    def features(self, xp: Ops, x: Tensor) -> Tensor:
        hidden, at = self._at(xp, x)
        std, shape = at.state.std, at.state.shape()
        remainder = std * xp.sqrt(xp.sum_squares(xp.concat(shape.channels)))
        return xp.concat(
            [xp.from_network(hidden), xp.fill(x, 1.0), std * shape.loadings, remainder]
        )

    def last_layer(self) -> LastLayer:
        mean = np.zeros(self.size + 1)
        if output := self.output:
            mean = output.scale * np.vstack(self.layers[-1])[:, 0]
            mean[-1] += output.shift
        factor = np.vstack([np.zeros((len(mean), RANK)), np.eye(RANK)])
        return LastLayer(np.pad(mean, (0, RANK)), factor).with_feature(mean=0, std=1)

    def _at(self, xp: Ops, x: Tensor) -> tuple[Tensor, At[_State]]:
        inputs = self.inputs(xp, x)
        hidden = through(xp, inputs, self.layers[:-1], self.activation)
        mean, std = self.decoded(xp, xp.from_network(xp.affine(hidden, *self.layers[-1])))
        shape = cache(lambda: self.correlations.shape(xp, self.embedding(xp, x), inputs))
        return hidden, At(mean, std * std, _State(std, shape))
