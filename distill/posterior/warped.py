"""The warped network: its layers only move a point, and kernel units answer where it lands."""

from dataclasses import dataclass
from typing import Any

from distill.backends.ops import Ops, Tensor
from distill.gp.draws import Draw
from distill.gp.kernels import RationalQuadratic
from distill.gp.prior import OutputScaling, Prior
from distill.options import Activation
from distill.posterior.base import At, LastLayer, Posterior, Stream
from distill.posterior.embedding import Embedding
from distill.posterior.kernel import KernelPosterior
from distill.posterior.layers import Layer, through


@dataclass(frozen=True, eq=False)
class Warp:
    """`u linear + layers(u)`, for embedded points `u`. While training, the arrays are torch's."""

    linear: Tensor  # e x e
    layers: tuple[Layer, ...]
    activation: Activation

    def __call__(self, xp: Ops, u: Tensor) -> Tensor:
        hidden = through(xp, xp.to_network(u), self.layers[:-1], self.activation)
        return u @ xp.constant(self.linear) + xp.from_network(xp.affine(hidden, *self.layers[-1]))


def warped_prior(e: int, alpha: float, output: OutputScaling) -> Prior:
    """The warp sets every lengthscale, and `alpha` how slowly correlations fade."""
    kernel = RationalQuadratic(alpha=alpha, dims=tuple(range(e)), lengthscale=(1.0,) * e)
    return Prior(kernel=kernel, output_scaling=output)


@dataclass(frozen=True, eq=False)
class WarpedNetwork(Posterior[Any]):
    """`units` at `warp(embedding(x))`."""

    embedding: Embedding
    warp: Warp
    units: KernelPosterior

    @property
    def size(self) -> int:
        return self.units.size

    @property
    def unit(self) -> float:
        return self.units.prior.output_scaling.scale

    @property
    def footprint(self) -> int:
        return max(self.size, *(len(layer.weight) for layer in self.warp.layers))

    def at(self, xp: Ops, x: Tensor, *, inside: bool = False) -> At[Any]:
        return self.units.at(xp, self._moved(xp, x))

    def covariance(self, xp: Ops, a: At[Any], b: At[Any]) -> Tensor:
        return self.units.covariance(xp, a, b)

    def magnitude(self, xp: Ops, at: At[Any]) -> Tensor:
        return self.units.magnitude(xp, at)

    def mean_alone(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Tensor:
        return self.units.mean_alone(xp, self._moved(xp, x))

    def basis(self, xp: Ops, at: At[Any]) -> Tensor:
        return self.units.basis(xp, at)

    def draw(self, stream: Stream) -> Draw:
        return self.units.draw(stream)

    def features(self, xp: Ops, x: Tensor) -> Tensor:
        return self.units.features(xp, self._moved(xp, x))

    def last_layer(self) -> LastLayer:
        return self.units.last_layer()

    def _moved(self, xp: Ops, x: Tensor) -> Tensor:
        return self.warp(xp, self.embedding(xp, x))
