"""The kernel that stands in for a teacher that has none: a plain one, on learned coordinates."""

from typing import NamedTuple

from distill.backends.ops import Ops, Tensor
from distill.gp.kernels import RationalQuadratic
from distill.gp.prior import OutputScaling, Prior
from distill.nn.layers import Layer, network
from distill.options import Activation


class LearnedKernel(NamedTuple):
    """A rational quadratic kernel on `u linear + layers(u)`, where `u` is an embedded point."""

    linear: Tensor  # e x e
    layers: tuple[Layer, ...]
    activation: Activation
    alpha: Tensor
    output: OutputScaling

    def coordinates(self, xp: Ops, u: Tensor) -> Tensor:
        bent = network(xp, xp.to_network(u), self.layers, self.activation)
        return u @ xp.constant(self.linear) + bent

    @property
    def prior(self) -> Prior:
        """The prior on the coordinates. Its lengthscales are 1, since the network sets them."""
        e = len(self.linear)
        kernel = RationalQuadratic(alpha=self.alpha, dims=tuple(range(e)), lengthscale=(1.0,) * e)
        return Prior(kernel=kernel, output_scaling=self.output)
