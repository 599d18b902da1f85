"""The formulas of release 2's radial network, which predicts the std and the correlations."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops, Tensor
from distill.gp import draws
from distill.gp.draws import Draw
from distill.gp.kernels import Matern
from distill.gp.prior import OutputScaling
from distill.nn.embedding import Embedding
from distill.nn.layers import Layer, forward
from distill.options import Activation
from distill.posterior.base import LastLayer, Marginals, Posterior, RandomStream

# The last layer has this rank. The remainder has this many bands, each with this many signed
# weights and this many learned coordinates.
RANK, BANDS, CHANNELS, WARPS = 4, 3, 8, 6
LOADINGS_WIDTH = RANK + BANDS * CHANNELS
HEAD_WIDTH = LOADINGS_WIDTH + BANDS * WARPS

_LARGEST_LOG = 40.0  # The network's log std is capped here, so that the variance is finite.
# Each centre carries the log of the teacher's variance there, and the log of its leave-one-out
# variance.
LOG_VARIANCES = 2

# This share of the squared spacing keeps a basis function finite at its centre.
_SOFTNESS = 0.1
# These are added to the squared offsets before their logarithms. They are about the smallest that
# each of the two weighted means can resolve.
_LEAST_SQUARES = (1e-2, 1e-4)
# This share of the squared distance to the nearby centres is added too. In the middle of a gap the
# offset passes through 0, and the variance would have a notch just where an optimizer looks.
_BLUR = 0.2
# Up to this squared norm, distances are computed in float32, whose error of 1e-7 of the norm is
# then a thousandth of the softness.
_LARGEST_SINGLE_SQUARE = 1e3


class FixedRadialFeatures(NamedTuple):
    """Features of where a point lies among the centres. Nothing in them is trained.

    With `a = u * metric`, in which neighbouring centres are at most about 1 apart, the basis
    functions are

        q_j = (|a - centre_j|^2 + softness)^-2

    They are pooled with the weights `q`, and again with `q^2`, which is more local. Each pooling
    gives the log of the weights' sum, the log of the squared offset of `a` from the weighted mean
    centre, and the weighted mean of `log_variances`. The last features are the direction of the
    second offset.
    """

    metric: Floats  # e
    centres: Floats  # M x e
    log_variances: Floats  # M x LOG_VARIANCES

    @property
    def width(self) -> int:
        return 2 * (2 + LOG_VARIANCES) + len(self.metric)

    def __call__(self, xp: Ops, u: Tensor) -> list[Tensor]:
        """Return the features at the embedded points `u`, in a network's precision."""
        e, norms = len(self.metric), NUMPY.sum_squares(self.centres)
        ones = np.ones_like(norms)
        a = u * xp.constant(self.metric)
        if norms.max() <= _LARGEST_SINGLE_SQUARE:
            a = xp.to_network(a)
        weight, bias = np.hstack([-2 * self.centres, ones]).T.copy(), norms[:, 0] + _SOFTNESS
        squared = xp.affine(xp.concat([a, xp.sum_squares(a)]), weight, bias)
        a, radial = xp.to_network(a), xp.inverse_square(xp.to_network(squared))
        values, summaries = xp.constant(np.hstack([ones, self.centres, self.log_variances])), []
        both = [radial @ values, (radial * radial) @ values]
        totals = [xp.columns(sums, [0]) for sums in both]
        logs = [xp.log(total) for total in totals]
        # The ratio of the totals is a weighted mean of 1 / q. Only rounding can reach the floor.
        blur = _BLUR * xp.maximum(xp.exp(0.5 * (logs[0] - logs[1])) - _SOFTNESS, 0.0)
        for sums, total, log, least in zip(both, totals, logs, _LEAST_SQUARES, strict=True):
            means = sums / total
            offset = a - xp.columns(means, range(1, 1 + e))
            square = xp.sum_squares(offset) + blur + least
            summaries += [
                log,
                xp.log(square),
                xp.columns(means, range(1 + e, 1 + e + LOG_VARIANCES)),
            ]
        return [*summaries, offset / xp.sqrt(1.0 + square)]


class CorrelationFeatures(NamedTuple):
    """What the correlation network gives at N points. The lists have an item for each band.

    Each point's loadings and channels together have a length of 1.
    """

    loadings: Tensor
    channels: list[Tensor]  # For each band.
    coordinates: list[Tensor]

    @property
    def columns(self) -> list[Tensor]:
        bands = zip(self.channels, self.coordinates, strict=True)
        return [self.loadings, *chain.from_iterable(bands)]


