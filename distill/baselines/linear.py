"""The plain neural linear model of the comparison methods: a last layer, with no remainder."""

from dataclasses import dataclass

import numpy as np

from distill.backends.ops import Ops, Tensor
from distill.gp.draws import Draw
from distill.nn.embedding import Embedding
from distill.nn.layers import Layer, forward
from distill.options import Activation
from distill.posterior.base import LastLayer, Marginals, Posterior, RandomStream


@dataclass(frozen=True, eq=False)
class LinearPosterior(Posterior[Tensor]):
    """With `phi(x) = [hidden(embedding(x)), 1]`:

        mean(x)    = phi(x) . weights.mean
        cov(x, x') = (phi(x) weights.factor) . (phi(x') weights.factor)

    `noise_variance` is the one that was learned with it, not its teacher's.
    """

    embedding: Embedding
    hidden: tuple[Layer, ...]
    activation: Activation
    weights: LastLayer
    noise_variance: float

    @property
    def size(self) -> int:
        return len(self.hidden[-1].bias)

    @property
    def output_scale(self) -> float:
        return float(np.abs(self.weights.factor).max()) or 1.0

    @property
    def footprint(self) -> int:
        return max(self.size, self.embedding.width)

    def marginals(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Marginals[Tensor]:
        phi = self._phi(xp, x)
        loadings = phi @ xp.constant(self.weights.factor)
        mean = phi @ xp.constant(self.weights.mean[:, None])
        return Marginals(mean, xp.sum_squares(loadings), loadings)

    def covariance(self, xp: Ops, a: Marginals[Tensor], b: Marginals[Tensor]) -> Tensor:
        return a.state @ xp.across(b.state)

    def draw_basis(self, xp: Ops, at: Marginals[Tensor]) -> Tensor:
        return at.state

    def draw(self, stream: RandomStream) -> Draw:
        weights = stream.rng().standard_normal(self.weights.factor.shape[1])
        return lambda basis: basis @ weights

    def features(self, xp: Ops, x: Tensor) -> Tensor:
        return xp.concat([self._phi(xp, x), xp.fill(x, 0.0)])

    def last_layer(self) -> LastLayer:
        return self.weights.with_feature(mean=0, std=0)

    def _phi(self, xp: Ops, x: Tensor) -> Tensor:
        h = forward(xp, xp.to_network(self.embedding(xp, x)), self.hidden, self.activation)
        return xp.concat([xp.from_network(h), xp.fill(x, 1.0)])
