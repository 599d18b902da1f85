"""Reads the compact network of releases 1 and 2, whose layers give the mean and the covariance."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field

from distill import limits
from distill.backends.ops import Floats, Ops, Tensor
from distill.data.stored import Arrays, Stored, prefixed
from distill.domain.domain import Domain
from distill.gp.draws import Draw
from distill.gp.kernels import Matern
from distill.gp.prior import OutputScaling, Prior
from distill.nn.embedding import Embedding
from distill.nn.layers import Layer, forward
from distill.options import Activation
from distill.posterior.base import LastLayer, Marginals, Posterior, RandomStream
from distill.posterior.blend import Blend
from distill.records import Record
from distill.students.base import Cost, NeuralStudent, numbers_in
from distill.students.kernel import KernelStudent
from distill.students.stored_layers import (
    LARGEST_WEIGHT,
    layer_arrays,
    read_layers,
    require_embedding,
)

# Those releases wrote at most this rank, this many mixtures of the radial basis functions, and this
# many centres for each unit of width.
RANK, MIXES, CENTRES_PER_WIDTH = 40, 8, 4
# A squared distance in float32 errs by about 1e-7 of the centre's squared norm. Adding this share
# of that norm keeps it positive.
_SOFTNESS_OF_ROUNDING = 2e-3
# The remainder's correlation reads this many learned coordinates, so it can vary from place to
# place.
WARPS = 6
FIRST_LOADING = 2 + WARPS  # The head's columns from here on are the loadings.


class LearnedRadialFeatures(NamedTuple):
    """With `a = u * metric`, the M basis functions are

        q_j = (softness_j + sum_i stretch_ji (a_i - centre_ji)^2)^-2

    The features are `log(q mix)` for each of C mixtures, and the offset of `a` from the first
    mixture's mean centre. Positive quantities are stored as logarithms.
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
        radial = xp.inverse_square(xp.affine(xp.concat([a * a, a]), weight, bias))
        sums = radial @ xp.concat([mix, mix[:, :1] * centres])
        count = mix.shape[1]
        centre = xp.columns(sums, range(count, self.width)) / xp.columns(sums, [0])
        return [xp.log(xp.columns(sums, range(count))), a - centre]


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
    holds inverse lengthscales.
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


class CompactRecord(Record):
    """A compact student's entry in the model file's manifest."""

    embedding: Embedding
    depth: int = Field(ge=1, le=limits.HIDDEN_LAYERS)
    activation: Activation
    smoothness: float
    output: OutputScaling


class CompactStudent(NeuralStudent[Blend[CompactNetwork]]):
    @property
    def cost(self) -> Cost:
        return Cost(numbers_in(self.posterior), self.posterior.fallback.size)

    def to_stored(self) -> Stored:
        network = self.posterior.network
        record = CompactRecord(
            embedding=network.embedding,
            depth=len(network.hidden),
            activation=network.activation,
            smoothness=network.smoothness,
            output=network.output,
        )
        own = layer_arrays((*network.hidden, network.head)) | network.radial._asdict()
        own["closeness"] = network.closeness
        fallback = KernelStudent(self.posterior.fallback).to_stored().arrays
        return Stored({"network": record}, fallback | prefixed("network", own))

    @classmethod
    def from_stored(
        cls, record: CompactRecord, prior: Prior, domain: Domain, arrays: Arrays
    ) -> Self:
        fallback = KernelStudent.from_stored(None, prior, domain, arrays).posterior
        arrays, e = arrays.under("network"), record.embedding.width
        require_embedding(record.embedding, domain.inputs, arrays)
        arrays.require(record.smoothness in (0.5, 1.5, 2.5))
        radial = _read_radial_features(e, arrays)
        *hidden, head = read_layers(
            e + radial.width, record.depth, arrays, head=FIRST_LOADING + RANK
        )
        arrays.require(len(head.bias) > FIRST_LOADING, f"{record.depth}/weight")
        network = CompactNetwork(
            record.embedding,
            radial,
            tuple(hidden),
            record.activation,
            head,
            arrays.take("closeness", e),
            record.smoothness,
            record.output,
        )
        return cls(Blend(network, fallback, domain))


def _read_radial_features(e: int, arrays: Arrays) -> LearnedRadialFeatures:
    centres = arrays.take("centres", None, e)
    most = CENTRES_PER_WIDTH * limits.LAYER_WIDTH
    arrays.require_at_most(len(centres), most, "rows", "centres")
    radial = LearnedRadialFeatures(
        arrays.take("metric", e),
        centres,
        arrays.take("log_stretch", len(centres), e, largest=LARGEST_WEIGHT),
        arrays.take("log_softness", len(centres), 1, largest=LARGEST_WEIGHT),
        arrays.take("log_mix", len(centres), None, largest=LARGEST_WEIGHT),
    )
    arrays.require(radial.log_mix.size > 0, "log_mix")
    arrays.require_at_most(radial.log_mix.shape[1], MIXES, "columns", "log_mix")
    return radial
