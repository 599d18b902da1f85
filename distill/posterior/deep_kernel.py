"""A deep kernel: a sparse GP on coordinates that a network computes from the inputs."""

from dataclasses import dataclass
from typing import Any

from distill.backends.ops import Ops, Tensor
from distill.gp.draws import Draw
from distill.gp.kernels import RationalQuadratic
from distill.gp.prior import OutputScaling, Prior
from distill.nn.embedding import Embedding
from distill.nn.layers import Layer, network
from distill.options import Activation
from distill.posterior.base import LastLayer, Marginals, Posterior, RandomStream
from distill.posterior.kernel import KernelPosterior


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """The residual network `u linear + layers(u)`. While training, the arrays are torch's."""

    linear: Tensor  # e x e
    layers: tuple[Layer, ...]
    activation: Activation

    def __call__(self, xp: Ops, u: Tensor) -> Tensor:
        bent = network(xp, xp.to_network(u), self.layers, self.activation)
        return u @ xp.constant(self.linear) + bent


def deep_kernel_prior(e: int, alpha: float, output: OutputScaling) -> Prior:
    """Return a rational quadratic prior on e coordinates. The network sets the lengthscales."""
    kernel = RationalQuadratic(alpha=alpha, dims=tuple(range(e)), lengthscale=(1.0,) * e)
    return Prior(kernel=kernel, output_scaling=output)


@dataclass(frozen=True, eq=False)
class DeepKernelPosterior(Posterior[Any]):
    """The posterior `gp`, evaluated at `feature_map(embedding(x))`."""

    embedding: Embedding
    feature_map: FeatureMap
    gp: KernelPosterior

    @property
    def size(self) -> int:
        return self.gp.size

    @property
    def output_scale(self) -> float:
        return self.gp.prior.output_scaling.scale

    @property
    def footprint(self) -> int:
        return max(self.size, *(len(layer.weight) for layer in self.feature_map.layers))

    def marginals(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Marginals[Any]:
        return self.gp.marginals(xp, self.coordinates(xp, x))

    def covariance(self, xp: Ops, a: Marginals[Any], b: Marginals[Any]) -> Tensor:
        return self.gp.covariance(xp, a, b)

    def variance_scale(self, xp: Ops, at: Marginals[Any]) -> Tensor:
        return self.gp.variance_scale(xp, at)

    def mean_only(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Tensor:
        return self.gp.mean_only(xp, self.coordinates(xp, x))

    def draw_basis(self, xp: Ops, at: Marginals[Any]) -> Tensor:
        return self.gp.draw_basis(xp, at)

    def draw(self, stream: RandomStream) -> Draw:
        return self.gp.draw(stream)

    def features(self, xp: Ops, x: Tensor) -> Tensor:
        return self.gp.features(xp, self.coordinates(xp, x))

    def last_layer(self) -> LastLayer:
        return self.gp.last_layer()

    def coordinates(self, xp: Ops, x: Tensor) -> Tensor:
        return self.feature_map(xp, self.embedding(xp, x))