@dataclass(frozen=True, eq=False)
class Correlations:
    """A second network, which gives the correlation between points.

    With `layers(inputs) = [loadings, channels, warps]`, and a Matern kernel `rho`:

        correlation(x, x') = loadings . loadings' + sum_b (channels_b . channels_b') rho_b(x, x')

    In band b, `rho` reads `[u * closeness_b, warp_b]`, so `closeness` holds inverse lengthscales.
    """

    layers: tuple[Layer, ...]
    closeness: Tensor  # BANDS x e
    smoothness: float

    def features(self, xp: Ops, u: Tensor, inputs: Tensor) -> CorrelationFeatures:
        hidden = forward(xp, inputs, self.layers[:-1], "silu")
        head = xp.from_network(xp.affine(hidden, *self.layers[-1]))
        loadings = xp.columns(head, range(LOADINGS_WIDTH))
        loadings = loadings / xp.sqrt(xp.sum_squares(loadings))
        parts = CorrelationFeatures(xp.columns(loadings, range(RANK)), [], [])
        for b in range(BANDS):
            channels, warps = RANK + b * CHANNELS, LOADINGS_WIDTH + b * WARPS
            parts.channels.append(xp.columns(loadings, range(channels, channels + CHANNELS)))
            warp = xp.columns(head, range(warps, warps + WARPS))
            parts.coordinates.append(xp.concat([u * xp.constant(self.closeness[b]), warp]))
        return parts

    def cross_correlation(self, xp: Ops, a: CorrelationFeatures, b: CorrelationFeatures) -> Tensor:
        total = a.loadings @ xp.across(b.loadings)
        for i in range(BANDS):
            rho = self._rho.cross_covariance(xp, a.coordinates[i], b.coordinates[i])
            total = total + (a.channels[i] @ xp.across(b.channels[i])) * rho
        return total

    def draw(self, rng: np.random.Generator) -> Draw:
        """Draw one function with these correlations. It reads `CorrelationFeatures.columns`."""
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
    # Only covariances and draws need these, so they are computed when first asked for.
    features: Callable[[], CorrelationFeatures]


@dataclass(frozen=True, eq=False)
class RadialNetwork(Posterior[_State]):
    """With `u = embedding(x)`, `inputs = [u, radial(u)]` and `layers(inputs) = [m, o]`:

        mean(x)    = output.shift + output.scale m
        cov(x, x') = std(x) std(x') correlations(x, x'),    std = std_scale exp(o)

    Without an `output` its mean is 0, because a `KernelMean` beside it is already close enough.
    """

    embedding: Embedding
    radial: tuple[FixedRadialFeatures, ...]
    layers: tuple[Layer, ...]
    activation: Activation
    output: OutputScaling | None
    std_scale: float
    correlations: Correlations

    @property
    def size(self) -> int:
        return len(self.layers[-1].weight)

    @property
    def output_scale(self) -> float:
        return self.std_scale

    @property
    def footprint(self) -> int:
        return max(len(self.layers[0].weight), self.size, *(len(n.centres) for n in self.radial))

    def inputs(self, xp: Ops, x: Tensor) -> Tensor:
        """Return what the layers read: the embedding, then the radial features. None is trained."""
        u = self.embedding(xp, x)
        return xp.concat([xp.to_network(u), *(s for part in self.radial for s in part(xp, u))])

    def decode(self, xp: Ops, head: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and the std, given the head's output `[m, o]`."""
        mean, output = xp.columns(head, [0]), self.output
        mean = mean * output.scale + output.shift if output else xp.fill(mean, 0.0)
        return mean, self.std_scale * xp.exp(xp.minimum(xp.columns(head, [1]), _LARGEST_LOG))

    def marginals(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Marginals[_State]:
        return self._hidden_and_marginals(xp, x)[1]

    def covariance(self, xp: Ops, a: Marginals[_State], b: Marginals[_State]) -> Tensor:
        correlation = self.correlations.cross_correlation(
            xp, a.state.features(), b.state.features()
        )
        return a.state.std * correlation * xp.across(b.state.std)

    def draw_basis(self, xp: Ops, at: Marginals[_State]) -> Tensor:
        return xp.concat([at.state.std, *at.state.features().columns])

    def draw(self, stream: RandomStream) -> Draw:
        standard = self.correlations.draw(stream.rng())
        return lambda basis: basis[:, 0] * standard(basis[:, 1:])

    def features(self, xp: Ops, x: Tensor) -> Tensor:
        hidden, at = self._hidden_and_marginals(xp, x)
        std, parts = at.state.std, at.state.features()
        remainder = std * xp.sqrt(xp.sum_squares(xp.concat(parts.channels)))
        return xp.concat(
            [xp.from_network(hidden), xp.fill(x, 1.0), std * parts.loadings, remainder]
        )

    def last_layer(self) -> LastLayer:
        mean = np.zeros(self.size + 1)
        if output := self.output:
            mean = output.scale * np.vstack(self.layers[-1])[:, 0]
            mean[-1] += output.shift
        factor = np.vstack([np.zeros((len(mean), RANK)), np.eye(RANK)])
        return LastLayer(np.pad(mean, (0, RANK)), factor).with_feature(mean=0, std=1)

    def _hidden_and_marginals(self, xp: Ops, x: Tensor) -> tuple[Tensor, Marginals[_State]]:
        inputs = self.inputs(xp, x)
        hidden = forward(xp, inputs, self.layers[:-1], self.activation)
        mean, std = self.decode(xp, xp.from_network(xp.affine(hidden, *self.layers[-1])))
        parts = cache(lambda: self.correlations.features(xp, self.embedding(xp, x), inputs))
        return hidden, Marginals(mean, std * std, _State(std, parts))
